//! The one place where errors become gRPC statuses.

use std::io;

use guestd_proto::Reason;
use nix::errno::Errno;
use tonic::{Code, Status};

use crate::error::Error;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Invalid(_) => Self::invalid_argument(message),
            Error::UnknownId(_) | Error::UnknownApp(_) | Error::UnknownContext(_) => {
                Self::not_found(message)
            }
            Error::IdTaken(_) | Error::AppExists(_) => Self::already_exists(message),
            Error::OutOfRange(_) => Self::out_of_range(message),
            Error::Unsupported(_) => Self::failed_precondition(message),
            Error::MissingInterpreter(_) => {
                Reason::MissingInterpreter.mark(Self::failed_precondition(message))
            }
            Error::UnknownOutcome { .. } => {
                Reason::UnknownOutcome.mark(Self::failed_precondition(message))
            }
            Error::Denied(_) => Self::permission_denied(message),
            Error::AtLimit { .. } => Self::resource_exhausted(message),
            Error::Stopping => Self::unavailable(message),
            Error::Tree(error) => Self::new(code_of_tree(&error), message),
            Error::Io { source, .. } => Self::new(code_of(&source), format!("{message}: {source}")),
        }
    }
}

fn code_of_tree(error: &guestd_worktree::Error) -> Code {
    use guestd_worktree::Error::{Exists, Io, Limit, Refused};
    match error {
        Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound => Code::NotFound,
        Io { cause, .. } => code_of(cause),
        Exists(_) => Code::AlreadyExists,
        Refused(_) => Code::InvalidArgument,
        Limit(_) => Code::ResourceExhausted,
    }
}

fn code_of(error: &io::Error) -> Code {
    use Errno::{EACCES, EAGAIN, EDQUOT, EMFILE, ENFILE, ENOMEM, ENOSPC, EPERM};
    match error.raw_os_error().map(Errno::from_raw) {
        Some(EAGAIN | EDQUOT | EMFILE | ENFILE | ENOMEM | ENOSPC) => Code::ResourceExhausted,
        Some(EACCES | EPERM) => Code::PermissionDenied,
        _ => Code::FailedPrecondition,
    }
}
