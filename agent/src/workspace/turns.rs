//! Syncs on one directory take turns, in the order in which they came.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use guestd_proto::v1::Record;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use super::LABEL;
use crate::agent::Agent;

/// A wait shorter than this, as for the last sync to put its things away, is not worth a word.
const QUIET_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Turns(parking_lot::Mutex<HashMap<PathBuf, Weak<Queue>>>);

#[derive(Default)]
struct Queue {
    lock: Arc<Mutex<()>>,
    holder: watch::Sender<String>,
}

/// The right to sync one directory, until it is dropped.
pub struct Turn {
    _lock: OwnedMutexGuard<()>,
    _queue: Arc<Queue>,
}

impl Turns {
    /// Waits for the turn, telling `waiting` who has it meanwhile.
    pub async fn take(
        &self,
        agent: &Agent,
        directory: &Path,
        description: &str,
        waiting: impl Fn(String),
    ) -> Turn {
        let queue = {
            let mut queues = self.0.lock();
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = queues.get(directory).and_then(Weak::upgrade).unwrap_or_default();
            queues.insert(directory.into(), Arc::downgrade(&queue));
            queue
        };
        let mut lock = pin!(queue.lock.clone().lock_owned());
        let mut holder = queue.holder.subscribe();
        holder.mark_changed();
        let lock = loop {
            let news = async {
                let _ = holder.changed().await;
                tokio::time::sleep(QUIET_WAIT).await;
                holder.borrow_and_update().clone()
            };
            tokio::select! {
                biased;
                lock = &mut lock => break lock,
                ahead = news => waiting(ahead),
            }
        };
        // A command whose client has gone holds the turn until it ends or its lease does.
        while let Some(command) = synced_command(agent, directory) {
            let description = format!("{} (command {})", command.command, command.id);
            queue.holder.send_replace(description.clone());
            waiting(description);
            let _ = agent.wait(&command.id).await;
        }
        queue.holder.send_replace(description[..description.floor_char_boundary(512)].into());
        Turn { _lock: lock, _queue: queue }
    }
}

fn synced_command(agent: &Agent, directory: &Path) -> Option<Record> {
    let directory = directory.to_string_lossy();
    agent
        .registry
        .lock()
        .running_records()
        .find(|record| record.labels.get(LABEL).is_some_and(|value| *value == directory))
}
