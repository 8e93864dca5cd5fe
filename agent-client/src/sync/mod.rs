//! A local git tree that follows a command into the sandbox and back.
//!
//! ```no_run
//! # async fn example(client: guestd_client::Client) -> Result<(), Box<dyn std::error::Error>> {
//! use guestd_client::{Command, sync::{LocalTree, Options, Push, Session}};
//!
//! let tree = LocalTree::find(".", guestd_client::home()?).await?;
//! let mut sync = Session::open(&client, tree, Options::default()).await?;
//! sync.push(Push::default()).await?;
//! let output = client.output(sync.command(Command::source("cargo fmt"))).await?;
//! let report = sync.finish().await?;
//! println!("{} files came back", report.received.len());
//! # Ok(()) }
//! ```

mod apply;
mod backups;
mod git;
mod guard;
mod link;
mod listing;
mod local;
mod merge;
mod originals;
mod pull;
mod push;
mod report;
mod session;
mod source;
mod store;
mod unignored;

pub use backups::{Backup, KEPT_FOR};
pub use listing::Listing;
pub use local::LocalTree;
pub use push::Push;
pub use report::{BackupMade, Conflict, Reason, Report, SetAside, TreePath};
pub use session::{OnWait, Options, Session};
pub(crate) use store::{entries, make_private};

use crate::{Error, Result};

pub(crate) fn refused(what: impl Into<String>) -> Error {
    guestd_worktree::Error::Refused(what.into()).into()
}

/// Runs blocking work off the async threads.
pub(crate) async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// Waits for a scoped thread.
fn join<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
