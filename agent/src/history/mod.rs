//! The records of commands: a ring in memory, and a journal that brings it back after a restart.

mod journal;
mod ring;
#[cfg(test)]
mod tests;

use guestd_proto::v1::Record;

pub use ring::{History, Query};

/// A record as it is stored. Field numbers are part of the stored format.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Stored {
    #[prost(message, required, tag = "1")]
    pub record: Record,
    /// Names the run's log files and cgroup.
    #[prost(fixed64, tag = "2")]
    pub key: u64,
    /// A hash of the request, which tells a repeat from another request under the same id.
    #[prost(bytes = "vec", tag = "3")]
    pub fingerprint: Vec<u8>,
    /// What its log takes on disk; unknown until it has finished.
    #[prost(uint64, optional, tag = "4")]
    pub log_bytes: Option<u64>,
    /// While it runs: the name of its script in its working directory, if it has one there.
    #[prost(string, tag = "5")]
    pub script: String,
}
