//! Makes way for a new version without ending a command, least of all the one that installs it.

use std::time::Duration;

use tokio::{signal::unix::Signal, time::sleep};

use crate::agent::Agent;

/// Long enough for the last result to reach its caller.
const QUIET: Duration = Duration::from_secs(2);

/// Returns once SIGHUP has come and nothing runs, in the background either: systemd would end that
/// too. The init then starts the new binary.
pub async fn idle_after_hangup(mut hangup: Signal, agent: &Agent) {
    hangup.recv().await;
    tracing::info!("stopping for a restart once no command runs");
    // Apps come back by themselves.
    let is_quiet = || {
        let registry = agent.registry.lock();
        registry.idle_time() >= QUIET && agent.trees.count() <= registry.running_count()
    };
    while !is_quiet() {
        sleep(QUIET / 4).await;
    }
}
