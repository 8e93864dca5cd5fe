//! Which commands there are: finding, listing and waiting for them.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use guestd_proto::{
    random_id,
    v1::{Checkpoint, ListRequest, ListResponse, Record, Status},
};
use nix::time::{ClockId, clock_gettime};
use tokio::sync::watch;

use super::Command;
use crate::{
    agent::Agent,
    apps::is_app_run,
    error::{Doing, Error, Result, excerpt},
    history::{History, Query, Stored},
};

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;

pub struct Registry {
    pub history: History,
    pub instance_id: String,
    pub(super) is_stopping: bool,
    /// Ids that are admitted and have no record yet. The channel closes when that changes.
    pub(super) starting: HashMap<String, watch::Receiver<()>>,
    /// By key.
    pub(super) running: HashMap<u64, Arc<Command>>,
    /// Finished commands that a reader or a lease may still keep alive, by key.
    lingering: HashMap<u64, Weak<Command>>,
    last_active: Instant,
}

/// A command's record as of now, and the command if it is still in memory.
pub struct Found {
    pub stored: Stored,
    pub live: Option<Arc<Command>>,
}

impl Found {
    pub async fn finished(&self) -> Record {
        match &self.live {
            Some(command) => command.finished().await,
            None => self.stored.record.clone(),
        }
    }
}

impl Registry {
    pub fn new(history: History) -> Self {
        Self {
            history,
            instance_id: random_id(),
            is_stopping: false,
            starting: HashMap::new(),
            running: HashMap::new(),
            lingering: HashMap::new(),
            last_active: Instant::now(),
        }
    }

    pub fn running_count(&self) -> usize {
        self.running.len() + self.starting.len()
    }

    pub fn running_records(&self) -> impl Iterator<Item = Record> {
        self.running.values().filter_map(|command| Some(self.history.get(&command.id)?.record))
    }

    pub fn idle_time(&self) -> Duration {
        let mut ids = self.running.values().map(|command| &command.id).chain(self.starting.keys());
        if ids.all(|id| is_app_run(id)) { self.last_active.elapsed() } else { Duration::ZERO }
    }

    /// Restarts the idle clock.
    pub fn note_activity(&mut self) {
        self.last_active = Instant::now();
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let clock = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default();
        Checkpoint {
            instance_id: self.instance_id.clone(),
            next_sequence: self.history.next_sequence(),
            clock_ms: clock.as_millis() as u64,
        }
    }

    pub(super) fn get(&self, id: &str) -> Option<Found> {
        self.history.get(id).map(|stored| self.up_to_date(stored))
    }

    /// Moves a command from the running to the finished.
    pub(super) fn retire(&mut self, key: u64) {
        if let Some(command) = self.running.remove(&key) {
            if self.lingering.len() == self.lingering.capacity() {
                self.lingering.retain(|_, command| command.strong_count() > 0);
            }
            self.lingering.insert(key, Arc::downgrade(&command));
            if is_app_run(&command.id) {
                return;
            }
        }
        self.note_activity();
    }

    fn up_to_date(&self, mut stored: Stored) -> Found {
        let running = self.running.get(&stored.key).cloned();
        if let Some(command) = &running {
            [stored.record.stdout_bytes, stored.record.stderr_bytes] = command.log.totals();
        }
        Found { live: running.or_else(|| self.lingering.get(&stored.key)?.upgrade()), stored }
    }
}

impl Agent {
    /// Waits first if the command is just being started.
    pub(super) async fn find(&self, id: &str) -> Result<Found> {
        if id.is_empty() {
            return Err(Error::Invalid(
                "`id` is missing; give a command's id, as List shows it".into(),
            ));
        }
        loop {
            let mut starting = {
                let registry = self.registry.lock();
                if let Some(found) = registry.get(id) {
                    return Ok(found);
                }
                registry
                    .starting
                    .get(id)
                    .cloned()
                    .ok_or_else(|| Error::UnknownId(excerpt(id).into()))?
            };
            let _ = starting.changed().await;
        }
    }

    /// The record with its whole source, if that is still kept.
    pub async fn get(&self, id: &str) -> Result<Record> {
        let found = self.find(id).await?;
        let source =
            found.stored.record.command_truncated.then(|| self.log_of(&found).source()).flatten();
        Ok(match source {
            Some(command) => Record { command, command_truncated: false, ..found.stored.record },
            None => found.stored.record,
        })
    }

    pub async fn wait(&self, id: &str) -> Result<Record> {
        Ok(self.find(id).await?.finished().await)
    }

    pub fn list(&self, request: &ListRequest) -> Result<ListResponse> {
        let bad_token =
            |_| Error::Invalid("bad page_token; pass a next_page_token back unchanged".into());
        let bad_status =
            |_| Error::Invalid("unknown status; use INPROGRESS, SUCCESSFUL or FAILED".into());
        let query = Query {
            before_sequence: match &*request.page_token {
                "" => u64::MAX,
                token => token.parse().map_err(bad_token)?,
            },
            status: Some(Status::try_from(request.status).map_err(bad_status)?)
                .filter(|&status| status != Status::Unspecified),
            id_prefix: &request.id_prefix,
            most: match request.page_size {
                0 => DEFAULT_PAGE,
                size => LARGEST_PAGE.min(size as usize),
            },
        };
        let registry = self.registry.lock();
        let (page, has_more) = registry.history.list(&query);
        let records: Vec<_> =
            page.into_iter().map(|stored| registry.up_to_date(stored).stored.record).collect();
        let last = records.last().filter(|_| has_more);
        Ok(ListResponse {
            next_page_token: last.map(|last| last.sequence.to_string()).unwrap_or_default(),
            records,
        })
    }

    /// Forgets every finished command and deletes its log.
    pub fn clear_history(&self) -> Result<()> {
        self.registry
            .lock()
            .history
            .clear(|stored| self.logs.remove(stored.key))
            .doing("delete the stored history")
    }

    /// Writes a record, and deletes the logs of those that it pushes out.
    pub(super) fn store(&self, registry: &mut Registry, stored: &Stored) {
        for evicted in registry.history.put(stored) {
            self.logs.remove(evicted.key);
        }
    }
}
