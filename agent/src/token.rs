//! The access token. It has no `Debug` or `Display`, so it cannot end up in a log.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::Context;
use parking_lot::Mutex;

use crate::error::{Doing, Error, Result};

const MOST_BYTES: usize = 4096;

pub struct Token {
    file: PathBuf,
    /// Hashes compare in constant time, whatever the tokens' lengths.
    hash: Mutex<blake3::Hash>,
}

impl Token {
    pub fn read(file: &Path) -> anyhow::Result<Self> {
        let read = || {
            let text = fs::read_to_string(file)?;
            let token = guestd_proto::bare_token(&text);
            check(token)?;
            if fs::metadata(file)?.mode() & 0o077 != 0 {
                // Otherwise the workload could read it, and with it ask for a command as root.
                fs::set_permissions(file, std::os::unix::fs::PermissionsExt::from_mode(0o600))
                    .context("others can read it; run `chmod 600` on it")?;
                tracing::warn!(file = %file.display(), "others could read the token file; it is now mode 600");
            }
            anyhow::Ok(Self {
                file: file.canonicalize()?,
                hash: Mutex::new(blake3::hash(token.as_bytes())),
            })
        };
        read().with_context(|| format!("cannot use the token file {}", file.display()))
    }

    pub fn accepts(&self, offered: &[u8]) -> bool {
        blake3::hash(offered) == *self.hash.lock()
    }

    /// Rewrites the file first, so that a restart cannot bring the old token back.
    pub fn replace(&self, token: &str) -> Result<()> {
        let draft = self.file.with_added_extension(guestd_proto::random_id());
        let write = || {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
            writeln!(file, "{token}")?;
            file.sync_all()?;
            fs::rename(&draft, &self.file)
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft))).doing("rewrite the token file")?;
        *self.hash.lock() = blake3::hash(token.as_bytes());
        Ok(())
    }
}

pub fn check(token: &str) -> Result<()> {
    if (1..=MOST_BYTES).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic())
    {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "a token is one word of up to {MOST_BYTES} visible ASCII characters; make one with \
         `head -c 32 /dev/urandom | base64`"
    )))
}
