//! A context's process, and the pipes that lead to it.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{fs::chown, process::ExitStatusExt},
    },
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use guestd_proto::v1::{Outcome, ResourceLimits};
use nix::{sys::stat::Mode, unistd::mkfifo};
use tokio::{
    net::unix::pipe::{OpenOptions, Receiver, Sender},
    sync::{Mutex, watch},
    time::Instant,
};

use super::driver::Driver;
use crate::{
    agent::Agent,
    command::{Request, Setting, stdio},
    error::{Doing, Result, excerpt},
    process::{Child, KILL_WAIT, Tree, Trees, sys},
    runtime::Runtime,
    user::{self, User},
};

const MOST_COMPLAINT_BYTES: usize = 4096;

pub struct Interpreter {
    pub driver: &'static Driver,
    pub tree: Arc<Tree>,
    pub pid: i32,
    pub user: User,
    pub terms: Terms,
    /// Whoever holds this has the turn. It is handed on in the order of asking.
    pub line: Mutex<Line>,
    /// It has begun a snippet, so its signal handlers are in place.
    pub is_ready: AtomicBool,
    directory: Directory,
    interrupts: Sender,
    /// The reading end of its stdin, which never blocks.
    stdin: Receiver,
    /// Why the agent has killed it.
    execution: OnceLock<&'static str>,
    death: watch::Sender<Option<Death>>,
}

/// What cannot change once a process runs.
#[derive(Clone, Copy)]
pub struct Terms {
    pub login: bool,
    pub no_new_privileges: bool,
    pub limits: ResourceLimits,
}

pub struct Line {
    pub requests: Sender,
    pub replies: Receiver,
}

#[derive(Clone)]
pub struct Death {
    pub outcome: Outcome,
    pub status: Option<ExitStatus>,
    pub cause: String,
}

/// Holds the driver and the FIFOs, until dropped.
struct Directory(PathBuf);

/// What is left to watch of an interpreter that has just started.
struct Started(Interpreter, Child, OwnedFd);

impl Interpreter {
    /// Blocks.
    pub fn start(agent: &Agent, request: &Request) -> Result<Arc<Self>> {
        let runtime = agent.runtimes.find(&request.run.runtime)?;
        let driver = Driver::of(&runtime.name)?;
        let tree = agent.trees.create(&request.limits)?;
        let Started(interpreter, child, complaints) =
            Self::start_in(agent, &tree, (runtime, driver), request)
                .inspect_err(|_| agent.trees.discard(tree.clone()))?;
        let interpreter = Arc::new(interpreter);
        tokio::spawn(interpreter.clone().watch(child, complaints, agent.trees.clone()));
        Ok(interpreter)
    }

