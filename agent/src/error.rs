//! Why a request was refused. Each message names the cause and, where there is one, the fix.

use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request itself is wrong.
    #[error("{0}")]
    Invalid(String),
    #[error(
        "no command has the id {0:?}; it never started here or has left the history (see List)"
    )]
    UnknownId(String),
    #[error("there is no context {0:?}; list them to see their names")]
    UnknownContext(String),
    #[error("the id {0:?} belongs to a different request; choose a new id")]
    IdTaken(String),
    #[error("there is no app named {0:?}; see `guestctl app list`")]
    UnknownApp(String),
    #[error("a different app is named {0:?}; choose another name, or replace it (--replace)")]
    AppExists(String),
    #[error("{0}")]
    OutOfRange(String),
    /// The request is sound, but this guest or this command cannot serve it.
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    MissingInterpreter(String),
    #[error(
        "cannot tell whether command {id:?} ran: {cause}; check its effects, then use a new id"
    )]
    UnknownOutcome { id: String, cause: &'static str },
    #[error("{0}")]
    Denied(String),
    #[error("the agent is at its limit of {limit} {what}; end some, or raise limits.{what}")]
    AtLimit { what: &'static str, limit: usize },
    #[error("the agent is stopping")]
    Stopping,
    #[error("in the sandbox, {0}")]
    Tree(#[from] guestd_worktree::Error),
    #[error("cannot {action}")]
    Io {
        action: String,
        #[source]
        source: io::Error,
    },
}

/// Says what was being done when a system call failed.
pub trait Doing<T> {
    fn doing(self, action: impl Into<String>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for std::result::Result<T, E> {
    fn doing(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|source| Error::Io { action: action.into(), source: source.into() })
    }
}

/// The start of `text`, for quoting input of any size in a message.
pub fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}
