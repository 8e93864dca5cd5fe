//! What can go wrong, by what the caller can do about it.

use std::{error::Error as _, io};

use guestd_proto::{Address, AddressError, Reason, v1::Gap};
use tonic::{Code, Status};

/// The result of a call to an agent.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A command that ran and failed is no error: see its record.
///
/// Messages that come from the guest are untrusted; [`present::printable`](crate::present::printable)
/// makes them safe for a terminal.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address is malformed.
    #[error(transparent)]
    Address(#[from] AddressError),
    /// No connection could be made. Nothing was sent.
    #[error("cannot connect to {address}")]
    Connect {
        /// What was dialled.
        address: Address,
        /// Why that failed.
        source: io::Error,
    },
    /// The connection broke, and stayed down for longer than the client waits.
    #[error("lost the connection to the agent: {0}")]
    Disconnected(String),
    /// The command may or may not have run. It was not started again.
    #[error("{0}")]
    UnknownOutcome(String),
    /// Output is gone for good.
    #[error("{} bytes of {} from offset {} are lost", .0.length, crate::present::stream_name(.0.stream()), .0.offset)]
    OutputLost(Gap),
    /// More output than [`Client::output`](crate::Client::output) collects.
    #[error("command {0} wrote over 256 MiB; stream its output, or set a cap on it")]
    TooMuchOutput(String),
    /// The request is wrong.
    #[error("{0}")]
    Invalid(String),
    /// There is no such command, or no longer.
    #[error("{0}")]
    NotFound(String),
    /// The id belongs to a different request.
    #[error("{0}")]
    AlreadyExists(String),
    /// The token is missing or wrong.
    #[error("{0}")]
    Unauthenticated(String),
    /// The agent is at a limit. The call may succeed later.
    #[error("{0}")]
    Exhausted(String),
    /// The guest has no interpreter for the runtime.
    #[error("{0}")]
    MissingInterpreter(String),
    /// The agent refused for another reason.
    #[error("{message}")]
    Refused {
        /// The gRPC status code.
        code: Code,
        /// The agent's words.
        message: String,
    },
    /// The agent sent something that the protocol does not allow.
    #[error("the agent broke the protocol: {0}")]
    Protocol(String),
    /// The local input for a command's stdin could not be read.
    #[error("cannot read the input")]
    Input(#[source] io::Error),
    /// A local file could not be read or written, or the guest sent a path that is not allowed.
    #[error(transparent)]
    Tree(#[from] guestd_worktree::Error),
    /// The host's git failed.
    #[error("git {command} failed: {message}")]
    Git {
        /// Its subcommand.
        command: String,
        /// What it said.
        message: String,
    },
    /// The guest's directory is no longer the one that was pushed to.
    #[error(
        "since the push, the sandbox was replaced or restarted, or another tree was synced into it; \
         no local file was changed"
    )]
    SandboxReplaced,
}

impl Error {
    /// A stable name for the kind of error, as in `guestctl --output json`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Address(_) | Self::Invalid(_) => "invalid",
            Self::Connect { .. } => "connect",
            Self::Disconnected(_) => "disconnected",
            Self::UnknownOutcome(_) => "unknown_outcome",
            Self::OutputLost(_) => "output_lost",
            Self::TooMuchOutput(_) => "too_much_output",
            Self::NotFound(_) => "not_found",
            Self::AlreadyExists(_) => "already_exists",
            Self::Unauthenticated(_) => "unauthenticated",
            Self::Exhausted(_) => "exhausted",
            Self::MissingInterpreter(_) => "missing_interpreter",
            Self::Refused { .. } => "refused",
            Self::Protocol(_) => "protocol",
            Self::Input(_) => "input",
            Self::Tree(guestd_worktree::Error::Exists(_)) => "already_exists",
            Self::Tree(guestd_worktree::Error::Refused(_)) => "protocol",
            Self::Tree(_) => "local",
            Self::Git { .. } => "git",
            Self::SandboxReplaced => "sandbox_replaced",
        }
    }

    /// Whether a new connection could make the same call succeed.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Connect { .. }
                | Self::Disconnected(_)
                | Self::Refused { code: Code::Unavailable, .. }
        )
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let message = status.message().to_owned();
        // A status that the agent sent has no source; one that stands for a local failure does.
        if let Some(mut cause) = status.source() {
            if let Some(Self::Connect { address, source }) = cause.downcast_ref() {
                let source = io::Error::new(source.kind(), source.to_string());
                return Self::Connect { address: address.clone(), source };
            }
            while let Some(deeper) = cause.source() {
                cause = deeper;
            }
            return Self::Disconnected(cause.to_string());
        }
        match status.code() {
            _ if Reason::UnknownOutcome.marks(&status) => Self::UnknownOutcome(message),
            _ if Reason::MissingInterpreter.marks(&status) => Self::MissingInterpreter(message),
            // How tonic reports a stream that was cut short.
            Code::Unknown | Code::Internal
                if message.contains("grpc-status") || message.contains("Unexpected EOF") =>
            {
                Self::Disconnected(message)
            }
            Code::InvalidArgument => Self::Invalid(message),
            Code::NotFound => Self::NotFound(message),
            Code::AlreadyExists => Self::AlreadyExists(message),
            Code::Unauthenticated => Self::Unauthenticated(message),
            Code::ResourceExhausted => Self::Exhausted(message),
            code => Self::Refused { code, message },
        }
    }
}
