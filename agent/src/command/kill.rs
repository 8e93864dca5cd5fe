//! Ending a command's process tree, or sending it a signal.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use guestd_proto::v1::{KillRequest, KillResponse, Outcome};
use nix::sys::signal::Signal;
use tokio::{
    task::JoinHandle,
    time::{Instant, timeout, timeout_at},
};

use super::{Command, request::short_duration};
use crate::{
    agent::Agent,
    error::{Error, Result, excerpt},
    process::{KILL_WAIT, Tree},
};

/// A launch takes longer only if the workload has stopped the child, and then signals reach it.
const LAUNCH_WAIT: Duration = Duration::from_secs(1);
/// From the last process's death to the record.
const RECORD_WAIT: Duration = Duration::from_secs(2);
const STOP_GRACE: Duration = Duration::from_secs(2);
const STOP_WAIT: Duration = Duration::from_secs(4);

/// Why a command is being ended, and when we give up on its processes.
#[derive(Clone, Copy)]
pub struct Ending {
    pub outcome: Outcome,
    pub cause: &'static str,
    pub deadline: Instant,
}

impl Command {
    /// Begins to end the tree. That goes on even if the handle is dropped.
    pub(super) fn terminate(
        self: &Arc<Self>,
        outcome: Outcome,
        cause: &'static str,
        grace: Duration,
    ) -> JoinHandle<()> {
        let deadline = Instant::now() + grace + KILL_WAIT;
        self.ending.lock().get_or_insert(Ending { outcome, cause, deadline });
        tracing::debug!(id = self.id, outcome = outcome.as_str_name(), "ending");
        let command = self.clone();
        tokio::spawn(async move {
            let _ = timeout(LAUNCH_WAIT, command.launched()).await;
            match &command.snippet {
                Some(snippet) => snippet.end(grace).await,
                None => end_tree(&command.tree, grace).await,
            }
        })
    }
}

async fn end_tree(tree: &Tree, grace: Duration) {
    if !grace.is_zero() {
        tree.signal(libc::SIGTERM);
        // A stopped process cannot act on TERM.
        tree.signal(libc::SIGCONT);
        if tree.emptied_by(Instant::now() + grace).await {
            return;
        }
    }
    tree.kill(Instant::now() + KILL_WAIT).await;
}

impl Agent {
    pub async fn kill(&self, request: KillRequest) -> Result<KillResponse> {
        let signal =
            (!request.signal.is_empty()).then(|| parse_signal(&request.signal)).transpose()?;
        let grace =
            short_duration("grace", request.grace)?.unwrap_or(self.config.defaults.kill_grace);
        let grace = if signal == Some(libc::SIGKILL) { Duration::ZERO } else { grace };
        let found = self.find(&request.id).await?;
        let tree = self.trees.find(found.stored.key);

        if let Some(signal) = signal.filter(|&signal| signal != libc::SIGKILL) {
            if let Some(command) = &found.live {
                let _ = timeout(LAUNCH_WAIT, command.launched()).await;
            }
            match found.live.as_ref().and_then(|command| command.snippet.as_ref()) {
                Some(snippet) => snippet.signal(signal).await,
                None => tree.signal(signal),
            }
            return Ok(KillResponse { record: Some(found.stored.record), survivors: Vec::new() });
        }

        let ending = match &found.live {
            Some(command) => command.terminate(Outcome::Killed, "", grace),
            None => {
                let tree = tree.clone();
                tokio::spawn(async move { end_tree(&tree, grace).await })
            }
        };
        let _ = ending.await;
        let record = timeout(RECORD_WAIT, found.finished()).await.unwrap_or(found.stored.record);
        Ok(KillResponse { record: Some(record), survivors: tree.survivors() })
    }

    /// Admits no more commands and ends the running ones as lost, in bounded time.
    pub async fn stop_commands(&self) {
        let deadline = Instant::now() + STOP_WAIT;
        let starting: Vec<_> = {
            let mut registry = self.registry.lock();
            registry.is_stopping = true;
            registry.starting.values().cloned().collect()
        };
        let settled =
            starting.into_iter().map(|mut settled| async move { settled.changed().await });
        let _ = timeout(LAUNCH_WAIT, join_all(settled)).await;

        let running: Vec<_> = self.registry.lock().running.values().cloned().collect();
        for command in &running {
            command.terminate(Outcome::Lost, "the agent was stopped", STOP_GRACE);
        }
        let _ =
            timeout_at(deadline, join_all(running.iter().map(|command| command.finished()))).await;
    }
}

fn parse_signal(text: &str) -> Result<i32> {
    let name = text.to_ascii_uppercase();
    let by_name = format!("SIG{}", name.trim_start_matches("SIG")).parse::<Signal>();
    let by_number = text.parse().ok().filter(|number| (1..=libc::SIGRTMAX()).contains(number));
    by_number.or(by_name.ok().map(|signal| signal as i32)).ok_or_else(|| {
        Error::Invalid(format!(
            "unknown signal {:?}; give a name such as INT, or a number from 1 to 64",
            excerpt(text)
        ))
    })
}
