//! The `guestd-reason` trailer, which tells apart errors that share a status code.

use tonic::{Status, metadata::MetadataValue};

const TRAILER: &str = "guestd-reason";

/// Why a call failed, where its status code does not say enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The agent cannot tell whether an earlier attempt ran.
    UnknownOutcome,
    /// The runtime's interpreter is not installed.
    MissingInterpreter,
}

impl Reason {
    fn name(self) -> &'static str {
        match self {
            Self::UnknownOutcome => "unknown_outcome",
            Self::MissingInterpreter => "missing_interpreter",
        }
    }

    /// Marks `status` with this reason.
    pub fn mark(self, mut status: Status) -> Status {
        status.metadata_mut().insert(TRAILER, MetadataValue::from_static(self.name()));
        status
    }

    /// Whether `status` carries this reason.
    pub fn marks(self, status: &Status) -> bool {
        status.metadata().get(TRAILER).is_some_and(|value| value == self.name())
    }
}
