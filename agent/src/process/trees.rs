//! Makes trees, and knows those that may still have processes.

use std::{
    collections::{HashMap, VecDeque},
    io, mem,
    sync::Arc,
    time::Duration,
};

use guestd_proto::{random_u64, v1::ResourceLimits};
use parking_lot::Mutex;
use tokio::{
    task::yield_now,
    time::{Instant, sleep},
};

use super::{CgroupRoot, KILL_WAIT, Tree};
use crate::error::{Doing, Error, Result};

/// The most cgroups made or removed in a row. In a row, each costs two thirds of what it does alone.
const BATCH: usize = 12;
/// How long a finished command's cgroup waits for a launch to remove it.
const RETIREMENT: Duration = Duration::from_millis(20);

pub struct Trees {
    root: Option<CgroupRoot>,
    spare: Mutex<Vec<Tree>>,
    retired: Mutex<Retired>,
    /// The kernel makes and removes one cgroup at a time, so a second thread would only spin.
    stocking: Mutex<()>,
    in_use: Mutex<HashMap<u64, Arc<Tree>>>,
}

/// The trees of finished commands, for a launch to release while its child runs.
#[derive(Default)]
struct Retired {
    /// Oldest first.
    trees: VecDeque<(Instant, Arc<Tree>)>,
    is_swept: bool,
}

impl Trees {
    pub fn new(root: Option<CgroupRoot>) -> Self {
        let (spare, retired, stocking, in_use) = Default::default();
        Self { root, spare, retired, stocking, in_use }
    }

    pub fn cgroups(&self) -> Option<&CgroupRoot> {
        self.root.as_ref()
    }

    /// An empty tree under `limits`. Hand it to [`Self::release`] when done.
    pub fn create(&self, limits: &ResourceLimits) -> Result<Arc<Tree>> {
        for (controller, wanted) in [
            ("memory", limits.memory_bytes > 0),
            ("cpu", limits.cpus > 0.0),
            ("pids", limits.pids > 0),
        ] {
            if wanted && !self.cgroups().is_some_and(|root| root.has(controller)) {
                return Err(Error::Unsupported(format!(
                    "cannot enforce the {controller} limit: the agent has no cgroup v2 \
                     {controller} controller; delegate it to the agent, or drop the limit"
                )));
            }
        }
        let spare = self.spare.lock().pop();
        let tree = spare.map_or_else(|| self.make(), Ok).doing("create a cgroup")?;
        if let Some(cgroup) = &tree.cgroup
            && let Err(error) = cgroup.limit(limits)
        {
            cgroup.remove();
            return Err(Error::Unsupported(format!("the kernel refuses these limits: {error}")));
        }
        Ok(self.track(tree))
    }

    /// Makes cgroups for the launches that are `waiting` and one more, and removes old ones, so
    /// that no request waits for either.
    pub fn stock_up(self: &Arc<Self>, waiting: usize) {
        let Some(_turn) = self.stocking.try_lock().filter(|_| self.root.is_some()) else { return };
        let batch = BATCH.min(waiting + 1);
        if self.retired.lock().trees.len() >= batch {
            while self.release_retired(Duration::ZERO) {}
        }
        let spares = self.spare.lock().len();
        if spares <= batch / 4 {
            for tree in (spares..batch).map_while(|_| self.make().ok()) {
                self.spare.lock().push(tree);
            }
        }
    }

    /// Removes the cgroups in stock, all but `kept`.
    pub fn drop_spares(&self, kept: usize) {
        let mut spare = self.spare.lock();
        let surplus = spare.len().saturating_sub(kept);
        for tree in spare.drain(..surplus) {
            self.release(&tree);
        }
    }

    /// The tree with this key, which may be long empty or from before a restart.
    pub fn find(&self, key: u64) -> Arc<Tree> {
        self.in_use.lock().get(&key).cloned().unwrap_or_else(|| Arc::new(self.named(key)))
    }

    /// The keys of the cgroups that an earlier agent left.
    pub fn leftovers(&self) -> Vec<u64> {
        self.cgroups().map(CgroupRoot::children).unwrap_or_default()
    }

