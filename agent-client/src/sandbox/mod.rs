//! Persistent sandboxes: one for each work tree, branch and config file, set up by its tasks.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use guestd_client::{Command, sandbox::{Entry, Sandboxes}};
//!
//! let sandboxes = Sandboxes::open(guestd_client::home()?, "/usr/bin/guestctl")?;
//! let project = sandboxes.project(".", None, None).await?;
//! let sandbox = sandboxes.find_or_create(&project, None).await?;
//! let mut entered = sandbox.enter(&project, Entry::default()).await?;
//! let output = entered.client.output(entered.command(Command::source("npm test"))).await?;
//! if let Some(sync) = entered.session.take() {
//!     sync.finish().await?;
//! }
//! # Ok(()) }
//! ```

mod apps;
mod cache;
mod clone;
mod config;
mod enter;
mod error;
mod folder;
mod graph;
mod keeper;
mod lifecycle;
mod plan;
mod project;
mod provider;
mod prune;
mod record;
mod settings;
mod setup;
mod setup_log;
mod starter;
mod store;
mod tasks;

pub use enter::{Entered, Entry};
pub use error::{SandboxError, TaskFailure};
pub use folder::State;
pub use keeper::{detach, keep};
pub use project::Project;
pub use prune::Unused;
pub use starter::write_starter;
pub use store::{Description, Progress, Sandbox, Sandboxes};

type Result<T, E = SandboxError> = std::result::Result<T, E>;
