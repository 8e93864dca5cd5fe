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
use parking_lot::Mutex;

use super::source::Source;
use crate::{
    process::sys,
    user::{self, Ids, User},
};

/// The agent's ends, which never block.
pub struct Ours {
    pub stdin: Option<OwnedFd>,
    pub stdout: Source,
    pub stderr: Option<Source>,
}

impl Ours {
    pub fn new(
        stdin: Option<OwnedFd>,
        stdout: OwnedFd,
        stderr: Option<OwnedFd>,
    ) -> io::Result<Self> {
        Ok(Self {
            stdin,
            stdout: Source::new(stdout)?,
            stderr: stderr.map(Source::new).transpose()?,
        })
    }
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

/// One set of the usual pipes, made ahead for whoever ran the last command.
#[derive(Default)]
pub struct Pipes {
    last_owner: Mutex<Option<Ids>>,
    spare: Mutex<Option<(Ids, (Ours, Theirs))>>,
}

impl Pipes {
    /// [`connect`], or as good and quicker.
    pub fn connect(&self, request: &RunRequest, owner: &User) -> io::Result<(Ours, Theirs)> {
        if request.terminal.is_none() && !has_stdin(request) && !request.merge_output {
            *self.last_owner.lock() = Some(owner.ids());
            if let Some((_, ends)) = self.spare.lock().take().filter(|(ids, _)| *ids == owner.ids())
            {
                return Ok(ends);
            }
        }
        connect(request, Some(owner))
    }

    pub fn stock_up(&self) {
        let Some(owner) = self.last_owner.lock().take() else { return };
        *self.spare.lock() = Some(owner).zip(make_pipes(false, false, Some(owner)).ok());
    }
}

/// The command's user must be their `owner`, to open `/dev/stdout`.
pub fn connect(request: &RunRequest, owner: Option<&User>) -> io::Result<(Ours, Theirs)> {
    if let Some(size) = request.terminal {
        let open = || open_terminal(size);
        return owner.map_or_else(open, |owner| owner.act_as(open).map_err(io::Error::other)?);
    }
    make_pipes(has_stdin(request), request.merge_output, owner.map(User::ids))
}

fn has_stdin(request: &RunRequest) -> bool {
    request.open_stdin || !request.stdin.is_empty()
}

fn make_pipes(has_stdin: bool, is_merged: bool, owner: Option<Ids>) -> io::Result<(Ours, Theirs)> {
    let hand_over = |pipe: &OwnedFd| match owner.filter(|_| user::can_switch()) {
        Some((uid, gid)) => fchown(pipe, Some(uid), Some(gid)),
        None => Ok(()),
    };
    let (our_stdin, stdin) = if has_stdin {
        let (reader, writer) = io::pipe()?;
        (Some(never_blocking(writer.into())?), reader.into())
    } else {
        (None, File::open("/dev/null")?.into())
    };
    let (our_stdout, stdout) = output_pipe()?;
    let (our_stderr, stderr) = (!is_merged).then(output_pipe).transpose()?.unzip();
    our_stdin.iter().chain([&our_stdout]).chain(&our_stderr).try_for_each(hand_over)?;
    let ours = Ours::new(our_stdin, our_stdout, our_stderr)?;
    Ok((ours, Theirs { stdin, stdout: Some(stdout), stderr }))
}

fn open_terminal(size: TerminalSize) -> io::Result<(Ours, Theirs)> {
    let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
    let master = File::options().read(true).write(true).custom_flags(flags).open("/dev/ptmx")?;
    let master = OwnedFd::from(master);
    resize(&master, size)?;
    let theirs = Theirs { stdin: sys::open_terminal_peer(&master)?, stdout: None, stderr: None };
    expect_utf8(&theirs.stdin)?;
    Ok((Ours::new(Some(master.try_clone()?), master, None)?, theirs))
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
