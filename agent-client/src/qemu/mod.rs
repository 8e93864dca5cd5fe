//! Boots an image under QEMU, with vhost-device-vsock as its vsock device. Everything here blocks.

mod machine;
mod network;
mod running;

use std::{io, path::PathBuf, time::Duration};

pub use machine::{Accelerator, Machine, check_tools, create_overlay};
pub use network::NetworkAccess;
pub use running::RunningVm;

use crate::tool::ToolError;

/// A VM could not be started, or did not do what was awaited.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum QemuError {
    #[error(transparent)]
    Tool(#[from] ToolError),
    #[error("cannot write {path:?}")]
    Io { path: PathBuf, source: io::Error },
    #[error("{0:?} cannot hold the VM's sockets; use a directory of at most 90 characters")]
    SocketDirectory(PathBuf),
    #[error("the VM stopped early; its console ends:\n{console}")]
    Stopped { console: String },
    #[error("the VM did not {awaited} within {limit:?}; its console ends:\n{console}")]
    TimedOut { awaited: String, limit: Duration, console: String },
}
