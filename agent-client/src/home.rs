//! Where the host keeps its state.

use std::{env, io, path::PathBuf};

/// `$GUESTD_HOME`, or else guestd's XDG data directory. It need not exist.
pub fn home() -> io::Result<PathBuf> {
    let directory = variable("GUESTD_HOME").or_else(|| xdg("XDG_DATA_HOME", ".local/share"));
    std::path::absolute(directory.ok_or_else(|| io::Error::other("set GUESTD_HOME or HOME"))?)
}

/// guestd's part of the XDG directory that `name` sets, and that is `default` in the user's home.
pub(crate) fn xdg(name: &str, default: &str) -> Option<PathBuf> {
    Some(variable(name).or_else(|| Some(env::home_dir()?.join(default)))?.join("guestd"))
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
