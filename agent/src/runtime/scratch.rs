//! Where source text waits for its interpreter: outside the workspace, and in memory if possible,
//! so that commands still run when the disk is full or read-only.

use std::{
    env,
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use nix::{
    sys::statfs::{TMPFS_MAGIC, statfs},
    unistd::{AccessFlags, access, geteuid},
};

use crate::user::{self, User};

/// Directories of the agent's own, best first, each with a subdirectory per command.
pub struct Scratch(Vec<PathBuf>);

impl Scratch {
    pub fn new(name: &str) -> Self {
        // Other users cannot enter root's runtime directory.
        let private =
            if user::can_switch() { Some("/run".into()) } else { env::var_os("XDG_RUNTIME_DIR") };
        let mut places: Vec<PathBuf> = private.map(PathBuf::from).into_iter().collect();
        places.extend(["/dev/shm", "/tmp", "/var/tmp", "/dev"].map(PathBuf::from));
        places.retain(|place| access(place, AccessFlags::W_OK).is_ok());
        places.sort_by_key(|place| {
            place == Path::new("/dev")
                || !statfs(place).is_ok_and(|fs| fs.filesystem_type() == TMPFS_MAGIC)
        });
        Self(places.into_iter().map(|place| place.join(name)).collect())
    }

    /// Makes the directory of the command `key` with `files` in it, which only `user` can read.
    pub fn write(&self, key: u64, user: &User, files: &[(&str, &str)]) -> io::Result<PathBuf> {
        let mut failure = io::Error::other("none of /run, /dev/shm and /tmp is writable");
        for root in &self.0 {
            let directory = root.join(format!("{key:016x}"));
            let written = claim(root).and_then(|()| {
                fill(&directory, user, files).inspect_err(|_| drop(fs::remove_dir_all(&directory)))
            });
            match written {
                Ok(()) => return Ok(directory),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Removes the directories of all commands but those to `keep`.
    pub fn clean_up(&self, keep: impl Fn(u64) -> bool) {
        for root in self.0.iter().filter(|root| is_ours(root)) {
            for entry in fs::read_dir(root).into_iter().flatten().flatten() {
                let key = u64::from_str_radix(&entry.file_name().to_string_lossy(), 16);
                if !key.is_ok_and(&keep) {
                    let _ = fs::remove_dir_all(entry.path());
                }
            }
            let _ = fs::remove_dir(root);
        }
    }
}

/// Anyone can make a directory of this name in `/tmp`, or a link.
fn is_ours(root: &Path) -> bool {
    fs::symlink_metadata(root)
        .is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw())
}

fn claim(root: &Path) -> io::Result<()> {
    if is_ours(root) {
        return Ok(());
    }
    match DirBuilder::new().mode(0o711).create(root) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && is_ours(root) => Ok(()),
        result => result,
    }
}

fn fill(directory: &Path, user: &User, files: &[(&str, &str)]) -> io::Result<()> {
    fs::create_dir(directory)?;
    for (name, text) in files {
        let mut file =
            File::options().write(true).create_new(true).mode(0o400).open(directory.join(name))?;
        file.write_all(text.as_bytes())?;
        if user::can_switch() {
            fchown(&file, Some(user.uid), Some(user.gid))?;
        }
    }
    Ok(())
}
