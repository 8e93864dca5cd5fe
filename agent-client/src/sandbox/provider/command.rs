//! The provider that leaves the work to the user's own programs.

use std::{
    fs::File,
    io::{Read, Seek},
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use guestd_worktree::At;

use super::Provider;
use crate::{
    Address,
    sandbox::{Result, Sandbox, SandboxError, Sandboxes, folder::Endpoint, settings::Programs},
    tool::last_lines,
};

const LONGEST_RUN: Duration = Duration::from_secs(600);
const MOST_OUTPUT_BYTES: u64 = 1 << 20;

pub struct UserPrograms(Programs);

impl UserPrograms {
    pub fn new(all: &Sandboxes) -> Result<Self> {
        let is_whole =
            |it: &Programs| [&it.start, &it.stop, &it.destroy].iter().all(|argv| !argv.is_empty());
        all.settings().command.clone().filter(is_whole).map(Self).ok_or_else(|| {
            SandboxError::Config(format!(
                "the command provider needs `start`, `stop` and `destroy` under [command] in {}, \
                 each a list of a program and its arguments",
                all.settings().file.display()
            ))
        })
    }
}

impl Provider for UserPrograms {
    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn start(&mut self, sandbox: &Sandbox) -> Result<Endpoint> {
        let said = run("start", &self.0.start, sandbox)?;
        let mut lines = said.lines().map(str::trim).filter(|line| !line.is_empty());
        let address: Address = lines.next().unwrap_or_default().parse().map_err(|error| {
            SandboxError::Provider(format!(
                "the start program must print the agent's address: {error}"
            ))
        })?;
        Ok(Endpoint { address: address.to_string(), token: lines.next().map(Into::into) })
    }

    fn is_running(&mut self) -> bool {
        true
    }

    fn stop(&mut self, sandbox: &Sandbox) -> Result<()> {
        run("stop", &self.0.stop, sandbox).map(drop)
    }

    fn destroy(&mut self, sandbox: &Sandbox) -> Result<()> {
        run("destroy", &self.0.destroy, sandbox).map(drop)
    }
}

/// Gives the program's stdout.
fn run(role: &str, argv: &[String], sandbox: &Sandbox) -> Result<String> {
    let (record, directory) = (&sandbox.record, sandbox.folder.file("provider"));
    crate::sync::make_private(&directory)?;
    let hardware = &record.hardware;
    let has_network = hardware.has_network && sandbox.all.settings().network.enabled;
    let mut command = Command::new(&argv[0]);
    // Never in the work tree, where a relative path would name a file of the guest's making.
    command.args(&argv[1..]).current_dir(&directory).env("GUESTD_SANDBOX_DIR", &directory).envs([
        ("GUESTD_SANDBOX_ID", record.id.clone()),
        ("GUESTD_SANDBOX_NAME", record.name.clone()),
        ("GUESTD_SANDBOX_IMAGE", hardware.image.clone()),
        ("GUESTD_SANDBOX_CPUS", hardware.cpus.to_string()),
        ("GUESTD_SANDBOX_MEMORY_MIB", (hardware.memory_bytes >> 20).to_string()),
        ("GUESTD_SANDBOX_DISK_MIB", (hardware.disk_bytes >> 20).to_string()),
        ("GUESTD_SANDBOX_NETWORK", if has_network { "public" } else { "none" }.into()),
    ]);
    // Files, since a VM that the program leaves running would hold a pipe open.
    let (stdout, stderr) =
        (tempfile::tempfile().at(&directory)?, tempfile::tempfile().at(&directory)?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone().at(&directory)?);
    command.stderr(stderr.try_clone().at(&directory)?);

    let failed =
        |why: String| SandboxError::Provider(format!("the {role} program {:?} {why}", argv[0]));
    let mut child = command.spawn().map_err(|error| failed(format!("cannot be run: {error}")))?;
    let started = Instant::now();
    let status = loop {
        match child.try_wait().at(&argv[0])? {
            Some(status) => break status,
            None if started.elapsed() > LONGEST_RUN => drop(child.kill()),
            None => sleep(Duration::from_millis(5)),
        }
    };
    if !status.success() {
        let said = last_lines(read(stderr).as_bytes());
        return Err(failed(format!("failed ({status}) after {:.0?}:\n{said}", started.elapsed())));
    }
    Ok(read(stdout))
}

fn read(mut file: File) -> String {
    let mut bytes = Vec::new();
    let _ = file.rewind().and_then(|()| file.take(MOST_OUTPUT_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into()
}
