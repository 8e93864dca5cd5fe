//! A root file system that lies in a directory.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
};

use super::{
    Result,
    error::IoContext,
    tree::{Access, Change, Content, Kind, Node, Tree},
};

pub struct Directory<'a>(pub &'a Path);

impl Directory<'_> {
    fn host_path(&self, path: &str, suffix: &str) -> PathBuf {
        self.0.join(format!(".{path}{suffix}"))
    }

    /// The path, where its new content is prepared, and where its old content is kept.
    fn names(&self, change: &Change) -> [PathBuf; 3] {
        ["", ".guestd-new", ".guestd-old"].map(|suffix| self.host_path(&change.path, suffix))
    }

    fn tidy(&self, change: &Change) {
        for leftover in &self.names(change)[1..] {
            remove(leftover);
        }
    }

    /// Takes effect in one step, so an interrupted run leaves whole files.
    fn make(&self, change: &Change) -> io::Result<()> {
        self.tidy(change);
        let [path, new, old] = self.names(change);
        if change.replaces {
            fs::hard_link(&path, old)?;
        }
        match &change.content {
            None => return fs::remove_file(path),
            Some(Content::Directory) => fs::create_dir(&new)?,
            Some(Content::Link(target)) => symlink(target, &new)?,
            Some(Content::File(bytes)) => {
                let mut file =
                    File::options().write(true).create_new(true).mode(0o600).open(&new)?;
                file.write_all(bytes)?;
                file.sync_all()?;
            }
        }
        lchown(&new, Some(change.access.uid), Some(change.access.gid))?;
        if !matches!(change.content, Some(Content::Link(_))) {
            fs::set_permissions(&new, Permissions::from_mode(change.access.mode))?;
        }
        fs::rename(new, path)
    }

    fn undo(&self, change: &Change) {
        let [path, _, old] = self.names(change);
        if change.replaces {
            let _ = fs::rename(old, path);
        } else {
            remove(&path);
        }
    }
}

fn remove(path: &Path) {
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
}

impl Tree for Directory<'_> {
    fn stat(&self, path: &str) -> Result<Option<Node>> {
        let path = self.host_path(path, "");
        let metadata = match path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            found => found.doing("examine", &path)?,
        };
        let kind = if metadata.is_symlink() {
            let target = path.read_link().doing("read", &path)?;
            Kind::Link { target: target.to_string_lossy().into_owned() }
        } else if metadata.is_dir() {
            Kind::Directory
        } else if metadata.is_file() {
            Kind::File { size: metadata.len() }
        } else {
            Kind::Other
        };
        let (mode, uid, gid) = (metadata.mode() & 0o7777, metadata.uid(), metadata.gid());
        Ok(Some(Node { kind, access: Access { mode, uid, gid } }))
    }

    fn read(&self, path: &str) -> Result<Vec<u8>> {
        let path = self.host_path(path, "");
        fs::read(&path).doing("read", &path)
    }

    fn apply(&self, changes: &[Change]) -> Result<()> {
        for (done, change) in changes.iter().enumerate() {
            if let Err(error) = self.make(change) {
                self.tidy(change);
                changes[..done].iter().rev().for_each(|change| self.undo(change));
                return Err(error).doing("write", self.host_path(&change.path, ""));
            }
        }
        changes.iter().for_each(|change| self.tidy(change));
        Ok(())
    }
}
