//! The gRPC API of guestd, and the few things that both of its ends must agree on.

mod access;
mod address;
mod characters;
mod codec;
mod id;
mod printable;
mod reason;
mod signals;
mod socket;
pub mod tunnel;

pub use access::{bare_token, bind_private, offered_token};
pub use address::{Address, AddressError};
pub use characters::WholeCharacters;
pub use codec::{Codec, Padding};
pub use id::{random_id, random_u64};
pub use printable::printable;
pub use reason::Reason;
pub use signals::is_ignored;
pub use socket::QuietSocket;

/// Messages, clients and servers of the package `guestd.v1`.
#[allow(missing_docs, clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("guestd.v1");
}

/// The encoded descriptors of `guestd.v1`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The longest source text that a request may carry.
pub const MAX_SOURCE_BYTES: usize = 8 << 20;

/// The largest message that either end accepts.
pub const MAX_MESSAGE_BYTES: usize = 12 << 20;

/// What gRPC puts before each message: a flag for compression, and the message's length.
pub const PREFIX_BYTES: usize = 5;

/// The HTTP/2 window of one stream, in both directions.
pub const STREAM_WINDOW_BYTES: u32 = 2 << 20;

/// The HTTP/2 window of a connection: the protocol's maximum, so that stalled streams leave room
/// for the others.
pub const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

/// The largest HTTP/2 frame that either end accepts.
pub const MAX_FRAME_BYTES: u32 = 1 << 20;

/// The label of an app's runs. Its value is the app's name.
pub const APP_LABEL: &str = "guestd.app";

/// The label of a sandbox's setup tasks. Its value is the task's key.
pub const TASK_LABEL: &str = "guestd.task";
