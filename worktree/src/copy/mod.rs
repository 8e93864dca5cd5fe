//! Copying a file, a link or a whole directory, with modes and times, through a stream of pieces.

mod receive;
mod send;

use std::{fs, io::ErrorKind, path::Path};

use guestd_proto::v1::{IfExists, Pieces};
pub use receive::{Destination, Receiver};
pub use send::{measure, send};

use crate::{At, Error, Result, Tree, path};

/// Whether `location` can only mean a directory: it ends with a slash, `.` or `..`.
fn means_directory(location: &Path) -> bool {
    matches!(path::split(path::from_os(location)).1, b"" | b"." | b"..")
}

/// The tree that holds `location`, and its name there. Only a path that ends like a directory's is
/// followed to the end.
pub fn locate(location: &Path) -> Result<(Tree, Vec<u8>)> {
    let resolved = if means_directory(location) {
        &fs::canonicalize(location).at(location)?
    } else {
        location
    };
    let name = resolved.file_name().map_or(&b"."[..], |name| path::from_os(name.as_ref()));
    let parent = resolved.parent().unwrap_or(resolved);
    Ok((
        Tree::open(if parent.as_os_str().is_empty() { Path::new(".") } else { parent })?,
        name.to_vec(),
    ))
}

/// Moves whatever is at `path` in `from` to the same path in `to`, across file systems too.
pub fn relocate(from: &mut Tree, path: &[u8], to: &mut Tree) -> Result<()> {
    let (directory, name) = path::split(path);
    let Some(source) = from.directory(directory)? else { return Ok(()) };
    let target = to.make_directories(directory)?;
    let moved =
        rustix::fs::renameat_with(source, name, target, name, rustix::fs::RenameFlags::NOREPLACE);
    if moved.is_err_and(|errno| errno.kind() == ErrorKind::CrossesDevices) {
        let location = to.locate(path);
        let mut receiver = Receiver::new(Destination {
            location,
            name: None,
            if_exists: IfExists::Refuse,
            trusted: true,
        });
        let totals = send::<Error>(&from.locate(path), |pieces: Pieces| receiver.receive(pieces))?;
        if totals.skipped == 0 || totals.files > 0 {
            receiver.finish()?;
        }
        to.flush()?;
        return from.remove_all(path);
    }
    moved.at(from.locate(path))
}
