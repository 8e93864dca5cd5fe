//! `guestctl cp`

use std::{
    ffi::OsString,
    io::{IsTerminal, stderr},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::bail;
use clap::Args;
use guestd_client::{Address, CopyOptions, OnProgress, proto::IfExists};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::global::{Global, note, print_line};

/// A copy that is over sooner shows no progress.
const QUIET_TIME: Duration = Duration::from_millis(300);

#[derive(Args)]
pub struct Cp {
    /// A local path, or TARGET:/path
    source: OsString,
    /// The copy's path; end it with a slash to copy into that directory
    dest: OsString,
    /// Add to an existing directory, replacing the files that have the same names
    #[arg(long, conflicts_with = "replace")]
    merge: bool,
    /// Swap an existing destination for the source
    #[arg(long)]
    replace: bool,
    /// Whose rights to use in the guest
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

/// The target and the path of `TARGET:PATH`. As with scp, a local path with a colon needs a slash
/// before it.
fn remote(argument: &OsString) -> Option<(&str, &str)> {
    let text = argument.to_str()?;
    let mut splits = text.match_indices(':').map(|(colon, _)| (&text[..colon], &text[colon + 1..]));
    let by_name = splits.clone().next().filter(|(name, _)| !name.is_empty() && !name.contains('/'));
    splits
        .find(|(address, _)| {
            address
                .parse::<Address>()
                .is_ok_and(|address| !matches!(address, Address::Vsock { cid: None, .. }))
        })
        .or(by_name)
}

fn show_progress(bar: ProgressBar) -> OnProgress {
    let started = Instant::now();
    let style = |template| ProgressStyle::with_template(template).expect("the template is valid");
    bar.set_style(style("{bytes} {bytes_per_sec}"));
    Arc::new(move |done, total| {
        if started.elapsed() >= QUIET_TIME {
            if let (Some(total), None) = (total, bar.length()) {
                bar.set_style(style("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}"));
                bar.set_length(total);
            }
            bar.set_position(done);
        }
    })
}

impl Cp {
    pub async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        let (target, path, is_upload) = match (remote(&self.source), remote(&self.dest)) {
            (None, Some((target, path))) => (target, path, true),
            (Some((target, path)), None) => (target, path, false),
            _ => bail!(
                "exactly one of SOURCE and DEST must be TARGET:/path; write ./a:b for a local name with a colon"
            ),
        };
        let files =
            global.connect(target).await?.files().as_user(self.user.clone().unwrap_or_default());
        let bar = ProgressBar::no_length().with_finish(indicatif::ProgressFinish::AndClear);
        let options = CopyOptions {
            if_exists: match (self.merge, self.replace) {
                (true, _) => IfExists::Merge,
                (_, true) => IfExists::Replace,
                _ => IfExists::Refuse,
            },
            on_progress: stderr().is_terminal().then(|| show_progress(bar)),
        };
        let totals = match is_upload {
            true => files.upload(&self.source, path, options).await?,
            false => files.download(path, &self.dest, options).await?,
        };
        if totals.skipped > 0 {
            note(&format!("left out {} devices, sockets or named pipes", totals.skipped));
        }
        if global.is_json() {
            print_line(
                json!({"files": totals.files, "bytes": totals.bytes, "skipped": totals.skipped}),
            )?;
        }
        Ok(0)
    }
}
