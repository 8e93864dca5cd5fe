//! Runs the host's programs, and says how to install one that is missing.

use std::{
    env, io,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Output, Stdio},
};

use nix::sys::{prctl, signal::Signal};

/// A program that the host must have.
#[derive(Clone, Copy, Debug)]
pub struct Tool {
    /// The program's name.
    pub name: &'static str,
    /// The command that installs it.
    pub install: &'static str,
}

/// A host program is missing or has failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum ToolError {
    #[error("{} is not installed; run `{}`", .0.name, .0.install)]
    Missing(Tool),
    #[error("cannot run {name}")]
    Start { name: &'static str, source: io::Error },
    #[error("{name} failed ({status}):\n{said}")]
    Failed { name: &'static str, status: ExitStatus, said: String },
}

/// Converts disks and makes overlays.
pub const QEMU_IMG: Tool = Tool { name: "qemu-img", install: "apt install qemu-utils" };

impl Tool {
    /// Finds the program on PATH, or in the sbin directories that a user's PATH leaves out.
    pub fn path(self) -> Result<PathBuf, ToolError> {
        let path = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&path)
            .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
            .filter(|directory| directory.is_absolute())
            .map(|directory| directory.join(self.name))
            .find(|program| program.is_file())
            .ok_or(ToolError::Missing(self))
    }

    /// A command for the program, with no stdin and untranslated messages.
    pub fn command(self) -> Result<Command, ToolError> {
        let mut command = Command::new(self.path()?);
        command.env("LC_ALL", "C").stdin(Stdio::null());
        Ok(command)
    }

    /// Runs the program as `arrange` sets it up, and returns its output if it succeeds.
    pub fn run(
        self,
        arrange: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Output, ToolError> {
        let output = arrange(&mut self.command()?).output().map_err(self.cannot_start())?;
        if output.status.success() {
            return Ok(output);
        }
        Err(self.failed(output.status, &[output.stdout, output.stderr].concat()))
    }

    pub(crate) fn cannot_start(self) -> impl FnOnce(io::Error) -> ToolError {
        move |source| ToolError::Start { name: self.name, source }
    }

    pub(crate) fn failed(self, status: ExitStatus, output: &[u8]) -> ToolError {
        ToolError::Failed { name: self.name, status, said: last_lines(output) }
    }
}

/// Starts a child that gets `signal` when this thread ends. It has a process group of its own, so a
/// Ctrl-C that is meant for the caller does not reach it.
#[allow(unsafe_code)]
pub(crate) fn spawn_tied(command: &mut Command, signal: Signal) -> io::Result<Child> {
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(move || Ok(prctl::set_pdeathsig(signal)?)) };
    command.process_group(0).spawn()
}

/// The end of a log, safe to print on a terminal.
pub(crate) fn last_lines(log: &[u8]) -> String {
    let text = String::from_utf8_lossy(&log[log.len().saturating_sub(4096)..]);
    let lines: Vec<_> = text.lines().map(|line| line.replace(char::is_control, "")).collect();
    lines[lines.len().saturating_sub(25)..].join("\n")
}
