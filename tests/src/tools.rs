//! Other people's programs, as scripts/tools.sh installs them.

use std::{env, path::PathBuf};

/// The program of this name, on PATH or in the scripts' cache.
pub fn tool(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain([cache().join("tools/bin")]);
    let found = directories.map(|directory| directory.join(name)).find(|file| file.exists());
    found.unwrap_or_else(|| panic!("{name} is missing; scripts/test or scripts/bench installs it"))
}

/// The directory of programs of a conda environment, such as `node-26` or `python-3.8`.
pub fn conda_programs(environment: &str) -> String {
    let directory = cache().join("conda").join(environment).join("bin");
    assert!(directory.exists(), "{environment} is missing; scripts/test installs it");
    directory.display().to_string()
}

/// A PATH on which `node` is version `18.19`, `22` or `26`.
pub fn path_with_node(version: &str) -> String {
    conda_programs(&format!("node-{version}")) + ":/usr/bin:/bin"
}

fn cache() -> PathBuf {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    base.unwrap_or_else(|| env::home_dir().unwrap().join(".cache")).join("guestd-dev")
}
