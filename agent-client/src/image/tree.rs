//! An image's files, whether they lie in a directory or on a disk.

use super::Result;

/// The largest file that is read from an image.
pub const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Directory,
    File { size: u64 },
    Link { target: String },
    Other,
}

/// A mode and an owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

impl Access {
    pub const fn root(mode: u32) -> Self {
        Self { mode, uid: 0, gid: 0 }
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub kind: Kind,
    pub access: Access,
}

pub enum Content {
    Directory,
    File(Vec<u8>),
    Link(String),
}

/// Something to create, or to put in the place of a file or link.
pub struct Change {
    pub path: String,
    /// `None` removes the file.
    pub content: Option<Content>,
    pub access: Access,
    pub replaces: bool,
}

/// Every path is absolute within the image and has no link among its directories: `Plan` resolves
/// links itself, so that none can lead out to the host.
pub trait Tree {
    /// Describes `path` without following it.
    fn stat(&self, path: &str) -> Result<Option<Node>>;
    fn read(&self, path: &str) -> Result<Vec<u8>>;
    fn apply(&self, changes: &[Change]) -> Result<()>;
}