    fn start_in(
        agent: &Agent,
        tree: &Arc<Tree>,
        (runtime, driver): (&Runtime, &'static Driver),
        request: &Request,
    ) -> Result<Started> {
        let run = &request.run;
        let mut setting = Setting::new(agent, &run.user, &run.cwd)?;
        setting.complete(tree, request, None)?;
        let (launcher, program) = setting.choose_launcher(runtime, tree)?;
        // A configured runtime's own variables, but none that carry a script.
        let variables = launcher.env.iter().filter(|(_, value)| !value.contains('{'));
        let variables = variables.filter(|(name, _)| !run.env.contains_key(name));
        setting.env.extend(variables.cloned());

        let user = &setting.user;
        let directory =
            agent.scratch.write(tree.key, user, driver.files).doing("store a context's driver")?;
        let directory = Directory(directory);
        let connect = || -> io::Result<_> {
            let mut both_ends = OpenOptions::new();
            both_ends.read_write(true);
            let requests = both_ends.open_sender(directory.make_fifo("requests", user)?)?;
            let replies = both_ends.open_receiver(directory.make_fifo("replies", user)?)?;
            let interrupts = both_ends.open_sender(directory.make_fifo("interrupts", user)?)?;
            let (their_stdin, _) = user.act_as(io::pipe).map_err(io::Error::other)??;
            let stdin = OpenOptions::new().open_receiver(path_of(&their_stdin))?;
            let (complaints, stderr) = stdio::output_pipe()?;
            let null = File::options().write(true).open("/dev/null")?;
            let theirs: [OwnedFd; 3] = [their_stdin.into(), null.into(), stderr];
            Ok((Line { requests, replies }, interrupts, stdin, complaints, theirs))
        };
        let (line, interrupts, stdin, complaints, theirs) = connect().doing("make pipes")?;

        let mut argv = vec![program.clone()];
        argv.extend(driver.flags.iter().map(PathBuf::from));
        argv.push(directory.0.join(driver.files[0].0));
        let child = setting
            .spawn(tree, &program, &argv, theirs.each_ref().map(AsFd::as_fd), false)
            .map_err(|error| error.errno)
            .doing(format!("start {}", program.display()))?;
        tree.set_leader(child.pid());
        let Request { login, limits, .. } = *request;
        let interpreter = Self {
            driver,
            tree: tree.clone(),
            pid: child.pid(),
            user: setting.user,
            terms: Terms { login, limits, no_new_privileges: run.no_new_privileges },
            line: Mutex::new(line),
            is_ready: AtomicBool::new(false),
            directory,
            interrupts,
            stdin,
            execution: OnceLock::new(),
            death: watch::Sender::new(None),
        };
        Ok(Started(interpreter, child, complaints))
    }

    /// `complaints` has what it wrote to stderr before its driver took over.
    async fn watch(self: Arc<Self>, child: Child, complaints: OwnedFd, trees: Arc<Trees>) {
        let status = child.wait().await.ok().map(|exit| exit.status);
        self.tree.leader_exited();
        let (outcome, mut cause) = match (self.execution.get(), status.and_then(|it| it.code())) {
            (Some(&cause), _) => (Outcome::Killed, cause.to_owned()),
            (None, Some(code)) => {
                (Outcome::Exited, format!("its interpreter exited with code {code}"))
            }
            (None, None) if self.tree.had_oom_kill() => {
                (Outcome::OutOfMemory, "its interpreter ran out of memory".into())
            }
            (None, None) => {
                let signal = status.and_then(|status| status.signal()).unwrap_or_default();
                (Outcome::Signaled, format!("its interpreter died of signal {signal}"))
            }
        };
        let complaint = sys::read_up_to(complaints, MOST_COMPLAINT_BYTES).unwrap_or_default();
        if !complaint.is_empty() {
            cause += &format!(" ({})", excerpt(String::from_utf8_lossy(&complaint).trim()));
        }
        self.death.send_replace(Some(Death { outcome, status, cause }));
        trees.discard(self.tree.clone());
    }

    /// Kills it, and all that its snippets have started.
    pub fn kill(&self, cause: &'static str) {
        let _ = self.execution.set(cause);
        self.tree.signal(libc::SIGKILL);
    }

    /// Waits for a [`kill`](Self::kill) to take effect, for a bounded time.
    pub async fn gone(&self) {
        self.tree.kill(Instant::now() + KILL_WAIT).await;
    }

    pub async fn death(&self) -> Death {
        let mut death = self.death.subscribe();
        let death = death.wait_for(Option::is_some).await.ok().and_then(|death| death.clone());
        death.expect("the sender is ours")
    }

    /// Why its state is gone, if it is.
    pub fn loss(&self) -> Option<String> {
        let cause = self.death.borrow().as_ref().map(|death| death.cause.clone());
        cause.or_else(|| self.execution.get().map(ToString::to_string))
    }

    pub fn signal(&self, signal: i32) {
        if self.loss().is_none() {
            sys::send_signal(self.pid, signal);
        }
    }

    pub fn interrupt(&self, snippet: u64) {
        match self.driver.interrupt_signal {
            Some(signal) => self.signal(signal),
            None => drop(nix::unistd::write(&self.interrupts, format!("{snippet}\n").as_bytes())),
        }
    }

    /// Makes it draw other random numbers than its clones, or else ends it.
    pub fn diverge(&self) {
        match self.driver.reseed_signal.filter(|_| self.is_ready.load(Ordering::Relaxed)) {
            Some(signal) => self.signal(signal),
            None => self.kill("the VM was resumed, and its random numbers could not be reseeded"),
        }
    }

    pub fn cwd(&self) -> PathBuf {
        fs::read_link(format!("/proc/{}/cwd", self.pid)).unwrap_or_default()
    }

    pub fn make_fifo(&self, name: &str) -> io::Result<PathBuf> {
        self.directory.make_fifo(name, &self.user)
    }

    /// A writer to its stdin, which reads as ended again once that is dropped.
    pub fn open_stdin(&self) -> io::Result<Sender> {
        OpenOptions::new().open_sender(path_of(&self.stdin))
    }

    /// Throws away input that a snippet has left unread.
    pub fn empty_stdin(&self) {
        // One read empties a pipe, and none is larger.
        let _ = sys::read_up_to(&self.stdin, 1 << 20);
    }
}

impl Directory {
    fn make_fifo(&self, name: &str, user: &User) -> io::Result<PathBuf> {
        let path = self.0.join(name);
        mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        if user::can_switch() {
            chown(&path, Some(user.uid), Some(user.gid))?;
        }
        Ok(path)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Opening this gives a new end of the same pipe.
fn path_of(pipe: &impl AsRawFd) -> PathBuf {
    Path::new("/proc/self/fd").join(pipe.as_raw_fd().to_string())
}
