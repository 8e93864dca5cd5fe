//! The directory that holds history and logs.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use anyhow::bail;

pub struct StateDir {
    pub history: PathBuf,
    pub logs: PathBuf,
    /// Names this agent's cgroup and scratch directory, the same after a restart.
    pub agent_name: String,
    /// Why nothing can be stored, if that is so.
    pub problem: Option<io::Error>,
    _lock: Option<File>,
}

impl StateDir {
    /// Fails only if another agent uses `path`: without a disk, commands still run.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let (history, logs) = (path.join("history"), path.join("logs"));
        let create = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
        let parents = path.parent().map_or(Ok(()), std::fs::create_dir_all);
        let problem = parents.and_then(|()| create(&history)).and_then(|()| create(&logs)).err();

        let lock = File::open(&history).ok();
        if let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            bail!(
                "another guestd uses {}; stop it, or give this one its own --state-dir",
                path.display()
            );
        }
        let mut name = blake3::Hasher::new();
        match lock.as_ref().and_then(|directory| directory.metadata().ok()) {
            Some(found) => {
                name.update(&found.dev().to_le_bytes()).update(&found.ino().to_le_bytes())
            }
            // With no lock to keep two agents apart, they must not share a name.
            None => name.update(&guestd_proto::random_u64().to_le_bytes()),
        };
        name.update(path.canonicalize().unwrap_or_default().as_os_str().as_bytes());
        let agent_name = format!("guestd-{}", &name.finalize().to_hex()[..12]);
        Ok(Self { history, logs, agent_name, problem, _lock: lock })
    }
}
