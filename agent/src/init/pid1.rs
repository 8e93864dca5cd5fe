//! PID 1 mode. The first process only reaps, supervises and powers off. The agent is its child, so
//! reaping orphans cannot take a command's exit code, and a crash is no kernel panic.

use std::{
    env,
    ffi::OsString,
    fs,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    panic,
    path::PathBuf,
    process::{self, Command},
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    sys::{
        reboot::{self, RebootMode},
        signal::{SigSet, Signal, kill},
        wait::{WaitPidFlag, WaitStatus, wait, waitpid},
    },
    unistd::{Pid, alarm},
};

use super::{mounts, sys};

/// Set for an agent whose parent is this init.
pub const SUPERVISED: &str = "GUESTD_SUPERVISED";
/// The signals that BusyBox's `poweroff` and `reboot` send to PID 1.
pub const POWER_OFF: Signal = Signal::SIGUSR2;
pub const REBOOT: Signal = Signal::SIGTERM;

const EVERYONE: Pid = Pid::from_raw(-1);
const LONGEST_PAUSE_SECONDS: u32 = 30;

/// Call first of all. Returns unless this is PID 1.
pub fn supervise_if_pid1() {
    if process::id() != 1 {
        return;
    }
    let _ = SigSet::all().thread_block();
    if in_container() {
        process::exit(Supervisor::new(env::args_os().skip(1)).run_once());
    }
    // The kernel hands an init the words of its own command line that it does not know.
    let flags =
        env::args_os().skip(1).skip_while(|word| !word.as_encoded_bytes().starts_with(b"-"));
    let _ = panic::catch_unwind(|| {
        mounts::prepare_guest();
        // Ctrl-Alt-Del, which is how Firecracker asks, now sends SIGINT.
        let _ = reboot::set_cad_enabled(false);
        let mut supervisor = Supervisor::new(flags.collect::<Vec<_>>().into_iter());
        let mode = supervisor.keep_running();
        supervisor.stop_everything();
        mounts::close_disks();
        let Err(error) = reboot::reboot(mode);
        say(&format!("cannot power off: {error}"));
    });
    loop {
        let _ = (SigSet::from(Signal::SIGCHLD).wait(), wait());
    }
}

/// Prints on the console, and never panics.
pub fn say(message: &str) {
    let _ = writeln!(io::stderr(), "guestd: {message}");
}

/// In a container the mounts and the power are someone else's.
fn in_container() -> bool {
    const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
    fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() != FIRST_PID_NAMESPACE)
}

fn next_signal() -> Signal {
    use Signal::*;
    let awaited = [SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2];
    SigSet::from_iter(awaited).wait().unwrap_or(SIGCHLD)
}

struct Supervisor {
    /// A path rather than /proc/self/exe, so that a restart picks up an upgrade.
    program: PathBuf,
    arguments: Vec<OsString>,
    agent: Option<Pid>,
    /// As a shell would give it.
    last_status: i32,
}

impl Supervisor {
    fn new(arguments: impl Iterator<Item = OsString>) -> Self {
        let program = env::current_exe().unwrap_or_else(|_| "/usr/bin/guestd".into());
        Self { program, arguments: arguments.collect(), agent: None, last_status: 127 }
    }

    fn start_agent(&mut self, environment: &[(&str, &str)]) {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).envs(environment.iter().copied());
        match sys::unblock_signals(&mut command).spawn() {
            Ok(child) => self.agent = Some(Pid::from_raw(child.id() as i32)),
            Err(error) => say(&format!("cannot start {}: {error}", self.program.display())),
        }
    }

    fn signal_agent(&self, signal: Signal) {
        let _ = self.agent.map(|agent| kill(agent, signal));
    }

    /// Reaps every child that has ended, and returns whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            let (pid, status) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(pid, code)) => (pid, code),
                Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, 128 + signal as i32),
                // nix reaps a child that died of a real-time signal, but cannot name the signal.
                Err(Errno::EINVAL) => {
                    self.agent.take_if(|agent| kill(*agent, None).is_err());
                    continue;
                }
                other => return other.is_ok(),
            };
            if self.agent.take_if(|agent| *agent == pid).is_some() {
                self.last_status = status;
            }
        }
    }

    fn run_once(mut self) -> i32 {
        self.start_agent(&[]);
        while self.agent.is_some() {
            match next_signal() {
                Signal::SIGCHLD => drop(self.reap()),
                signal => self.signal_agent(signal),
            }
        }
        self.last_status
    }

    /// Restarts the agent, with growing pauses, until the guest is told to stop.
    fn keep_running(&mut self) -> RebootMode {
        let mut pause = 0;
        loop {
            let started = Instant::now();
            self.start_agent(&[(SUPERVISED, "1")]);
            while self.agent.is_some() {
                if let Some(mode) = self.obey(next_signal()) {
                    return mode;
                }
            }
            let was_healthy = started.elapsed() > Duration::from_secs(10);
            pause = if was_healthy { 1 } else { (pause * 2).clamp(1, LONGEST_PAUSE_SECONDS) };
            let status = self.last_status;
            say(&format!("the agent exited with status {status}; starting it again in {pause} s"));
            alarm::set(pause);
            for signal in std::iter::repeat_with(next_signal).take_while(|s| *s != Signal::SIGALRM)
            {
                if let Some(mode) = self.obey(signal) {
                    return mode;
                }
            }
        }
    }

    fn obey(&mut self, signal: Signal) -> Option<RebootMode> {
        match signal {
            POWER_OFF | Signal::SIGUSR1 => return Some(RebootMode::RB_POWER_OFF),
            REBOOT | Signal::SIGINT => return Some(RebootMode::RB_AUTOBOOT),
            Signal::SIGHUP => self.signal_agent(signal),
            _ => drop(self.reap()),
        }
        None
    }

    /// The agent goes first, so that it can finish its records.
    fn stop_everything(&mut self) {
        self.signal_agent(Signal::SIGTERM);
        self.wait_at_most(20, |this| {
            this.reap();
            this.agent.is_none()
        });
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let _ = kill(EVERYONE, signal);
            self.wait_at_most(3, |this| !this.reap());
        }
    }

    fn wait_at_most(&mut self, seconds: u32, done: impl Fn(&mut Self) -> bool) {
        alarm::set(seconds);
        while !done(self) && next_signal() != Signal::SIGALRM {}
    }
}
