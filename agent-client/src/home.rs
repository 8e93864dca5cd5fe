//! Where the host keeps its state.

use std::{env, io, path::PathBuf};

/// `$GUESTD_HOME`, or else guestd's XDG data directory. It need not exist.
pub fn home() -> io::Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let xdg = || variable("XDG_DATA_HOME").or_else(|| Some(env::home_dir()?.join(".local/share")));
    let directory = variable("GUESTD_HOME").or_else(|| Some(xdg()?.join("guestd")));
    std::path::absolute(directory.ok_or_else(|| io::Error::other("set GUESTD_HOME or HOME"))?)
}
