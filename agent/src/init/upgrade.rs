//! Makes way for a new version without ending a command, least of all the one that installs it.

use std::time::Duration;

use tokio::{signal::unix::Signal, time::sleep};

use crate::agent::Agent;

/// Long enough for the last result to reach its caller.
const QUIET: Duration = Duration::from_secs(2);

/// Returns once SIGHUP has come and no command runs. The init then starts the new binary.
pub async fn idle_after_hangup(mut hangup: Signal, agent: &Agent) {
    hangup.recv().await;
    tracing::info!("stopping for a restart once no command runs");
    loop {
        let idle = agent.registry.lock().idle_time();
        match QUIET.checked_sub(idle) {
            Some(rest) => sleep(rest).await,
            None => return,
        }
    }
}
