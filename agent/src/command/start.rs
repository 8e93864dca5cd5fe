//! Admission: a request starts a command at most once, however often it is sent.

use std::{sync::Arc, time::Duration};

use guestd_proto::v1::{Record, RetryGuard, RunRequest};
use tokio::sync::{oneshot, watch};

use super::{
    Attachment, Registry,
    launch::{launch, suits_event_loop},
    lease::Claim,
    registry::Found,
    request::{Request, duration},
};
use crate::{
    agent::Agent,
    error::{Error, Result},
    output::Window,
};

/// How far the guest's clock may fall behind the caller's by drift alone: this, and 0.1%.
const CLOCK_SLACK: Duration = Duration::from_millis(20);

/// The right to start a command under an id. Others who ask for that id wait until it is dropped.
pub(super) struct Reservation {
    pub agent: Arc<Agent>,
    id: String,
    _settled: watch::Sender<()>,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.agent.registry.lock().starting.remove(&self.id);
    }
}

enum Admission {
    First(Reservation),
    Repeat(Box<Found>),
    Undecided(watch::Receiver<()>),
}

impl Agent {
    pub async fn run(self: &Arc<Self>, request: RunRequest) -> Result<Attachment> {
        let request = Request::check(request, &self.config.defaults)?;
        let window = Window {
            follow: true,
            hold: true,
            whole_characters: request.text,
            ..Window::default()
        };
        let name = request.lease_id.clone();
        self.start_or_join(request, move |agent, found| {
            agent.view(found, window, Claim { name: &name, is_returning: !name.is_empty() })
        })
        .await
    }

    pub async fn start(self: &Arc<Self>, request: RunRequest) -> Result<Record> {
        if request.kill_on_lease_expiry {
            return Err(Error::Invalid(
                "only a Run caller has a lease; use Run, or drop `kill_on_lease_expiry`".into(),
            ));
        }
        let request = Request::check(request, &self.config.defaults)?;
        let found = self.start_or_join(request, |_, found| Ok(found)).await?;
        Ok(match &found.live {
            Some(command) if command.is_finished() => command.finished().await,
            _ => found.stored.record,
        })
    }

    /// `look` sees a new command before any of its output is read, even if the caller has gone.
    async fn start_or_join<T: Send + 'static>(
        self: &Arc<Self>,
        request: Request,
        look: impl FnOnce(&Self, Found) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let reservation = loop {
            match self.admit(&request)? {
                Admission::First(reservation) => break reservation,
                Admission::Repeat(found) => return look(self, *found),
                Admission::Undecided(mut settled) => drop(settled.changed().await),
            }
        };
        let (reply, replied) = oneshot::channel();
        let (agent, is_quick) = (self.clone(), suits_event_loop(self, &request));
        let begin = move || match launch(reservation, request, is_quick) {
            Ok((found, supervisor)) => drop(tokio::spawn(async move {
                let _ = reply.send(look(&supervisor.agent, found));
                supervisor.run().await;
            })),
            Err(error) => drop(reply.send(Err(error))),
        };
        if is_quick {
            begin();
            // Before the reply: a caller woken now would find no CPU but the command's.
            agent.trees.stock_up(0);
            agent.pipes.stock_up();
        } else {
            self.launchers.run(move || {
                begin();
                let waiting = agent.registry.lock().starting.len();
                agent.trees.stock_up(waiting);
            });
        }
        replied.await.map_err(|_| Error::Stopping)?
    }

    fn admit(self: &Arc<Self>, request: &Request) -> Result<Admission> {
        let id = &request.run.id;
        let mut registry = self.registry.lock();
        if let Some(found) = registry.get(id) {
            let is_same = found.stored.fingerprint == request.fingerprint;
            return is_same
                .then_some(Admission::Repeat(Box::new(found)))
                .ok_or_else(|| Error::IdTaken(id.clone()));
        }
        if let Some(settled) = registry.starting.get(id) {
            return Ok(Admission::Undecided(settled.clone()));
        }
        if let Some(guard) = &request.retry
            && let Some(cause) = doubt(&registry, guard)?
        {
            return Err(Error::UnknownOutcome { id: id.clone(), cause });
        }
        if registry.is_stopping {
            return Err(Error::Stopping);
        }
        let limit = self.config.limits.commands;
        if registry.running_count() >= limit {
            return Err(Error::AtLimit { what: "commands", limit });
        }
        let (_settled, receiver) = watch::channel(());
        registry.starting.insert(id.clone(), receiver);
        Ok(Admission::First(Reservation { agent: self.clone(), id: id.clone(), _settled }))
    }
}

/// Why an id that we do not know may have run all the same.
fn doubt(registry: &Registry, guard: &RetryGuard) -> Result<Option<&'static str>> {
    let then = guard.checkpoint.as_ref().ok_or_else(|| {
        Error::Invalid(
            "`retry` has no checkpoint; take one from Info before the first attempt".into(),
        )
    })?;
    let now = registry.checkpoint();
    let elapsed = duration("retry.elapsed", guard.elapsed)?.unwrap_or_default();
    let lived = now.clock_ms.checked_sub(then.clock_ms).map(Duration::from_millis);
    let has_lost_time = lived.is_none_or(|lived| lived + CLOCK_SLACK + elapsed / 1000 < elapsed);

    Ok(if then.instance_id != now.instance_id {
        Some("the agent has restarted or been resumed since the first attempt")
    } else if then.next_sequence > now.next_sequence || has_lost_time {
        Some("the VM was paused or rolled back since the first attempt")
    } else if registry.history.has_evicted_since(then.next_sequence) {
        Some("records as new as it would be have left the history")
    } else {
        None
    })
}
