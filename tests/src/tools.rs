//! Other people's programs, as scripts/tools.sh installs them.

use std::{env, path::PathBuf};

/// The program of this name, on PATH or in the scripts' cache.
pub fn tool(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain([cache().join("tools/bin")]);
    let found = directories.map(|directory| directory.join(name)).find(|file| file.exists());
    found.unwrap_or_else(|| panic!("{name} is missing; scripts/test or scripts/bench installs it"))
}

/// A PATH on which `node` is version `18.19`, `22` or `26`.
pub fn path_with_node(version: &str) -> String {
    let directory = cache().join(format!("conda/node-{version}/bin"));
    assert!(directory.exists(), "Node {version} is missing; scripts/test installs it");
    format!("{}:/usr/bin:/bin", directory.display())
}

fn cache() -> PathBuf {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    base.unwrap_or_else(|| env::home_dir().unwrap().join(".cache")).join("guestd-dev")
}
