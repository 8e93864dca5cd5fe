//! Settles what an earlier agent left behind.

use std::{collections::HashSet, path::Path};

use guestd_proto::v1::{Outcome, Status};

use super::supervise::log_result;
use crate::{agent::Agent, output::Log, runtime::remove_saved};

impl Agent {
    /// Marks unfinished commands as lost and kills their processes. The survivors of finished
    /// commands, such as a server that one started, live on and can still be killed by id.
    pub fn recover(&self) {
        let mut registry = self.registry.lock();
        let mut lost = HashSet::new();
        for mut stored in registry.history.unfinished() {
            lost.insert(stored.key);
            self.trees.discard(self.trees.find(stored.key));
            let record = &mut stored.record;
            if !stored.script.is_empty() {
                remove_saved(&Path::new(&record.cwd).join(std::mem::take(&mut stored.script)));
            }
            record.set_status(Status::Failed);
            record.set_outcome(Outcome::Lost);
            record.error = "the agent or the guest went down while it ran".into();
            [record.stdout_bytes, record.stderr_bytes] =
                Log::open(&self.logs, stored.key, [0, 0]).totals();
            log_result(record);
            self.store(&mut registry, &stored);
        }
        self.logs.adopt(registry.history.finished().map(|stored| (stored.key, stored.log_bytes)));

        let mut surviving = HashSet::new();
        for key in self.trees.leftovers().into_iter().filter(|key| !lost.contains(key)) {
            let (trees, tree) = (self.trees.clone(), self.trees.find(key));
            if !trees.release(&tree) {
                surviving.insert(key);
                tokio::spawn(async move { trees.release_when_empty(&tree).await });
            }
        }
        self.scratch.clean_up(|key| surviving.contains(&key));
    }

    /// Removes the cgroups and source files that nothing uses, as the agent stops.
    pub fn clean_up(&self) {
        self.trees.clean_up();
        let surviving = self.trees.leftovers();
        self.scratch.clean_up(|key| surviving.contains(&key));
    }
}
