//! Paths inside a tree: taking them apart, checking them and showing them.

use std::{ffi::OsStr, fmt::Write, os::unix::ffi::OsStrExt, path::Path};

use gix_validate::path::component;

use crate::{Error, Result};

/// The longest path inside a tree.
pub const MAX_BYTES: usize = 4095;

/// How the names of files in transit begin.
pub(crate) const TEMPORARY_PREFIX: &str = ".guestd-tmp-";

/// The directory and the name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (&[], path),
    }
}

/// `name` inside `directory`; either may be empty.
pub fn join(directory: &[u8], name: &[u8]) -> Vec<u8> {
    let slash: &[u8] = if directory.is_empty() || name.is_empty() { b"" } else { b"/" };
    [directory, slash, name].concat()
}

/// The parts of `path`, outermost first.
pub fn parts(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(move |_| !path.is_empty())
}

/// The directories above `path`, outermost first, without the root.
pub fn ancestors(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    (0..path.len()).filter(|&end| path[end] == b'/').map(|end| &path[..end])
}

/// Whether `path` is `directory` or lies below it.
pub fn is_within(path: &[u8], directory: &[u8]) -> bool {
    directory.is_empty()
        || path
            .strip_prefix(directory)
            .is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
}

/// The same bytes as a [`Path`].
pub fn as_os(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

/// The bytes of `path`.
pub fn from_os(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// Whether a sync carries this name. It never carries `.git`, however a file system lets one spell
/// it, nor its own files in transit.
pub fn is_syncable(name: &[u8]) -> bool {
    let options =
        component::Options { protect_windows: false, protect_hfs: true, protect_ntfs: true };
    !name.starts_with(TEMPORARY_PREFIX.as_bytes()) && component(name.into(), None, options).is_ok()
}

/// Refuses a path that could lead out of a tree.
pub fn check_inside(path: &[u8]) -> Result<()> {
    if path.len() > MAX_BYTES {
        return Err(Error::Refused(format!("a path of more than {MAX_BYTES} bytes")));
    }
    if path.contains(&0) || parts(path).any(|part| matches!(part, b"" | b"." | b"..")) {
        return Err(Error::Refused(format!(
            "the path {}, which is not inside the tree",
            quote(path)
        )));
    }
    Ok(())
}

/// Refuses a path that a sync does not carry.
pub fn check_syncable(path: &[u8]) -> Result<()> {
    check_inside(path)?;
    if path.is_empty() || !parts(path).all(is_syncable) {
        return Err(Error::Refused(format!(
            "the path {}, which is reserved for git or guestd",
            quote(path)
        )));
    }
    Ok(())
}

/// `path` as one line of harmless text: control characters and bytes that are not UTF-8 are escaped.
pub fn quote(path: &[u8]) -> String {
    let mut text = String::new();
    for chunk in path.utf8_chunks() {
        text.push_str(&guestd_proto::printable(chunk.valid()));
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// [`quote`] for a [`Path`].
pub fn quote_os(path: &Path) -> String {
    quote(from_os(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_that_leave_the_tree_or_enter_git_are_refused() {
        let bad = [
            "",
            "/etc/x",
            "../x",
            "a/../../x",
            "a//b",
            "a/",
            "./a",
            "a\0b",
            ".git/config",
            ".GIT/x",
        ];
        let disguised = [
            "sub/.git",
            "git~1/x",
            ".git./x",
            ".git /x",
            ".g\u{200c}it/x",
            ".git::$INDEX_ALLOCATION/x",
        ];
        for path in bad.into_iter().chain(disguised) {
            assert!(check_syncable(path.as_bytes()).is_err(), "{path:?}");
        }
        for path in [".gitignore", "a.git/x", "-rf", "a b\n", "a\\b", "c:d", "..."] {
            assert!(check_syncable(path.as_bytes()).is_ok(), "{path:?}");
        }
    }

    #[test]
    fn quoting_leaves_no_control_characters() {
        assert_eq!(quote(b"caf\xc3\xa9 \x1b[2J\n\xff"), "café \\u{1b}[2J\\n\\xff");
    }
}
