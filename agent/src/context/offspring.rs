//! The processes that one snippet has started, among all those of its context.

use std::{collections::HashMap, fs::File, iter, time::Duration};

use nix::time::{ClockId, clock_gettime};
use tokio::time::{Instant, sleep};

use super::interpreter::Interpreter;
use crate::process::{KILL_WAIT, Process, sys};

/// The unit of a process's start time.
const TICK_MILLIS: u128 = 10;
const PAUSE: Duration = Duration::from_millis(10);

pub struct Offspring<'a> {
    interpreter: &'a Interpreter,
    /// The start time and pid of the newest process that is not the snippet's.
    after: (u64, i32),
}

impl<'a> Offspring<'a> {
    pub fn from_now_on(interpreter: &'a Interpreter) -> Self {
        let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default();
        let tick = (uptime.as_millis() / TICK_MILLIS) as u64;
        Self { interpreter, after: (tick, newest_pid().unwrap_or_default()) }
    }

    /// Says whether there was anyone to signal.
    pub fn signal(&self, signal: i32) -> bool {
        let others = self.interpreter.tree.members().into_iter();
        let others = others.filter(|&pid| pid != self.interpreter.pid);
        let others: HashMap<_, _> =
            others.filter_map(|pid| Some((pid, Process::read(pid)?))).collect();
        // What an earlier snippet's server starts meanwhile is the server's.
        let is_ours = |process: &&Process| {
            iter::successors(Some(*process), |child| others.get(&child.parent))
                .take(others.len())
                .all(|process| (process.start_time, process.pid) > self.after)
        };
        let ours = others.values().filter(is_ours);
        ours.filter(|process| sys::send_signal(process.pid, signal)).count() > 0
    }

    /// Gives them until `deadline` to end, then kills them.
    pub async fn end_by(&self, deadline: Instant) {
        while Instant::now() < deadline && self.signal(0) {
            sleep(PAUSE).await;
        }
        let last_try = Instant::now() + KILL_WAIT;
        while self.signal(libc::SIGKILL) && Instant::now() < last_try {
            sleep(PAUSE).await;
        }
    }
}

fn newest_pid() -> Option<i32> {
    let line = sys::read_up_to(File::open("/proc/loadavg").ok()?, 128).ok()?;
    str::from_utf8(&line).ok()?.split_whitespace().last()?.parse().ok()
}
