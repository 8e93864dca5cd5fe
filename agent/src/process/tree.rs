//! All the processes of one command, whether a cgroup holds them or they must be searched for.

use std::{collections::HashSet, fs::File, io, time::Duration};

use guestd_proto::v1::Survivor;
use nix::unistd::{Pid, getpgid};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    cgroup::{Cgroup, Usage},
    scan::{self, Identity, Process},
    sys,
};

/// How long processes get to die of KILL.
pub const KILL_WAIT: Duration = Duration::from_secs(5);

const MARKER: &str = "GUESTD_TREE";
const MOST_SURVIVORS_NAMED: usize = 100;

pub struct Tree {
    /// Names this run's cgroup and files. Unlike an id or a sequence number it is never used again.
    pub key: u64,
    pub(super) cgroup: Option<Cgroup>,
    /// The first process, which leads a session and a group, while its pid can mean nothing else.
    leader: Mutex<Option<i32>>,
    /// Remembered because an orphan can no longer be found through its parent.
    found: Mutex<HashSet<Identity>>,
}

impl Tree {
    pub(super) fn new(key: u64, cgroup: Option<Cgroup>) -> Self {
        Self { key, cgroup, leader: Mutex::default(), found: Mutex::default() }
    }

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

    /// What only has survivors needs no descriptor.
    pub fn close_counter(&self) {
        self.cgroup.iter().for_each(Cgroup::close_counter);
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
    pub(super) fn signal_group(&self, signal: i32) -> bool {
        let mut leader = self.leader.lock();
        *leader = leader.filter(|&pid| sys::send_signal(-pid, signal));
        leader.is_some()
    }
}
