//! Makes a launching thread wake on another CPU than its child's.
//!
//! In a VM an idle CPU halts, and the scheduler then takes it for busy. It would queue the thread
//! behind the child, so that the work meant to overlap with a command would follow it.

use std::sync::LazyLock;

use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::{Pid, gettid},
};

static EVERY_CPU: LazyLock<CpuSet> = LazyLock::new(|| {
    let mut set = CpuSet::new();
    (0..CpuSet::count()).for_each(|cpu| _ = set.set(cpu));
    set
});

/// The thread gets all its CPUs back when this is dropped.
pub(super) struct Apart {
    thread: Pid,
    allowed: CpuSet,
}

impl Apart {
    pub fn for_this_thread() -> Option<Self> {
        let thread = gettid();
        Some(Self { thread, allowed: sched_getaffinity(thread).ok()? })
    }

    /// For the child to call, so it only makes a system call. With no other CPU, that fails.
    pub fn keep_off(&self, cpu: usize) {
        let mut others = self.allowed;
        let _ = others.unset(cpu).and_then(|()| sched_setaffinity(self.thread, &others));
    }
}

impl Drop for Apart {
    fn drop(&mut self) {
        // Naming only today's CPUs would shut out those that the VM gets later.
        let _ = sched_setaffinity(self.thread, &EVERY_CPU);
        if sched_getaffinity(self.thread) != Ok(self.allowed) {
            let _ = sched_setaffinity(self.thread, &self.allowed);
        }
    }
}
