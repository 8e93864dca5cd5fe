//! A directory and everything below it, reached one part of a path at a time.

use std::{
    fs::File,
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags},
    io::Errno,
};

use crate::{
    At, Entry, Error, Found, Result, Stamp,
    item::{self, Content},
    path,
};

/// An open directory. No operation follows a link below it, so none can reach outside.
#[derive(Clone, Debug)]
pub struct Tree {
    pub(crate) root: Arc<OwnedFd>,
    location: PathBuf,
    /// The directory used last, since neighbours come together.
    recent: Option<(Vec<u8>, Arc<OwnedFd>)>,
    pub(crate) umask: Option<u32>,
    tag: String,
}

/// Why a directory could not be entered, and the length of the path that failed.
type Stopped = (Errno, usize);

impl Tree {
    /// Opens the directory at `location`, which may be reached through links.
    pub fn open(location: impl Into<PathBuf>) -> Result<Self> {
        let location = location.into();
        let root = fs::open(&location, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            .at(&location)?;
        Ok(Self {
            root: root.into(),
            location,
            recent: None,
            umask: None,
            tag: guestd_proto::random_id(),
        })
    }

    /// Like [`Tree::open`], but makes the directory if it is missing.
    pub fn create(location: impl Into<PathBuf>) -> Result<Self> {
        let location = location.into();
        std::fs::create_dir_all(&location).at(&location)?;
        Self::open(location)
    }

    /// Gives new files and directories this umask instead of the process's.
    pub fn with_umask(self, umask: u32) -> Self {
        Self { umask: Some(umask), ..self }
    }

    /// Names files in transit after `tag`, so that [`Tree::sweep`] finds them after a crash.
    pub fn with_tag(self, tag: &str) -> Self {
        Self { tag: tag.into(), ..self }
    }

    /// Where the tree is.
    pub fn location(&self) -> &Path {
        &self.location
    }

    /// Where `path` is.
    pub fn locate(&self, path: &[u8]) -> PathBuf {
        if path.is_empty() { self.location.clone() } else { self.location.join(path::as_os(path)) }
    }

    pub(crate) fn error(&self, path: &[u8], cause: impl Into<io::Error>) -> Error {
        Error::Io { path: self.locate(path), cause: cause.into() }
    }

    pub(crate) fn temporary_name(&self, name: &[u8]) -> Vec<u8> {
        let hash = blake3::Hasher::new().update(self.tag.as_bytes()).update(name).finalize();
        format!("{}{}", path::TEMPORARY_PREFIX, &hash.to_hex()[..16]).into_bytes()
    }

    fn enter(&mut self, directory: &[u8], create: bool) -> Result<Arc<OwnedFd>, Stopped> {
        let (mut current, done) = match &self.recent {
            Some((recent, open)) if recent == directory => return Ok(open.clone()),
            Some((recent, open)) if path::is_within(directory, recent) => {
                (open.clone(), recent.len())
            }
            _ => (self.root.clone(), 0),
        };
        for step in path::ancestors(directory).chain([directory]).filter(|step| step.len() > done) {
            let name = path::split(step).1;
            let next = match item::open_directory(&current, name) {
                Err(Errno::NOENT) if create => self.make_directory(&current, name),
                next => next,
            };
            current = next.map_err(|errno| (errno, step.len()))?.into();
        }
        self.recent = Some((directory.to_vec(), current.clone()));
        Ok(current)
    }

    fn make_directory(&self, parent: &OwnedFd, name: &[u8]) -> Result<OwnedFd, Errno> {
        let mode = Mode::from_raw_mode(0o777 & !self.umask.unwrap_or(0));
        let made = fs::mkdirat(parent, name, mode);
        let directory =
            item::open_directory(parent, name).map_err(|errno| made.err().unwrap_or(errno))?;
        if made.is_ok() && self.umask.is_some() {
            let inherited = Mode::from_raw_mode(fs::fstat(&directory)?.st_mode) & Mode::SGID;
            fs::fchmod(&directory, mode | inherited)?;
        }
        Ok(directory)
    }

    /// Opens `directory`, making it and its parents if they are missing.
    pub fn make_directories(&mut self, directory: &[u8]) -> Result<Arc<OwnedFd>> {
        self.enter(directory, true)
            .map_err(|(errno, length)| self.error(&directory[..length], errno))
    }

    /// Opens `directory`, if there is one.
    pub(crate) fn directory(&mut self, directory: &[u8]) -> Result<Option<Arc<OwnedFd>>> {
        match self.enter(directory, false) {
            Ok(open) => Ok(Some(open)),
            Err((errno, _)) if item::is_no_directory(errno) => Ok(None),
            Err((errno, length)) => Err(self.error(&directory[..length], errno)),
        }
    }

    /// Runs `action` on the directory and name of `path`; gives the default if it has no directory.
    fn beside<T: Default, E: Into<io::Error>>(
        &mut self,
        path: &[u8],
        action: impl FnOnce(&OwnedFd, &[u8]) -> Result<T, E>,
    ) -> Result<T> {
        let (directory, name) = path::split(path);
        let Some(directory) = self.directory(directory)? else { return Ok(T::default()) };
        action(&directory, name).map_err(|cause| self.error(path, cause))
    }

    /// Finds out what is at `path`. Its content is hashed unless `known` recognises its stamp.
    pub fn examine(
        &mut self,
        path: &[u8],
        known: impl FnOnce(Stamp) -> Option<Entry>,
    ) -> Result<Found> {
        let (directory, name) = path::split(path);
        match self.enter(directory, false) {
            Ok(directory) => {
                item::examine(&directory, name, known).map_err(|cause| self.error(path, cause))
            }
            Err((Errno::NOENT, _)) => Ok(Found::Nothing),
            Err((Errno::NOTDIR | Errno::LOOP, length)) => Ok(Found::Blocked(length)),
            Err((errno, length)) => Err(self.error(&path[..length], errno)),
        }
    }

    /// The metadata of `path`, if anything is there.
    pub fn stat(&mut self, path: &[u8]) -> Result<Option<fs::Stat>> {
        self.beside(path, |directory, name| item::stat(directory, name))
    }

    /// The names in `directory`; none if it is missing.
    pub fn names(&mut self, directory: &[u8]) -> Result<Vec<Vec<u8>>> {
        let Some(open) = self.directory(directory)? else { return Ok(Vec::new()) };
        let names = item::open_directory(open, b".").and_then(|fresh| item::list(&fresh));
        Ok(names
            .map_err(|errno| self.error(directory, errno))?
            .into_iter()
            .map(|name| name.0)
            .collect())
    }

    /// The content of the regular file at `path`. One longer than `limit` is an error.
    pub fn read(&mut self, path: &[u8], limit: u64) -> Result<Option<Vec<u8>>> {
        self.beside(path, |directory, name| item::read(directory, name, limit))
    }

    pub(crate) fn open_item(&mut self, path: &[u8]) -> Result<Option<(Content, fs::Stat)>> {
        self.beside(path, item::open)
    }

    /// Removes the file or link at `path`, unless it has changed since `stamp`. Says whether it did.
    pub fn remove(&mut self, path: &[u8], stamp: Stamp) -> Result<bool> {
        let temporary = self.temporary_name(path::split(path).1);
        // Only once it is out of its editors' reach can we know what we are about to unlink.
        self.beside(path, |directory, name| {
            match fs::renameat(directory, name, directory, &temporary) {
                Err(Errno::NOENT) => return Ok(true),
                renamed => renamed?,
            }
            if is_unchanged(directory, &temporary, stamp)? {
                return fs::unlinkat(directory, &temporary, AtFlags::empty()).map(|()| true);
            }
            rename_new(directory, &temporary, name).map(|()| false)
        })
    }

    /// Removes what an interrupted change to `path` under the same tag left behind.
    pub fn sweep(&mut self, path: &[u8]) -> Result<()> {
        let (directory, name) = path::split(path);
        self.remove_all(&path::join(directory, &self.temporary_name(name)))
    }

    /// Removes `path` with all that it holds, if it exists.
    pub fn remove_all(&mut self, path: &[u8]) -> Result<()> {
        self.beside(path, |directory, name| remove_tree(directory, name, true))
    }

    /// Removes the directory at `path` if it holds nothing but directories. Says whether it did.
    pub fn remove_hollow(&mut self, path: &[u8]) -> bool {
        self.beside(path, |directory, name| remove_tree(directory, name, false).map(|()| true))
            .unwrap_or(false)
    }

    /// Removes the directories above `path` that are now empty, except `spared` and its parents.
    pub fn prune_above(&mut self, path: &[u8], spared: &[u8]) {
        for directory in
            path::ancestors(path).rev().take_while(|directory| !path::is_within(spared, directory))
        {
            if self
                .beside(directory, |parent, name| fs::unlinkat(parent, name, AtFlags::REMOVEDIR))
                .is_err()
            {
                break;
            }
        }
    }

    /// Makes the file or link at `path` also appear in `other`: as a hard link, or else as a copy.
    pub fn keep_in(&mut self, path: &[u8], other: &mut Tree) -> Result<()> {
        let target = other.make_directories(path::split(path).0)?;
        if self
            .beside(path, |source, name| fs::linkat(source, name, &target, name, AtFlags::empty()))
            .is_err()
        {
            self.copy_to(path, other, crate::Over::Nothing)?;
            other.open_file(path)?.map_or(Ok(()), |file| file.sync_data()).at(other.locate(path))?;
        }
        Ok(())
    }

    /// Copies the file or link at `path`, with its permission bits, to the same path in `other`.
    pub fn copy_to(&mut self, path: &[u8], other: &mut Tree, over: crate::Over) -> Result<bool> {
        let (content, stat) =
            self.open_item(path)?.ok_or_else(|| self.error(path, Errno::NOENT))?;
        let mut draft =
            other.exact_draft(path, matches!(content, Content::Link(_)), stat.st_mode & 0o777)?;
        match content {
            Content::Link(target) => draft.write(&target)?,
            Content::File(file) => draft.fill(file)?,
        }
        Ok(draft.commit(over)?.is_some())
    }

    /// Opens the regular file at `path` for reading.
    pub fn open_file(&mut self, path: &[u8]) -> Result<Option<File>> {
        Ok(match self.open_item(path)? {
            Some((Content::File(file), _)) => Some(file),
            _ => None,
        })
    }

    /// Waits until the file system that holds the tree has written everything to its disk.
    pub fn flush(&self) -> Result<()> {
        fs::syncfs(&self.root).at(&self.location)
    }
}

pub(crate) fn is_unchanged(directory: &OwnedFd, name: &[u8], stamp: Stamp) -> Result<bool, Errno> {
    Ok(item::stat(directory, name)?.is_some_and(|stat| Stamp::of(&stat).is_same_content(&stamp)))
}

/// Renames within `directory`, failing with `EXIST` rather than replacing anything.
pub(crate) fn rename_new(directory: &OwnedFd, from: &[u8], to: &[u8]) -> Result<(), Errno> {
    match fs::renameat_with(directory, from, directory, to, RenameFlags::NOREPLACE) {
        // Network file systems take no flags.
        Err(Errno::INVAL) if item::stat(directory, to)?.is_some() => Err(Errno::EXIST),
        Err(Errno::INVAL) => fs::renameat(directory, from, directory, to),
        renamed => renamed,
    }
}

fn remove_tree(parent: &OwnedFd, name: &[u8], with_files: bool) -> Result<(), Errno> {
    let Some(stat) = item::stat(parent, name)? else { return Ok(()) };
    if item::file_type(&stat) != FileType::Directory {
        return if with_files {
            fs::unlinkat(parent, name, AtFlags::empty())
        } else {
            Err(Errno::NOTEMPTY)
        };
    }
    let directory = item::open_directory(parent, name)?;
    if with_files && stat.st_mode & 0o300 != 0o300 {
        // Some tools, Go among them, make their directories read-only.
        let _ = fs::fchmod(&directory, Mode::RWXU);
    }
    for (child, _) in item::list(&directory)? {
        remove_tree(&directory, &child, with_files)?;
    }
    fs::unlinkat(parent, name, AtFlags::REMOVEDIR)
}