    /// How many commands run, or have left something running.
    pub fn count(&self) -> usize {
        self.in_use.lock().len()
    }

    /// Whether, as far as is known, no workload has a process.
    pub fn are_all_retired(&self) -> bool {
        let retired = self.retired.lock().trees.len();
        self.count() <= retired
    }

    /// Forgets `tree` if it has no processes left, and says whether it did.
    pub fn release(&self, tree: &Tree) -> bool {
        let gone = match self.cgroups().zip(tree.cgroup.as_ref()) {
            Some((root, cgroup)) => cgroup.remove_from(&root.directory),
            None => !tree.signal_group(0),
        };
        if gone {
            self.in_use.lock().remove(&tree.key);
        }
        gone
    }

    /// [`Self::release_when_empty`], once the caller's next request is out of the way.
    pub fn retire(self: &Arc<Self>, tree: Arc<Tree>) {
        if self.root.is_none() {
            return self.release_or_watch(tree);
        }
        let mut retired = self.retired.lock();
        retired.trees.push_back((Instant::now(), tree));
        if !mem::replace(&mut retired.is_swept, true) {
            tokio::spawn(self.clone().sweep());
        }
    }

    /// One timer for all: one each would wake the agent in the middle of later calls.
    async fn sweep(self: Arc<Self>) {
        loop {
            sleep(RETIREMENT).await;
            while self.release_retired(RETIREMENT) {
                yield_now().await;
            }
            let mut retired = self.retired.lock();
            if retired.trees.is_empty() {
                retired.is_swept = false;
                return;
            }
        }
    }

    /// Releases the oldest retired tree, and says whether there was one of that `age`.
    fn release_retired(self: &Arc<Self>, age: Duration) -> bool {
        let mut retired = self.retired.lock();
        let is_due = retired.trees.front().is_some_and(|(since, _)| since.elapsed() >= age);
        let oldest = is_due.then(|| retired.trees.pop_front()).flatten();
        drop(retired);
        oldest.map(|(_, tree)| self.release_or_watch(tree)).is_some()
    }

    fn release_or_watch(self: &Arc<Self>, tree: Arc<Tree>) {
        if !self.release(&tree) {
            let trees = self.clone();
            tokio::spawn(async move { trees.release_when_empty(&tree).await });
        }
    }

    /// Waits for the last process of `tree`, however long it lives, and forgets the tree.
    pub async fn release_when_empty(&self, tree: &Tree) {
        let mut pause = Duration::from_millis(20);
        while !self.release(tree) {
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(2));
        }
    }

    /// Kills whatever is in `tree`, and forgets it.
    pub fn discard(self: &Arc<Self>, tree: Arc<Tree>) {
        if self.root.is_some() && self.release(&tree) {
            return;
        }
        tree.signal(libc::SIGKILL);
        let trees = self.clone();
        tokio::spawn(async move {
            tree.kill(Instant::now() + KILL_WAIT).await;
            trees.release_when_empty(&tree).await;
        });
    }

    /// Removes every cgroup that is empty, as the agent stops.
    pub fn clean_up(&self) {
        if let Some(root) = &self.root {
            for key in root.children() {
                root.child(key).remove();
            }
            root.remove();
        }
    }

    fn make(&self) -> io::Result<Tree> {
        let tree = self.named(random_u64());
        if let (Some(root), Some(cgroup)) = (&self.root, &tree.cgroup) {
            cgroup.create(&root.directory)?;
            let pids = root.default_pids.unwrap_or(0);
            cgroup.limit(&ResourceLimits { pids, ..ResourceLimits::default() })?;
        }
        Ok(tree)
    }

    fn named(&self, key: u64) -> Tree {
        Tree::new(key, self.cgroups().map(|root| root.child(key)))
    }

    fn track(&self, tree: Tree) -> Arc<Tree> {
        let tree = Arc::new(tree);
        self.in_use.lock().insert(tree.key, tree.clone());
        tree
    }
}
