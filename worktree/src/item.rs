//! Reading one name in a directory, without following a link.

use std::{
    fs::File,
    io::{self, Read},
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
};

use rustix::{
    fs::{AtFlags, FileType, Mode, OFlags, RawDir, Stat, fstat, openat, readlinkat, statat},
    io::Errno,
};

use crate::{Entry, Kind, Stamp};

/// What is at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// Nothing, and nothing in the way.
    Nothing,
    /// A file or a link.
    Item(Item),
    /// A directory.
    Directory,
    /// A device, a socket or a named pipe.
    Special,
    /// The ancestor of this length is not a directory.
    Blocked(usize),
}

impl Found {
    /// The file or link, if that is what was found.
    pub fn item(self) -> Option<Item> {
        match self {
            Self::Item(item) => Some(item),
            _ => None,
        }
    }
}

/// A file or a link on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    /// Its content.
    pub entry: Entry,
    /// Its stamp from before the content was read.
    pub stamp: Stamp,
    /// Its permission bits.
    pub mode: u32,
    /// Its user and group.
    pub owner: (u32, u32),
}

/// A file or a link, ready to be read.
pub(crate) enum Content {
    File(File),
    Link(Vec<u8>),
}

pub(crate) fn file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub(crate) fn open_directory(parent: impl AsFd, name: &[u8]) -> Result<OwnedFd, Errno> {
    openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Whether this error from [`open_directory`] means that no directory is there.
pub(crate) fn is_no_directory(errno: Errno) -> bool {
    matches!(errno, Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
}

pub(crate) fn stat(directory: impl AsFd, name: &[u8]) -> Result<Option<Stat>, Errno> {
    match statat(directory, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        other => other.map(Some),
    }
}

/// The names in a freshly opened directory, with their types.
pub(crate) fn list(directory: &OwnedFd) -> Result<Vec<(Vec<u8>, FileType)>, Errno> {
    let mut buffer = [MaybeUninit::uninit(); 32 << 10];
    let (mut entries, mut names) = (RawDir::new(directory, &mut buffer), Vec::new());
    while let Some(entry) = entries.next() {
        let entry = match entry {
            Err(Errno::NOENT) => break,
            entry => entry?,
        };
        let name = entry.file_name().to_bytes();
        let kind = match entry.file_type() {
            _ if matches!(name, b"." | b"..") => None,
            FileType::Unknown => stat(directory, name)?.as_ref().map(file_type),
            kind => Some(kind),
        };
        names.extend(kind.map(|kind| (name.to_vec(), kind)));
    }
    Ok(names)
}

/// Opens a file or reads a link; `None` if something else, or nothing, is there by now.
pub(crate) fn open(directory: &OwnedFd, name: &[u8]) -> Result<Option<(Content, Stat)>, Errno> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    match openat(directory, name, flags, Mode::empty()) {
        Ok(file) => {
            let stat = fstat(&file)?;
            Ok((file_type(&stat) == FileType::RegularFile)
                .then(|| (Content::File(file.into()), stat)))
        }
        Err(Errno::LOOP) => match (stat(directory, name)?, readlinkat(directory, name, Vec::new()))
        {
            (None, _) | (_, Err(Errno::NOENT | Errno::INVAL)) => Ok(None),
            (Some(stat), target) => Ok(Some((Content::Link(target?.into_bytes()), stat))),
        },
        Err(Errno::NOENT | Errno::NXIO) => Ok(None),
        Err(errno) => Err(errno),
    }
}

/// The whole of a regular file, unless it is longer than `limit`.
pub(crate) fn read(directory: &OwnedFd, name: &[u8], limit: u64) -> io::Result<Option<Vec<u8>>> {
    let Some((Content::File(file), stat)) = open(directory, name)? else { return Ok(None) };
    let size = Stamp::of(&stat).size;
    if size > limit {
        return Err(Errno::FBIG.into());
    }
    let mut content = Vec::with_capacity(size as usize + 1);
    file.take(limit).read_to_end(&mut content)?;
    Ok(Some(content))
}

/// Finds out what `name` is. Its content is hashed unless `known` recognises its stamp.
pub(crate) fn examine(
    directory: &OwnedFd,
    name: &[u8],
    known: impl FnOnce(Stamp) -> Option<Entry>,
) -> io::Result<Found> {
    let found = |stat: &Stat, entry| {
        let owner = (stat.st_uid, stat.st_gid);
        Ok(Found::Item(Item { entry, stamp: Stamp::of(stat), mode: stat.st_mode & 0o777, owner }))
    };
    let Some(stat) = stat(directory, name)? else { return Ok(Found::Nothing) };
    match file_type(&stat) {
        FileType::Directory => return Ok(Found::Directory),
        FileType::RegularFile | FileType::Symlink => {}
        _ => return Ok(Found::Special),
    }
    if let Some(entry) = known(Stamp::of(&stat)) {
        return found(&stat, entry);
    }
    match open(directory, name)? {
        None => Ok(Found::Nothing),
        Some((Content::Link(target), stat)) => found(&stat, Entry::of(Kind::Link, &target)),
        Some((Content::File(file), stat)) => {
            let hash = hash(file, Stamp::of(&stat).size)?;
            found(&stat, Entry { kind: Kind::of_mode(stat.st_mode), hash })
        }
    }
}

fn hash(mut file: File, size: u64) -> io::Result<[u8; 32]> {
    let mut buffer = vec![0; size.saturating_add(1).min(256 << 10) as usize];
    let mut hasher = blake3::Hasher::new();
    loop {
        let length = file.read(&mut buffer)?;
        hasher.update(&buffer[..length]);
        // A short read that reaches the known size is the end; most files need no second call.
        if length == 0 || (length < buffer.len() && hasher.count() == size) {
            return Ok(hasher.finalize().into());
        }
    }
}
