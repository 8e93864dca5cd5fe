//! What can go wrong with a tree.

use std::{
    io,
    path::{Path, PathBuf},
};

/// A result with this crate's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a tree could not be read or changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file system refused.
    #[error("{}: {cause}", crate::path::quote_os(path))]
    Io {
        /// What was being read or written.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// The destination of a copy exists.
    #[error("{} exists; pass --merge to add to it or --replace to swap it", crate::path::quote_os(.0))]
    Exists(PathBuf),
    /// The other end sent something that no honest peer would.
    #[error("refused what the other end sent: {0}")]
    Refused(String),
    /// A stated limit was passed.
    #[error("{0}")]
    Limit(String),
}

impl Error {
    /// The kind of a file system error.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { cause, .. } => Some(cause.kind()),
            _ => None,
        }
    }
}

/// Adds the path to a file system error.
pub trait At<T> {
    /// Says that the error concerns `path`.
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::Io { path: path.as_ref().to_owned(), cause: cause.into() })
    }
}
