//! Runs one app again and again.

use std::{sync::Arc, time::Duration};

use guestd_proto::{
    random_id,
    v1::{App, KillRequest, RunRequest, app::State},
};
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
    time::{Instant, sleep},
};

use super::{Definition, id_prefix};
use crate::{agent::Agent, error::Error};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// After a run this long, the pauses begin anew.
const STEADY: Duration = Duration::from_secs(10);

pub struct Keeper {
    progress: watch::Receiver<App>,
    dismissed: Arc<Notify>,
    task: JoinHandle<()>,
}

impl Keeper {
    pub fn start(agent: Arc<Agent>, definition: Definition) -> Self {
        let (report, progress) =
            watch::channel(App { state: State::Restarting.into(), ..App::default() });
        let dismissed = Arc::new(Notify::new());
        let task = tokio::spawn(keep(agent, definition, report, dismissed.clone()));
        Self { progress, dismissed, task }
    }

    /// The app's state, restarts and error.
    pub fn progress(&self) -> App {
        self.progress.borrow().clone()
    }

    /// Resolves once the first run has begun, or has failed to.
    pub fn tried(&self) -> impl Future<Output = ()> + use<> {
        let mut progress = self.progress.clone();
        async move { drop(progress.changed().await) }
    }

    /// Returns once the app's processes are gone.
    pub async fn stop(self) {
        self.dismissed.notify_one();
        let _ = self.task.await;
    }
}

async fn keep(
    agent: Arc<Agent>,
    app: Definition,
    report: watch::Sender<App>,
    dismissed: Arc<Notify>,
) {
    let (mut pause, mut restarts) = (FIRST_PAUSE, 0u32);
    let tell = |state: State, restarts, error| {
        report.send_replace(App { state: state.into(), restarts, error, ..App::default() });
    };
    loop {
        let (id, began) = (id_prefix(&app.name) + &random_id()[..12], Instant::now());
        let error = match agent.start(RunRequest { id: id.clone(), ..app.command.clone() }).await {
            Ok(_) => {
                tell(State::Running, restarts, String::new());
                let is_dismissed = tokio::select! {
                    _ = agent.wait(&id) => false,
                    () = dismissed.notified() => true,
                };
                // After an exit too: what it left behind may hold the port that the next run needs.
                let _ = agent.kill(KillRequest { id, ..KillRequest::default() }).await;
                if is_dismissed {
                    return;
                }
                String::new()
            }
            Err(Error::Stopping) => return,
            Err(error) => {
                tracing::warn!(app = app.name, %error, "cannot start an app");
                error.to_string()
            }
        };
        if began.elapsed() >= STEADY {
            pause = FIRST_PAUSE;
        }
        restarts = restarts.saturating_add(1);
        tell(State::Restarting, restarts, error);
        tokio::select! {
            () = sleep(pause) => pause = LONGEST_PAUSE.min(pause * 2),
            () = dismissed.notified() => return,
        }
    }
}
