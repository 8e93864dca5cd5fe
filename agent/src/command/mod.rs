//! A command's life, a file per stage: `request` is checked, `start` admits it, `launch` makes the
//! process, `supervise` sees it to its end, and `kill` hastens that. `attach` is the view of it.

mod attach;
mod environment;
mod helper;
mod kill;
mod launch;
mod launchers;
mod lease;
mod login;
mod pump;
mod recover;
mod registry;
mod request;
mod setting;
mod source;
mod start;
mod stdin;
pub mod stdio;
mod supervise;

use std::sync::Arc;

use guestd_proto::v1::Record;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use attach::Attachment;
pub use environment::{Environment, check_variable};
pub use launchers::Launchers;
pub use registry::Registry;
pub use request::{Request, check_size, display};
pub use setting::Setting;
pub use stdin::StdinWriter;

use crate::{context::Snippet, output::Log, process::Tree};

/// What exists of a command while it runs, and for as long after as someone is attached.
pub struct Command {
    id: String,
    log: Arc<Log>,
    tree: Arc<Tree>,
    /// Set if it runs in a context. Its `tree` is then empty.
    snippet: Option<Snippet>,
    stdin: stdin::Stdin,
    leases: lease::Leases,
    phase: watch::Sender<Phase>,
    /// Set once something has begun to end the command.
    ending: Mutex<Option<kill::Ending>>,
}

enum Phase {
    Launching,
    Running,
    Finished(Box<Record>),
}

impl Command {
    async fn launched(&self) {
        let _ = self.phase.subscribe().wait_for(|phase| !matches!(phase, Phase::Launching)).await;
    }

    async fn finished(&self) -> Record {
        let mut phase = self.phase.subscribe();
        loop {
            if let Phase::Finished(record) = &*phase.borrow_and_update() {
                return (**record).clone();
            }
            // The sender is ours, so this cannot fail.
            let _ = phase.changed().await;
        }
    }

    fn is_finished(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Finished(_))
    }
}
