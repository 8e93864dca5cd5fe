//! All the processes of one command, whether a cgroup holds them or they must be searched for.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io,
    sync::Arc,
    time::Duration,
};

use guestd_proto::{
    random_u64,
    v1::{ResourceLimits, Survivor},
};
use nix::unistd::{Pid, getpgid};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    CgroupRoot,
    cgroup::{Cgroup, Usage},
    scan::{self, Identity, Process},
    sys,
};
use crate::error::{Doing, Error, Result};

/// How long processes get to die of KILL.
pub const KILL_WAIT: Duration = Duration::from_secs(5);

const MARKER: &str = "GUESTD_TREE";
const SPARE_CGROUPS: usize = 4;
const RETIREMENT: Duration = Duration::from_millis(20);
const MOST_SURVIVORS_NAMED: usize = 100;

pub struct Tree {
    /// Names this run's cgroup and files. Unlike an id or a sequence number it is never used again.
    pub key: u64,
    cgroup: Option<Cgroup>,
    /// The first process, which leads a session and a group, while its pid can mean nothing else.
    leader: Mutex<Option<i32>>,
    /// Remembered because an orphan can no longer be found through its parent.
    found: Mutex<HashSet<Identity>>,
}

/// Makes trees, and knows those that may still have processes.
pub struct Trees {
    root: Option<CgroupRoot>,
    spare: Mutex<Vec<Tree>>,
    /// Of finished commands, for the next launch to release while its child runs.
    retired: Mutex<Vec<Arc<Tree>>>,
    in_use: Mutex<HashMap<u64, Arc<Tree>>>,
}

impl Trees {
    pub fn new(root: Option<CgroupRoot>) -> Self {
        Self { root, spare: Mutex::default(), retired: Mutex::default(), in_use: Mutex::default() }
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

    /// Makes a cgroup ahead of need and removes old ones, so that no request waits for either.
    pub fn stock_up(&self) {
        let retired = std::mem::take(&mut *self.retired.lock());
        retired.iter().for_each(|tree| _ = self.release(tree));
        if self.root.is_some()
            && self.spare.lock().len() < SPARE_CGROUPS
            && let Ok(tree) = self.make()
        {
            self.spare.lock().push(tree);
        }
    }

    /// A restored guest must not use the keys that its snapshot had in stock.
    pub fn drop_spares(&self) {
        for tree in self.spare.lock().drain(..) {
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
        let retired = self.retired.lock().len();
        self.count() <= retired
    }

    /// Forgets `tree` if it has no processes left, and says whether it did.
    pub fn release(&self, tree: &Tree) -> bool {
        let gone = match &tree.cgroup {
            Some(cgroup) => cgroup.remove(),
            None => !tree.signal_group(0),
        };
        if gone {
            self.in_use.lock().remove(&tree.key);
        }
        gone
    }

    /// [`Self::release_when_empty`], once the caller's next request is out of the way.
    pub async fn retire(&self, tree: &Arc<Tree>) {
        if tree.cgroup.is_some() {
            self.retired.lock().push(tree.clone());
            sleep(RETIREMENT).await;
            if !self.in_use.lock().contains_key(&tree.key) {
                return;
            }
            self.retired.lock().retain(|other| other.key != tree.key);
        }
        self.release_when_empty(tree).await;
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
            cgroup.create()?;
            let pids = root.default_pids.unwrap_or(0);
            cgroup.limit(&ResourceLimits { pids, ..ResourceLimits::default() })?;
        }
        Ok(tree)
    }

    fn named(&self, key: u64) -> Tree {
        let cgroup = self.cgroups().map(|root| root.child(key));
        Tree { key, cgroup, leader: Mutex::default(), found: Mutex::default() }
    }

    fn track(&self, tree: Tree) -> Arc<Tree> {
        let tree = Arc::new(tree);
        self.in_use.lock().insert(tree.key, tree.clone());
        tree
    }
}

impl Tree {
    /// The cgroup to start the first process in.
    pub fn open_cgroup(&self) -> io::Result<Option<File>> {
        self.cgroup.as_ref().map(Cgroup::open).transpose()
    }

    /// The variable by which the processes are found where there is no cgroup.
    pub fn marker(&self) -> Option<(&'static str, String)> {
        self.cgroup.is_none().then(|| (MARKER, format!("{:016x}", self.key)))
    }

    pub fn set_leader(&self, pid: i32) {
        *self.leader.lock() = Some(pid);
    }

    /// The leader's pid stays reserved only while its group has members. A cgroup needs no such bet.
    pub fn leader_exited(&self) {
        if self.cgroup.is_some() {
            *self.leader.lock() = None;
        } else {
            self.signal_group(0);
        }
    }

    pub fn usage(&self) -> Usage {
        self.cgroup.as_ref().map(Cgroup::usage).unwrap_or_default()
    }

    pub fn cpu(&self) -> Option<Duration> {
        self.cgroup.as_ref()?.cpu()
    }

    pub fn had_oom_kill(&self) -> bool {
        self.cgroup.as_ref().is_some_and(Cgroup::had_oom_kill)
    }

    /// Sends `signal` to each process once.
    pub fn signal(&self, signal: i32) {
        if signal == libc::SIGKILL && self.cgroup.as_ref().is_some_and(Cgroup::kill_all) {
            return;
        }
        let members = self.members();
        let leader = *self.leader.lock();
        // Signalling the group is atomic, so it also reaches a child that is being forked.
        let group = leader.filter(|_| self.signal_group(signal)).map(Pid::from_raw);
        for pid in members {
            if group.is_none() || getpgid(Some(Pid::from_raw(pid))).ok() != group {
                sys::send_signal(pid, signal);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        match &self.cgroup {
            Some(cgroup) => !cgroup.is_populated(),
            None => self.members().is_empty(),
        }
    }

    /// Waits until no process is left or `deadline` has passed, and says whether none is.
    pub async fn emptied_by(&self, deadline: Instant) -> bool {
        let mut pause = Duration::from_millis(1);
        while !self.is_empty() {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return false;
            }
            sleep(pause.min(left)).await;
            pause = (pause * 2).min(Duration::from_millis(50));
        }
        true
    }

    /// Sends KILL until no process is left or `deadline` has passed.
    pub async fn kill(&self, deadline: Instant) {
        loop {
            // Again and again, for a process that was being forked or spawned the last time.
            self.signal(libc::SIGKILL);
            let next_round = deadline.min(Instant::now() + Duration::from_millis(50));
            if self.emptied_by(next_round).await || next_round == deadline {
                return;
            }
        }
    }

    pub fn survivors(&self) -> Vec<Survivor> {
        let processes = self.members().into_iter().filter_map(Process::read);
        processes
            .take(MOST_SURVIVORS_NAMED)
            .map(|Process { pid, name, state, .. }| Survivor { pid: pid as u32, name, state })
            .collect()
    }

    pub fn members(&self) -> Vec<i32> {
        if let Some(cgroup) = &self.cgroup {
            return cgroup.members();
        }
        let mut found = self.found.lock();
        let marker = format!("{MARKER}={:016x}", self.key);
        *found = scan::find(*self.leader.lock(), &marker, &found);
        found.iter().map(|&(pid, _)| pid).collect()
    }

    /// Says whether the leader's group had a member, and forgets the leader if not.
    fn signal_group(&self, signal: i32) -> bool {
        let mut leader = self.leader.lock();
        *leader = leader.filter(|&pid| sys::send_signal(-pid, signal));
        leader.is_some()
    }
}
