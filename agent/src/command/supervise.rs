//! Sees a command to its end: moves its output, enforces its timeout, and writes its result.

use std::{
    future::pending,
    os::unix::process::ExitStatusExt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::future::join_all;
use guestd_proto::v1::{Outcome, Record, Status};
use nix::errno::Errno;
use tokio::{
    task::yield_now,
    time::{Instant, sleep, timeout},
};

use super::{Command, Phase, kill::Ending, pump::Pump, stdio::Theirs};
use crate::{
    agent::Agent,
    context::Turn,
    history::Stored,
    process::{Child, Exit},
    runtime::Script,
};

/// How long output is still taken after the first process has exited, if others hold its pipes.
const OUTPUT_GRACE: Duration = Duration::from_millis(250);
const SAVE_EVERY: Duration = Duration::from_secs(1);

pub struct Supervisor {
    pub agent: Arc<Agent>,
    pub command: Arc<Command>,
    pub stored: Stored,
    /// The first process, or why there is none.
    pub child: Option<Result<Child, (Errno, String)>>,
    /// What a snippet has in the place of a first process.
    pub turn: Option<Turn>,
    pub pumps: Vec<Pump>,
    pub terminal: Option<Theirs>,
    pub script: Option<Script>,
    pub started: Instant,
    pub timeout: Option<Duration>,
}

impl Supervisor {
    pub async fn run(mut self) {
        self.command.phase.send_replace(Phase::Running);
        let Record { id, runtime, user, .. } = &self.stored.record;
        tracing::debug!(id, runtime, user, "started");
        let mut exit = None;
        match self.child.take() {
            Some(Ok(child)) => exit = self.watch(child).await,
            Some(Err((errno, message))) => {
                let record = &mut self.stored.record;
                record.set_outcome(Outcome::StartFailed);
                (record.errno, record.error, record.duration_ms) =
                    (Some(errno as i32), message, Some(0));
            }
            None => {}
        }
        if let Some(turn) = self.turn.take() {
            Box::pin(self.watch_snippet(turn)).await;
        }
        self.finish(exit).await;
    }

    async fn watch(&mut self, child: Child) -> Option<Exit> {
        let (exit, ending) = self.see_out(child.wait()).await;
        match &exit {
            Ok(exit) => self.note_exit(exit, ending),
            Err(error) => {
                self.stored.record.set_outcome(Outcome::Lost);
                self.stored.record.error = format!("cannot read its exit status: {error}");
            }
        }
        exit.ok()
    }

    async fn watch_snippet(&mut self, turn: Turn) {
        let agent = self.agent.clone();
        let (verdict, ending) = self.see_out(turn.take(&agent.contexts)).await;
        verdict.note(&mut self.stored.record, ending.map(|ending| (ending.outcome, ending.cause)));
    }

    /// Waits for `exit` and the last of the output. Also gives what was ending the command.
    async fn see_out<T>(&mut self, exit: impl Future<Output = T>) -> (T, Option<Ending>) {
        let command = self.command.clone();
        let exit = self.attend(exit).await;
        let duration = self.started.elapsed();
        // A kill that comes after the exit does not change how the command ended.
        let ending = *command.ending.lock();
        command.tree.leader_exited();
        self.terminal = None;
        if let Some(ending) = ending {
            self.attend(command.tree.emptied_by(ending.deadline)).await;
        }

        let drains = self.pumps.iter_mut().map(|pump| pump.drain(&command.log));
        if timeout(OUTPUT_GRACE, join_all(drains)).await.is_err() {
            self.pumps.iter_mut().for_each(|pump| pump.sweep(&command.log));
        }

        self.stored.record.duration_ms = Some(duration.as_millis() as u64);
        (exit, ending)
    }

    /// Looks after the command's input, output and timeout until `event` happens.
    async fn attend<T>(&mut self, event: impl Future<Output = T>) -> T {
        let command = &self.command;
        let pumps = join_all(self.pumps.iter_mut().map(|pump| pump.run(&command.log)));
        let save = async {
            loop {
                sleep(SAVE_EVERY).await;
                command.log.save_progress();
            }
        };
        let time_out = async {
            if let Some(limit) = self.timeout {
                sleep(limit.saturating_sub(self.started.elapsed())).await;
                self.timeout = None;
                let grace = self.agent.config.defaults.kill_grace;
                command.terminate(Outcome::TimedOut, "it ran past its timeout", grace);
            }
        };
        let chores = async {
            tokio::join!(pumps, command.stdin.feed_request(), time_out, save);
            pending().await
        };
        tokio::select! {
            biased;
            result = event => result,
            never = chores => never,
        }
    }

    fn note_exit(&mut self, exit: &Exit, ending: Option<Ending>) {
        let (record, tree) = (&mut self.stored.record, &self.command.tree);
        let usage = tree.usage();
        record.cpu_ms = Some(usage.cpu.unwrap_or(exit.cpu).as_millis() as u64);
        record.peak_memory_bytes = usage.peak_memory_bytes;
        (record.exit_code, record.signal) = (exit.status.code(), exit.status.signal());
        let (outcome, cause) = match ending {
            Some(ending) => (ending.outcome, ending.cause),
            None if !exit.status.success() && tree.had_oom_kill() => {
                (Outcome::OutOfMemory, "the kernel killed one of its processes for lack of memory")
            }
            None if record.signal.is_some() => (Outcome::Signaled, ""),
            None => (Outcome::Exited, ""),
        };
        record.set_outcome(outcome);
        record.error = cause.to_owned();
        if outcome == Outcome::Lost {
            // However it took the agent's signal, that is not its result.
            (record.exit_code, record.signal) = (None, None);
        }
    }

    async fn finish(self, exit: Option<Exit>) {
        let Self { agent, command, mut stored, mut pumps, mut script, terminal, .. } = self;
        drop(terminal);
        command.stdin.close();
        if let Some(script) = &mut script {
            script.unsave();
        }
        let closed = command.log.close();
        let record = &mut stored.record;
        let succeeded = record.outcome() == Outcome::Exited && record.exit_code == Some(0);
        record.set_status(if succeeded { Status::Successful } else { Status::Failed });
        record.finish_date = Some(SystemTime::now().into());
        [record.stdout_bytes, record.stderr_bytes] = closed.totals;
        (stored.log_bytes, stored.script) = (Some(closed.disk_bytes), String::new());
        {
            let mut registry = agent.registry.lock();
            agent.store(&mut registry, &stored);
            registry.retire(stored.key);
        }
        command.phase.send_replace(Phase::Finished(Box::new(stored.record.clone())));

        // The result goes out first; the rest is in no one's way.
        yield_now().await;
        log_result(&stored.record);
        agent.rest.disturb();
        let (tree, lease) = (command.tree.clone(), command.leases.duration());
        drop((command, exit));
        tree.close_counter();
        let release_replay = async {
            if closed.holds_replay {
                sleep(lease).await;
                agent.logs.release(tree.key);
            }
        };
        let outlive_survivors = async {
            join_all(pumps.iter_mut().map(Pump::discard)).await;
            drop(pumps);
            match script.filter(Script::has_files) {
                Some(_kept) => agent.trees.release_when_empty(&tree).await,
                None => agent.trees.retire(tree.clone()),
            }
        };
        tokio::join!(release_replay, outlive_survivors);
    }
}

pub(super) fn log_result(record: &Record) {
    let Record { id, runtime, user, exit_code, signal, duration_ms, .. } = record;
    let outcome = record.outcome().as_str_name();
    tracing::info!(id, runtime, user, outcome, exit_code, signal, duration_ms, "finished");
}
