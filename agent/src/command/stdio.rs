//! The pipes or the terminal between a command and the agent.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::{OpenOptionsExt, fchown},
    },
};

use guestd_proto::v1::{RunRequest, TerminalSize};
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::{
    process::sys,
    user::{self, User},
};

/// The agent's ends, which never block.
pub struct Ours {
    pub stdin: Option<OwnedFd>,
    pub stdout: OwnedFd,
    pub stderr: Option<OwnedFd>,
}

/// The command's ends. Where it has no stdout or stderr of its own, it gets the one before.
pub struct Theirs {
    stdin: OwnedFd,
    stdout: Option<OwnedFd>,
    stderr: Option<OwnedFd>,
}

impl Theirs {
    pub fn stdio(&self) -> [BorrowedFd<'_>; 3] {
        let stdout = self.stdout.as_ref().unwrap_or(&self.stdin);
        [self.stdin.as_fd(), stdout.as_fd(), self.stderr.as_ref().unwrap_or(stdout).as_fd()]
    }
}

/// The command's user must be their `owner`, to open `/dev/stdout`.
pub fn connect(request: &RunRequest, owner: Option<&User>) -> io::Result<(Ours, Theirs)> {
    if let Some(size) = request.terminal {
        let open = || open_terminal(size);
        return owner.map_or_else(open, |owner| owner.act_as(open).map_err(io::Error::other)?);
    }
    let hand_over = |pipe: &OwnedFd| match owner.filter(|_| user::can_switch()) {
        Some(owner) => fchown(pipe, Some(owner.uid), Some(owner.gid)),
        None => Ok(()),
    };
    let (our_stdin, stdin) = if request.open_stdin || !request.stdin.is_empty() {
        let (reader, writer) = io::pipe()?;
        (Some(never_blocking(writer.into())?), reader.into())
    } else {
        (None, File::open("/dev/null")?.into())
    };
    let (our_stdout, stdout) = output_pipe()?;
    let (our_stderr, stderr) = (!request.merge_output).then(output_pipe).transpose()?.unzip();
    let ours = Ours { stdin: our_stdin, stdout: our_stdout, stderr: our_stderr };
    ours.stdin.iter().chain([&ours.stdout]).chain(&ours.stderr).try_for_each(hand_over)?;
    Ok((ours, Theirs { stdin, stdout: Some(stdout), stderr }))
}

fn open_terminal(size: TerminalSize) -> io::Result<(Ours, Theirs)> {
    let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
    let master = File::options().read(true).write(true).custom_flags(flags).open("/dev/ptmx")?;
    let master = OwnedFd::from(master);
    resize(&master, size)?;
    let theirs = Theirs { stdin: sys::open_terminal_peer(&master)?, stdout: None, stderr: None };
    expect_utf8(&theirs.stdin)?;
    Ok((Ours { stdin: Some(master.try_clone()?), stdout: master, stderr: None }, theirs))
}

/// Our end, then the command's.
pub fn output_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    Ok((never_blocking(reader.into())?, writer.into()))
}

pub fn resize(terminal: impl AsFd, size: TerminalSize) -> io::Result<()> {
    let or = |count: u32, default| {
        if count == 0 { default } else { u16::try_from(count).unwrap_or(u16::MAX) }
    };
    sys::set_terminal_size(terminal, or(size.rows, 24), or(size.columns, 80))
}

/// Makes backspace erase a whole character.
fn expect_utf8(terminal: &OwnedFd) -> nix::Result<()> {
    use nix::sys::termios::{InputFlags, SetArg, tcgetattr, tcsetattr};
    let mut modes = tcgetattr(terminal)?;
    modes.input_flags |= InputFlags::IUTF8;
    tcsetattr(terminal, SetArg::TCSANOW, &modes)
}

fn never_blocking(fd: OwnedFd) -> io::Result<OwnedFd> {
    fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(fd)
}
