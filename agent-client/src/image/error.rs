//! What can go wrong with an image.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::tool::ToolError;

/// An image could not be built, read or changed. It is as it was before.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    /// A host program is missing or has failed.
    #[error(transparent)]
    Tool(#[from] ToolError),
    /// A file operation on the host failed.
    #[error("cannot {action} {path:?}")]
    Io {
        /// What was tried.
        action: &'static str,
        /// On which file.
        path: PathBuf,
        /// Why it failed.
        source: io::Error,
    },
    /// The store has no image of this name.
    #[error("there is no image named {0:?}; see `guestctl image list`")]
    NotFound(String),
    /// The image, the agent or the request is unsuitable. The text says why, and what to do.
    #[error("{0}")]
    Refused(String),
}

pub(super) trait IoContext<T> {
    /// Names the action and the file of a failure.
    fn doing(self, action: &'static str, path: impl AsRef<Path>) -> Result<T, ImageError>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: impl AsRef<Path>) -> Result<T, ImageError> {
        self.map_err(|source| ImageError::Io { action, path: path.as_ref().into(), source })
    }
}

/// Returns [`ImageError::Refused`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::image::ImageError::Refused(format!($($message)*)))
    };
}
pub(super) use refuse;
