//! Starting a command exactly once, or saying that we cannot tell.

use std::time::{Duration, Instant};

use guestd_proto::{
    random_id,
    v1::{Checkpoint, Record, RetryGuard, RunRequest},
};
use tokio::task::yield_now;

use crate::{
    Client, Command, Error, Execution, Output, Result, client::required, command::wire_duration,
    execution::Events,
};

/// After a longer silence a start is preceded by `Info`. A connection that died unnoticed then
/// costs a question, and leaves no doubt about a command.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// After a longer one the runtime may have stood still, and not have seen the connection close.
const ALERT_FOR: Duration = Duration::from_millis(5);

/// A checkpoint, and when and where it was received.
#[derive(Clone)]
pub(crate) struct Sighting {
    checkpoint: Checkpoint,
    received: Instant,
    connection: Option<u64>,
}

impl Client {
    /// Starts a command and streams its output. The command runs no faster than it is read.
    pub async fn run(&self, command: Command) -> Result<Execution> {
        let request = RunRequest { lease_id: random_id(), ..command.0 };
        let lease_id = request.lease_id.clone();
        let attempt = |request| Events::begin(self, "/guestd.v1.Exec/Run", request);
        let events = self.start_once(request, attempt).await?;
        Ok(Execution::of_run(self.clone(), events, lease_id))
    }

    /// Runs a command to its end and collects up to 256 MiB of its output.
    pub async fn output(&self, command: Command) -> Result<Output> {
        self.run(command).await?.collect().await
    }

    /// Starts a command and returns its record without waiting.
    pub async fn start(&self, command: Command) -> Result<Record> {
        let attempt = |request| async move { Ok(self.exec().start(request).await?.into_inner()) };
        let record = self.start_once(command.0, attempt).await?;
        if let Some(Sighting { checkpoint, .. }) = &mut *self.sighting.lock() {
            checkpoint.next_sequence =
                checkpoint.next_sequence.max(record.sequence.saturating_add(1));
        }
        Ok(record)
    }

    pub(crate) fn note_checkpoint(&self, checkpoint: Option<Checkpoint>) {
        let connection = self.channel().connection_number();
        *self.sighting.lock() = checkpoint.map(|checkpoint| Sighting {
            checkpoint,
            received: Instant::now(),
            connection,
        });
    }

    async fn start_once<T, F>(
        &self,
        mut request: RunRequest,
        attempt: impl Fn(RunRequest) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        if request.id.is_empty() {
            request.id = random_id();
        }
        let mut backoff = self.backoff();
        // Set once an attempt may have reached the agent: what we knew before that attempt.
        let mut before_doubt: Option<Sighting> = None;
        loop {
            request.retry =
                before_doubt.as_ref().map(|Sighting { checkpoint, received, .. }| RetryGuard {
                    checkpoint: Some(checkpoint.clone()),
                    elapsed: Some(wire_duration(received.elapsed())),
                });
            let sighting = match &before_doubt {
                Some(sighting) => sighting.clone(),
                None => self.fresh_sighting().await?,
            };
            let error = match attempt(request.clone()).await {
                Ok(started) => return Ok(started),
                Err(error) => error,
            };
            if matches!(error, Error::Disconnected(_)) {
                before_doubt = Some(sighting);
            }
            match backoff.pause_after(error).await {
                Ok(()) => {}
                // These refusals come before the agent looks at the id, so they settle nothing.
                Err(error)
                    if before_doubt.is_some()
                        && (error.is_transient()
                            || matches!(
                                error,
                                Error::Exhausted(_) | Error::Unauthenticated(_)
                            )) =>
                {
                    let id = request.id;
                    return Err(Error::UnknownOutcome(format!(
                        "cannot tell whether command {id:?} ran: {error}; look its id up once the agent answers"
                    )));
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn fresh_sighting(&self) -> Result<Sighting> {
        if self.sighting.lock().as_ref().is_some_and(|seen| seen.received.elapsed() > ALERT_FOR) {
            // One turn for the socket's task, and one for the task that it reports to.
            yield_now().await;
            yield_now().await;
        }
        let connection = self.channel().connection_number();
        let is_fresh = |seen: &Sighting| {
            connection.is_some()
                && seen.connection == connection
                && seen.received.elapsed() < FRESH_FOR
        };
        if let Some(sighting) = self.sighting.lock().clone().filter(is_fresh) {
            return Ok(sighting);
        }
        let checkpoint = required(self.brief_info().await?.checkpoint, "checkpoint")?;
        Ok(Sighting { checkpoint, received: Instant::now(), connection })
    }
}
