//! The provider with no isolation: a directory and an agent on this machine, as this user.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use guestd_worktree::At;
use nix::{
    sys::{
        prctl::set_child_subreaper,
        signal::{Signal, kill},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{Pid, geteuid},
};

use super::Provider;
use crate::{
    image::find_agent_beside,
    sandbox::{
        Result, Sandbox, SandboxError, Sandboxes,
        folder::{Endpoint, remove_tree},
    },
    sync::{entries, make_private},
    tool::{last_lines, spawn_tied},
};

const PAUSE: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_secs(20);

pub struct Local {
    guestctl: PathBuf,
    has_started: bool,
    /// Until it has been reaped.
    agent: Option<Pid>,
}

impl Local {
    pub fn new(all: &Sandboxes) -> Self {
        Self { guestctl: all.guestctl.clone(), has_started: false, agent: None }
    }

    /// Kills what commands have left running, which has become ours, until none of it is left.
    fn end_orphans(&mut self) {
        let started = Instant::now();
        while started.elapsed() < LONGEST_WAIT {
            self.is_running();
            let orphans: Vec<_> = children().filter(|&pid| Some(pid) != self.agent).collect();
            if orphans.is_empty() {
                return;
            }
            orphans.into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
            sleep(PAUSE);
        }
    }
}

fn children() -> impl Iterator<Item = Pid> {
    entries("/proc".as_ref()).into_iter().filter_map(|(process, _)| {
        let stat = fs::read_to_string(process.join("stat")).ok()?;
        let parent = stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse();
        let pid = process.file_name()?.to_str()?.parse().ok()?;
        (parent == Ok(std::process::id())).then_some(Pid::from_raw(pid))
    })
}

impl Provider for Local {
    fn check(&self) -> Result<()> {
        find_agent_beside(&self.guestctl)?;
        Ok(())
    }

    fn start(&mut self, sandbox: &Sandbox) -> Result<Endpoint> {
        let (folder, program) = (&sandbox.folder, find_agent_beside(&self.guestctl)?);
        let (socket, log) = (folder.sockets()?.join("agent"), folder.file("console.log"));
        let address = format!("unix:{}", socket.display());
        make_private(&folder.file("work"))?;
        let _ = (fs::remove_file(&socket), set_child_subreaper(true));
        let mut command = Command::new(&program);
        command.args(["--config", "/dev/null", "--log-level", "warn", "--listen", &address]);
        command
            .args(["--user", &geteuid().to_string(), "--state-dir"])
            .arg(folder.file("agent-state"));
        command.arg("--workdir").arg(folder.file("work")).env_remove("NOTIFY_SOCKET");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log).at(&log)?);
        let agent = spawn_tied(&mut command, Signal::SIGTERM).at(program)?;
        self.agent = Some(Pid::from_raw(agent.id() as i32));
        self.has_started = true;
        let started = Instant::now();
        while !socket.exists() {
            if !self.is_running() || started.elapsed() > LONGEST_WAIT {
                let said = last_lines(&fs::read(log).unwrap_or_default());
                return Err(SandboxError::Provider(format!(
                    "the local agent did not start:\n{said}"
                )));
            }
            sleep(PAUSE);
        }
        Ok(Endpoint { address, token: None })
    }

    fn is_running(&mut self) -> bool {
        while let Ok(WaitStatus::Exited(pid, _) | WaitStatus::Signaled(pid, ..)) =
            waitpid(None, Some(WaitPidFlag::WNOHANG))
        {
            self.agent.take_if(|agent| *agent == pid);
        }
        self.agent.is_some()
    }

    fn stop(&mut self, _: &Sandbox) -> Result<()> {
        // Anywhere but in the keeper that started it, our children are someone else's.
        if !self.has_started {
            return Ok(());
        }
        // Before the agent, so that it finds their cgroups empty and removes them.
        self.end_orphans();
        if let Some(agent) = self.agent {
            let _ = kill(agent, Signal::SIGTERM);
        }
        let started = Instant::now();
        while self.is_running() && started.elapsed() < LONGEST_WAIT {
            sleep(PAUSE);
        }
        self.agent = None;
        self.end_orphans();
        Ok(())
    }

    fn destroy(&mut self, sandbox: &Sandbox) -> Result<()> {
        ["work", "agent-state"].iter().try_for_each(|name| remove_tree(&sandbox.folder.file(name)))
    }
}
