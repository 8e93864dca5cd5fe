//! The reading end of a copy.

use std::{os::fd::OwnedFd, path::Path};

use bytes::Bytes;
use guestd_proto::v1::{FileKind, Piece, Pieces, Totals};
use prost_types::Timestamp;
use rustix::{
    fs::{FileType, Stat},
    io::Errno,
};

use crate::{At, Error, Packer, Result, Stamp, item, path};

/// Streams whatever is at `source` to `deliver`.
pub fn send<E: From<Error>>(
    source: &Path,
    deliver: impl FnMut(Pieces) -> Result<(), E>,
) -> Result<Totals, E> {
    let (mut packer, mut totals) = (Packer::new(deliver), Totals::default());
    walk(source, &mut |directory, name, path, stat| {
        let blame = |cause| Error::Io {
            path: source.join(path::as_os(path)).components().collect(),
            cause,
        };
        let modified =
            Some(Timestamp { seconds: stat.st_mtime as _, nanos: stat.st_mtime_nsec as _ });
        let piece = Piece {
            path: Bytes::copy_from_slice(path),
            mode: stat.st_mode & 0o7777,
            modified,
            ..Piece::default()
        };
        let opened = match item::file_type(stat) {
            FileType::Directory => {
                return packer.piece(Piece { kind: FileKind::Directory.into(), ..piece });
            }
            FileType::RegularFile | FileType::Symlink => {
                item::open(directory, name).map_err(|errno| blame(errno.into()))?
            }
            _ => None,
        };
        let Some((content, stat)) = opened else {
            totals.skipped += 1;
            return Ok(());
        };
        totals.files += 1;
        packer.content(
            piece,
            content,
            Stamp::of(&stat).size,
            |data| totals.bytes += data.len() as u64,
            blame,
        )
    })?;
    packer.flush()?;
    Ok(totals)
}

/// The number of bytes that [`send`] would stream.
pub fn measure(source: &Path) -> Result<u64> {
    let mut bytes = 0;
    walk::<Error>(source, &mut |_, _, _, stat| {
        bytes +=
            if item::file_type(stat) == FileType::Directory { 0 } else { Stamp::of(stat).size };
        Ok(())
    })?;
    Ok(bytes)
}

/// Takes an item's directory, its name there, its path from the top and its metadata.
type Visit<'a, E> = dyn FnMut(&OwnedFd, &[u8], &[u8], &Stat) -> Result<(), E> + 'a;

fn walk<E: From<Error>>(source: &Path, visit: &mut Visit<E>) -> Result<(), E> {
    let (parent, name) = super::locate(source)?;
    descend(source, &parent.root, &name, b"", visit)
}

fn descend<E: From<Error>>(
    top: &Path,
    parent: &OwnedFd,
    name: &[u8],
    path: &[u8],
    visit: &mut Visit<E>,
) -> Result<(), E> {
    let here = || if path.is_empty() { top.to_owned() } else { top.join(path::as_os(path)) };
    let stat = match item::stat(parent, name) {
        _ if path.len() > path::MAX_BYTES => Err(Errno::NAMETOOLONG).at(here())?,
        Ok(Some(stat)) => stat,
        Ok(None) if path.is_empty() => Err(Errno::NOENT).at(top)?,
        Ok(None) => return Ok(()),
        Err(errno) => Err(errno).at(here())?,
    };
    visit(parent, name, path, &stat)?;
    if item::file_type(&stat) == FileType::Directory {
        let directory = item::open_directory(parent, name).at(here())?;
        // Copying a directory into itself, on one machine, would otherwise never end.
        let in_transit = |name: &[u8]| name.starts_with(path::TEMPORARY_PREFIX.as_bytes());
        for (child, _) in
            item::list(&directory).at(here())?.iter().filter(|child| !in_transit(&child.0))
        {
            descend(top, &directory, child, &path::join(path, child), visit)?;
        }
    }
    Ok(())
}
