//! A command's output: one log that its pipes write and any number of readers follow.
//!
//! The beginning of each stream goes straight to a file. What does not fit stays in memory, as a
//! moving window that is saved beside that file.

mod log;
mod order;
mod reader;
mod recent;
mod store;
mod stream;
#[cfg(test)]
mod tests;

pub use log::{HoldId, Log};
pub use reader::{Piece, Reader, Window};
pub use store::{LogName, Store};

/// The most that is read from a pipe or sent in one message.
pub const CHUNK_BYTES: usize = 512 << 10;

/// Indexes a pair of anything: stdout's, then stderr's.
pub type Channel = usize;
pub const STDOUT: Channel = 0;
pub const STDERR: Channel = 1;

/// A position in each stream.
pub type Offsets = [u64; 2];
