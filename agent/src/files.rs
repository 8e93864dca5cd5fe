//! Single paths in the guest, reached with a user's rights.

use std::{
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use guestd_proto::v1::{FileInfo, FileKind, FileList};
use guestd_worktree::{At, Tree, copy, path};
use prost_types::Timestamp;

use crate::{
    agent::Agent,
    error::{Error, Result},
    user::User,
};

const PAGE_ENTRIES: usize = 1000;

/// What commands get, whatever the agent's own umask is.
pub const UMASK: u32 = 0o022;

impl Agent {
    /// The user and the path that a request means.
    pub fn resolve(&self, user: &str, location: &str) -> Result<(User, PathBuf)> {
        if location.contains('\0') || location.len() > path::MAX_BYTES {
            return Err(Error::Invalid(format!(
                "a path has no NUL and at most {} bytes",
                path::MAX_BYTES
            )));
        }
        self.registry.lock().note_activity();
        Ok((
            User::find(if user.is_empty() { &self.user } else { user })?,
            self.workdir.join(location),
        ))
    }
}

fn describe(location: &Path, metadata: &Metadata) -> FileInfo {
    let name = location.file_name().unwrap_or(location.as_os_str());
    let kind = match metadata.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Directory,
        kind if kind.is_symlink() => FileKind::Symlink,
        _ => FileKind::Special,
    };
    let target =
        metadata.is_symlink().then(|| fs::read_link(location).ok()).flatten().unwrap_or_default();
    FileInfo {
        name: name.to_string_lossy().into(),
        raw_name: if name.to_str().is_some() {
            Vec::new()
        } else {
            path::from_os(name.as_ref()).to_vec()
        }
        .into(),
        kind: kind.into(),
        size: metadata.len(),
        mode: metadata.mode() & 0o7777,
        uid: metadata.uid(),
        gid: metadata.gid(),
        modified: Some(Timestamp {
            seconds: metadata.mtime(),
            nanos: metadata.mtime_nsec() as i32,
        }),
        link_target: target.to_string_lossy().into(),
    }
}

pub fn stat(location: &Path) -> Result<FileInfo> {
    Ok(describe(location, &fs::symlink_metadata(location).at(location)?))
}

pub fn list(location: &Path, mut deliver: impl FnMut(FileList) -> Result<()>) -> Result<()> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(location).at(location)? {
        let entry = entry.at(location)?;
        match entry.metadata() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            metadata => entries.push(describe(&entry.path(), &metadata.at(entry.path())?)),
        }
        if entries.len() == PAGE_ENTRIES {
            deliver(FileList { entries: std::mem::take(&mut entries) })?;
        }
    }
    deliver(FileList { entries })
}

pub fn make_directory(location: &Path) -> Result<()> {
    let existing = location.ancestors().find(|above| above.is_dir()).unwrap_or(location);
    let missing: PathBuf =
        location.strip_prefix(existing).unwrap_or(location).components().collect();
    Tree::open(existing)?.with_umask(UMASK).make_directories(path::from_os(&missing))?;
    Ok(())
}

pub fn remove(location: &Path, recursive: bool) -> Result<()> {
    let metadata = fs::symlink_metadata(location).at(location)?;
    if !metadata.is_dir() {
        fs::remove_file(location).at(location)?;
    } else if recursive {
        let (mut parent, name) = copy::locate(location)?;
        parent.remove_all(&name)?;
    } else {
        fs::remove_dir(location).at(location)?;
    }
    Ok(())
}
