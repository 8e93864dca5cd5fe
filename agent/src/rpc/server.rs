//! Accepts connections until the agent stops.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic_health::ServingStatus;

use super::{Listener, connection::Connection, router::Router};
use crate::agent::Agent;

/// Per listener: connections past the limit or yet to show a token. A newcomer displaces the
/// oldest, so those who only connect cannot lock out those who call.
const MOST_ON_PROBATION: usize = 256;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// For last results to reach their callers.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Server {
    shared: Arc<Shared>,
    accepting: JoinSet<()>,
}

pub(super) struct Shared {
    pub agent: Arc<Agent>,
    pub router: Router,
    pub connections: Arc<Semaphore>,
    pub streams: Arc<Semaphore>,
    /// Each connection holds a receiver.
    pub closing: watch::Sender<bool>,
}

impl Server {
    pub async fn start(agent: Arc<Agent>, listeners: Vec<Listener>) -> Self {
        let shared = Arc::new(Shared {
            router: Router::new(&agent).await,
            connections: Arc::new(Semaphore::new(agent.config.limits.connections)),
            streams: Arc::new(Semaphore::new(agent.config.limits.streams)),
            closing: watch::Sender::new(false),
            agent,
        });
        let mut accepting = JoinSet::new();
        for listener in listeners {
            tracing::info!(address = %listener.address, "listening");
            accepting.spawn(accept(listener, shared.clone()));
        }
        Self { shared, accepting }
    }

    /// Ends running commands, lets their callers hear of it, and hangs up, all in bounded time.
    pub async fn stop(mut self) {
        self.accepting.shutdown().await;
        self.shared.router.report_health(ServingStatus::NotServing).await;
        self.shared.agent.stop_commands().await;
        self.shared.agent.contexts.stop().await;
        self.shared.closing.send_replace(true);
        let _ = timeout(FAREWELL, self.shared.closing.closed()).await;
        self.shared.agent.clean_up();
    }
}

async fn accept(listener: Listener, shared: Arc<Shared>) {
    let mut probation = VecDeque::new();
    loop {
        let socket = match listener.accept().await {
            Ok(Some(socket)) => socket,
            Ok(None) => {
                tracing::debug!(address = %listener.address, "refused a peer");
                continue;
            }
            Err(error) => {
                tracing::warn!(address = %listener.address, %error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let connection = Connection::new(shared.clone(), listener.needs_token);
        let task = tokio::spawn(connection.clone().serve(socket));
        if !connection.is_admitted() {
            probation.push_back((connection, task));
        }
        probation.retain(|(connection, task)| !connection.is_admitted() && !task.is_finished());
        if probation.len() > MOST_ON_PROBATION
            && let Some((_, oldest)) = probation.pop_front()
        {
            oldest.abort();
        }
    }
}
