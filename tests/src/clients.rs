//! Clients that are not guestctl: grpcurl, the proxy that it needs, and the two examples.

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::LazyLock,
};

use nix::sys::signal::Signal;

use crate::{Ran, processes, repository};

/// A running `guestctl proxy`, which is killed when dropped.
pub struct Proxy {
    process: Child,
    /// Where it listens, as a TARGET.
    pub address: String,
}

impl Proxy {
    /// Runs this `guestctl proxy` command until it listens.
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next();
        Self { process, address: line.expect("the proxy starts").unwrap() }
    }

    /// Its address as grpcurl spells it.
    pub fn url(&self) -> String {
        self.address.replacen("unix:", "unix://", 1).replacen("tcp:", "", 1)
    }

    /// Sends TERM and waits.
    pub fn stop(mut self) -> ExitStatus {
        processes::signal(self.process.id(), Signal::SIGTERM);
        self.process.wait().unwrap()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// grpcurl, about to call `guestd.v1.METHOD` at `url` with a JSON request.
pub fn grpcurl(flags: &[&str], request: &str, url: &str, method: &str) -> Command {
    let mut command = Command::new("grpcurl");
    command.args(["-plaintext", "-connect-timeout", "60", "-d", request]).args(flags);
    command.args([url, &format!("guestd.v1.{method}")]).stdin(Stdio::null());
    command
}

/// The Go and the Python orchestrator, freshly built.
pub fn examples() -> &'static [PathBuf; 2] {
    static PROGRAMS: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
        let directory =
            Ran::of(&mut Command::new(repository().join("scripts/build-examples"))).ok();
        ["go-orchestrator", "python-orchestrator"]
            .map(|name| Path::new(directory.trim()).join(name))
    });
    &PROGRAMS
}
