//! What the sections share: an agent as shipped, and the bare ways to do its work.

use std::{
    io::Read,
    process::{Command, Stdio},
};

use guestd_client::{Client, Event, Status};
use guestd_tests::Agent;
use nix::unistd::geteuid;
use tokio::runtime::Runtime;

pub struct Bench {
    pub client: Client,
    pub runtime: Runtime,
    pub agent: Agent,
}

impl Bench {
    /// With default settings. As root it drops privileges and uses cgroups, as in a guest.
    pub fn start() -> Self {
        let user = if geteuid().is_root() { &["--user", "nobody"][..] } else { &[] };
        let agent = Agent::builder().arguments(user).start();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { client: runtime.block_on(agent.client()), runtime, agent }
    }

    /// Runs a command that must succeed through the library, and counts its output.
    pub fn run(&self, command: guestd_client::Command) -> u64 {
        self.runtime.block_on(run(&self.client, command))
    }

    pub fn guestctl(&self, arguments: &[&str]) -> Command {
        self.agent.guestctl_command(arguments)
    }
}

pub async fn run(client: &Client, command: guestd_client::Command) -> u64 {
    let mut execution = client.run(command).await.unwrap();
    let mut bytes = 0;
    while let Some(event) = execution.next().await.unwrap() {
        match event {
            Event::Output { data, .. } => bytes += data.len() as u64,
            Event::Gap(gap) => panic!("{gap:?}"),
            Event::Finished(record) => {
                assert_eq!(record.status(), Status::Successful, "{record:?}")
            }
        }
    }
    bytes
}

/// `posix_spawn` of an absolute path, with the locale that the agent sets.
pub fn bare(argv: &[&str]) -> Command {
    let mut command = Command::new(format!("/usr/bin/{}", argv[0]));
    command.args(&argv[1..]).env_clear().envs([
        ("LANG", "C.UTF-8"),
        ("PATH", "/usr/bin"),
        ("SHELL", "/bin/sh"),
        ("HOME", "/"),
    ]);
    command
}

pub fn succeed(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

/// Reads a program's stdout through a pipe, and counts it.
pub fn drain(command: &mut Command) -> u64 {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let (mut stdout, mut buffer, mut bytes) = (child.stdout.take().unwrap(), vec![0; 256 << 10], 0);
    while let count @ 1.. = stdout.read(&mut buffer).unwrap() {
        bytes += count as u64;
    }
    assert!(child.wait().unwrap().success(), "{command:?}");
    bytes
}
