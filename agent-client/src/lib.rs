//! Talks to a guestd agent from the host.
//!
//! A [`Client`] redials when its connection breaks. A command that it starts runs at most once,
//! and its output arrives whole and in order, or the caller is told what is missing.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use guestd_client::{Client, Command};
//!
//! # async fn example() -> guestd_client::Result<()> {
//! let client = Client::builder("hvsock:/run/vm1/vsock.sock:7070".parse()?)
//!     .wait_for_agent(Duration::from_secs(60))
//!     .connect()
//!     .await?;
//! let output = client.output(Command::source("print(6 * 7)").runtime("python")).await?;
//! assert_eq!((&output.stdout[..], output.record.exit_code), (&b"42\n"[..], Some(0)));
//! # Ok(())
//! # }
//! ```

mod apps;
mod channel;
mod client;
mod command;
mod contexts;
mod dial;
mod error;
mod event_stream;
mod execution;
mod files;
mod forward;
mod gather;
mod guest;
mod home;
pub mod image;
pub mod present;
mod proxy;
pub mod qemu;
mod records;
mod retry;
pub mod sandbox;
mod start;
mod stdin;
pub mod sync;
pub mod tool;
pub mod ui;

pub use channel::Channel;
pub use client::{Client, ClientBuilder};
pub use command::Command;
pub use dial::{Socket, dial};
pub use error::{Error, Result};
pub use execution::{Attach, Event, Execution, Output};
pub use files::{CopyOptions, Files, OnProgress};
pub use guest::Resume;
/// The generated messages and clients, for calls that [`Client`] has no method for.
pub use guestd_proto::v1 as proto;
pub use guestd_proto::{
    Address,
    v1::{App, Gap, InfoResponse as Info, KillResponse, Outcome, Record, Status, Stream},
};
pub use home::home;
pub use proxy::{Proxy, ProxyError};
pub use records::Filter;
