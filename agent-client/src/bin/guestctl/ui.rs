//! `guestctl ui`

use std::{
    env,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::Context;
use clap::Args;
use guestd_client::{
    sandbox::{self, Sandbox, State},
    ui,
};
use serde_json::json;

use crate::{
    global::{Global, note},
    sandbox::sandboxes,
};

/// In a sandbox's directory: the URL of its page, locked by the process that serves it.
const URL_FILE: &str = "page.url";
const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Ui {
    target: String,
    /// Open the page in a browser
    #[arg(long)]
    open: bool,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Serve in the background until the sandbox stops.
    #[arg(long, hide = true)]
    detach: bool,
}

impl Ui {
    pub async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        // The page itself tells when the agent is away, even from the start.
        let client =
            global.client(&self.target)?.reconnect_timeout(Duration::ZERO).connect_lazily()?;
        let page = (ui::Ui::bind(client, &self.target, self.port).await)
            .with_context(|| format!("cannot listen on port {}; choose another", self.port))?;
        let url = page.url();
        if self.detach {
            return serve_until_stopped(page, &sandboxes()?.get(&self.target)?).await;
        }
        global.print(|| json!({"url": url}), || &url)?;
        if self.open {
            open_browser(&url);
        }
        page.serve().await;
        Ok(0)
    }
}

async fn serve_until_stopped(page: ui::Ui, sandbox: &Sandbox) -> anyhow::Result<u8> {
    sandbox::detach();
    let mut file = tempfile::NamedTempFile::new_in(sandbox.directory())?;
    file.as_file().lock()?;
    write!(file, "{}", page.url())?;
    let _locked = file.persist(sandbox.directory().join(URL_FILE))?;
    crate::global::print_line(page.url())?;
    tokio::spawn(page.serve());
    while matches!(sandbox.state(), State::Running | State::Stopping) {
        tokio::time::sleep(LOOK_EVERY).await;
    }
    Ok(0)
}

/// Opens the page of a running sandbox. One process serves it for as long as that runs.
pub fn open_page(sandbox: &Sandbox) -> anyhow::Result<()> {
    let file = sandbox.directory().join(URL_FILE);
    let is_served = File::open(&file).is_ok_and(|file| file.try_lock_shared().is_err());
    let url = if is_served {
        fs::read_to_string(file)?
    } else {
        let mut command = Command::new(env::current_exe()?);
        command
            .args(["ui", "--detach", "--", sandbox.name()])
            .env("GUESTD_HOME", guestd_client::home()?);
        command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let said = BufReader::new(command.spawn()?.stdout.take().expect("piped")).lines().next();
        said.context("cannot serve the page; `guestctl ui` says why")??
    };
    note(&format!("the page is at {url}"));
    open_browser(&url);
    Ok(())
}

fn open_browser(url: &str) {
    let opened = match env::var("BROWSER") {
        Ok(browser) if !browser.is_empty() => open::with_detached(url, browser),
        _ => open::that_detached(url),
    };
    if let Err(error) = opened {
        note(&format!("cannot start a browser ({error}); open the URL yourself, or set BROWSER"));
    }
}
