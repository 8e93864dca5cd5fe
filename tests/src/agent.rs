//! A real agent on a private socket, run as whoever runs the tests.

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use guestd_client::{Channel, Client, proto::exec_client::ExecClient};
use nix::{sys::signal::Signal, unistd::geteuid};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Ran, binary, guestctl, processes, wait_until};

/// Stops the agent and all that it started when dropped.
pub struct Agent {
    builder: AgentBuilder,
    process: Option<Child>,
    directory: TempDir,
}

/// How to start an [`Agent`].
#[derive(Default)]
pub struct AgentBuilder {
    config: String,
    arguments: Vec<String>,
    wrapper: Vec<String>,
}

impl AgentBuilder {
    /// The text of its config file.
    pub fn config(mut self, toml: &str) -> Self {
        self.config = toml.into();
        self
    }

    /// More flags. It runs in its own directory, so relative paths start there.
    pub fn arguments(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(ToString::to_string));
        self
    }

    /// A command that ends by executing its further arguments, which are the agent's.
    pub fn wrapper(mut self, command: &[&str]) -> Self {
        self.wrapper = command.iter().map(ToString::to_string).collect();
        self
    }

    /// Runs it in a mount namespace of its own, after `setup` has run there in its directory.
    pub fn mounts(self, setup: &str) -> Self {
        let as_self = ["--user", "--map-current-user", "--keep-caps"];
        let as_self = if geteuid().is_root() { &[][..] } else { &as_self };
        let script = format!("{setup}\nexec \"$@\"");
        self.wrapper(&[&["unshare", "--mount"], as_self, &["sh", "-ec", &script, "sh"]].concat())
    }

    /// Makes its directory and does not start it yet.
    pub fn prepare(self) -> Agent {
        let directory = tempfile::Builder::new().prefix("guestd-test-").tempdir().unwrap();
        fs::set_permissions(directory.path(), fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(directory.path().join("work")).unwrap();
        fs::write(directory.path().join("config.toml"), &self.config).unwrap();
        Agent { builder: self, process: None, directory }
    }

    /// Returns once it listens.
    pub fn start(self) -> Agent {
        let mut agent = self.prepare();
        agent.restart();
        agent
    }
}

impl Agent {
    /// Starts one with the default settings.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Starts one with this config file.
    pub fn with_config(toml: &str) -> Self {
        Self::builder().config(toml).start()
    }

    /// For other settings.
    pub fn builder() -> AgentBuilder {
        AgentBuilder::default()
    }

    /// The command line that starts it.
    pub fn command(&self) -> Command {
        let guestd = binary("guestd").to_string_lossy().into_owned();
        let mut words = self.builder.wrapper.iter().chain([&guestd]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.directory.path()).stdin(Stdio::null());
        command.args([
            "--config",
            "config.toml",
            "--state-dir",
            "state",
            "--workdir",
            "work",
            "--log-format",
            "json",
        ]);
        command.args(["--listen", &self.address()]).args(&self.builder.arguments);
        if !self.builder.arguments.iter().any(|argument| argument == "--user") {
            command.args(["--user", &geteuid().to_string()]);
        }
        command
    }

    /// Starts it on the same state, after [`stop`](Self::stop) or [`crash`](Self::crash).
    pub fn restart(&mut self) {
        assert!(self.process.is_none());
        let log = File::create(self.path("agent.log")).unwrap();
        let mut process = self.command().stdout(Stdio::null()).stderr(log).spawn().unwrap();
        wait_until("the agent listens", || {
            assert!(process.try_wait().unwrap().is_none(), "the agent has ended:\n{}", self.log());
            !self.logged("listening").is_empty()
        });
        self.process = Some(process);
    }

    /// Sends TERM and waits.
    pub fn stop(&mut self) -> ExitStatus {
        self.end(Signal::SIGTERM)
    }

    /// Sends KILL and waits.
    pub fn crash(&mut self) {
        self.end(Signal::SIGKILL);
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    /// A path in its private directory, which holds `work`, `state` and `config.toml`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Where commands start.
    pub fn workdir(&self) -> PathBuf {
        self.path("work")
    }

    /// Its Unix socket.
    pub fn socket(&self) -> PathBuf {
        self.path("agent.sock")
    }

    /// Its socket as a TARGET.
    pub fn address(&self) -> String {
        format!("unix:{}", self.socket().display())
    }

    /// A new connection through the library.
    pub async fn client(&self) -> Client {
        Client::connect(&self.address()).await.unwrap()
    }

    /// A new connection for plain gRPC calls, which are never repeated.
    pub async fn exec(&self) -> ExecClient<Channel> {
        ExecClient::new(self.client().await.channel()).max_decoding_message_size(usize::MAX)
    }

    /// guestctl with these arguments, `TARGET` among them standing for this agent.
    pub fn guestctl_command(&self, arguments: &[&str]) -> Command {
        let mut command = guestctl();
        command.env("GUESTD_HOME", self.path("home"));
        command.args(arguments.iter().map(|argument| argument.replace("TARGET", &self.address())));
        command
    }

    /// Runs [`guestctl_command`](Self::guestctl_command) to its end.
    pub fn guestctl(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.guestctl_command(arguments))
    }

    /// What it has logged since it was last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("agent.log")).unwrap_or_default()
    }

    /// The lines of its log that have this message.
    pub fn logged(&self, message: &str) -> Vec<Value> {
        let log = self.log();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|line| line["message"] == message).collect()
    }

    /// The cgroup that holds its commands' cgroups, if it could make one.
    pub fn cgroup(&self) -> Option<PathBuf> {
        Some(self.logged("starting").first()?["cgroup"].as_str()?.into())
    }

    fn end(&mut self, signal: Signal) -> ExitStatus {
        processes::signal(self.pid(), signal);
        self.process.take().unwrap().wait().unwrap()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let cgroup = self.cgroup();
        let kill_all = || {
            cgroup.as_ref().is_some_and(|cgroup| fs::write(cgroup.join("cgroup.kill"), "1").is_ok())
        };
        kill_all();
        if self.process.is_some() {
            processes::signal(self.pid(), Signal::SIGCONT);
            self.stop();
        }
        if let (true, Some(cgroup)) = (kill_all(), &cgroup) {
            wait_until("the cgroups are gone", || {
                fs::read_dir(cgroup)
                    .unwrap()
                    .flatten()
                    .for_each(|child| drop(fs::remove_dir(child.path())));
                fs::remove_dir(cgroup).is_ok()
            });
        }
        if let Some(name) = self.logged("starting").first().and_then(|line| line["name"].as_str()) {
            for place in ["/run", "/dev/shm", "/tmp"] {
                let _ = fs::remove_dir_all(Path::new(place).join(name));
            }
        }
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "the end of the agent's log:\n{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(2000))..]
            );
        }
    }
}
