//! A command's input. Each writer's bytes are counted, so that one who resends repeats nothing.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind},
    os::fd::OwnedFd,
    sync::Arc,
};

use bytes::{Buf, Bytes};
use guestd_proto::v1::{ResizeRequest, RunRequest, StdinAck, StdinChunk};
use nix::{
    sys::termios::{LocalFlags, SpecialCharacterIndices, tcgetattr},
    unistd::write,
};
use parking_lot::Mutex;
use tokio::io::Interest;

use super::{Command, request::check_name, stdio};
use crate::{
    agent::Agent,
    error::{Doing, Error, Result},
    process::sys,
};

/// Past this many writers, the one that came first is forgotten.
const MOST_WRITERS: usize = 64;

pub struct Stdin {
    is_open_to_writers: bool,
    is_terminal: bool,
    state: Mutex<State>,
}

struct State {
    /// `None` once closed.
    fd: Option<Arc<sys::Watched>>,
    /// Bytes that go before any writer's: the request's own, or a terminal's end-of-file.
    queued: Bytes,
    writers: VecDeque<Progress>,
    is_mid_line: bool,
}

#[derive(Default)]
struct Progress {
    name: String,
    delivered: u64,
    has_ended: bool,
}

impl Stdin {
    pub fn new(fd: Option<OwnedFd>, request: &RunRequest) -> io::Result<Self> {
        let fd = fd.map(|fd| sys::watch(fd, Interest::WRITABLE)).transpose()?.map(Arc::new);
        // A copy, because a slice would keep the whole request in memory.
        let queued = Bytes::copy_from_slice(&request.stdin);
        let is_terminal = request.terminal.is_some();
        let state = Mutex::new(State { fd, queued, writers: VecDeque::new(), is_mid_line: false });
        Ok(Self { is_open_to_writers: request.open_stdin || is_terminal, is_terminal, state })
    }

    /// Delivers the request's own bytes.
    pub async fn feed_request(&self) {
        self.deliver(None).await;
        if !self.is_open_to_writers {
            self.close();
        }
    }

    pub fn close(&self) {
        let mut state = self.state.lock();
        (state.fd, state.queued) = (None, Bytes::new());
    }

    /// Writes what is queued, then what a writer's `data` at `offset` holds that is new.
    async fn deliver(&self, chunk: Option<(&str, u64, &[u8])>) {
        let Some(fd) = self.state.lock().fd.clone() else { return };
        let write_all = |fd: &Arc<OwnedFd>| -> io::Result<()> {
            let state = &mut *self.state.lock();
            while !state.queued.is_empty() {
                let count = write(fd, &state.queued)?;
                state.is_mid_line = state.queued[..count].last().is_some_and(|&last| last != b'\n');
                state.queued.advance(count);
            }
            let Some((writer, offset, data)) = chunk else { return Ok(()) };
            while let Some(skip) = state.progress(writer).delivered.checked_sub(offset)
                && let Some(new @ [_, ..]) = data.get(skip as usize..)
            {
                let count = write(fd, new)?;
                state.is_mid_line = new[..count].last().is_some_and(|last| !b"\r\n".contains(last));
                state.progress(writer).delivered += count as u64;
            }
            Ok(())
        };
        // Try first: the event loop may not have seen yet that there is room.
        let written = match write_all(fd.get_ref()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                fd.async_io(Interest::WRITABLE, write_all).await
            }
            written => written,
        };
        if written.is_err() {
            self.close();
        }
    }

    async fn end(&self, writer: &str) {
        if std::mem::replace(&mut self.state.lock().progress(writer).has_ended, true) {
            return;
        }
        if !self.is_terminal {
            return self.close();
        }
        {
            let mut state = self.state.lock();
            let Some(modes) = state.fd.as_ref().and_then(|fd| tcgetattr(fd).ok()) else { return };
            // In the middle of a line, the first one only sends that line on.
            let times = 1 + usize::from(
                state.is_mid_line && modes.local_flags.contains(LocalFlags::ICANON),
            );
            state.queued =
                vec![modes.control_chars[SpecialCharacterIndices::VEOF as usize]; times].into();
        }
        self.deliver(None).await;
    }
}

impl State {
    fn progress(&mut self, writer: &str) -> &mut Progress {
        let index =
            self.writers.iter().position(|known| known.name == writer).unwrap_or_else(|| {
                if self.writers.len() == MOST_WRITERS {
                    self.writers.pop_front();
                }
                self.writers.push_back(Progress { name: writer.to_owned(), ..Progress::default() });
                self.writers.len() - 1
            });
        &mut self.writers[index]
    }
}

/// One WriteStdin call.
pub struct StdinWriter {
    /// `None` if the command finished long ago.
    command: Option<Arc<Command>>,
    name: String,
}

impl StdinWriter {
    /// Returns once the command's pipe has taken the whole chunk, or takes no more.
    pub async fn write(&self, chunk: &StdinChunk) -> Result<StdinAck> {
        let Some(command) = &self.command else {
            return Ok(StdinAck { offset: 0, closed: true });
        };
        let stdin = &command.stdin;
        let delivered = stdin.state.lock().progress(&self.name).delivered;
        let offset = chunk.offset.unwrap_or(delivered);
        if offset > delivered && stdin.state.lock().fd.is_some() {
            return Err(Error::OutOfRange(format!(
                "stdin offset {offset} would leave a hole; resend from offset {delivered}"
            )));
        }
        let write = async {
            stdin.deliver(Some((&self.name, offset, &chunk.data))).await;
            if chunk.eof {
                stdin.end(&self.name).await;
            }
        };
        tokio::select! {
            biased;
            () = write => {}
            _ = command.finished() => {}
        }
        let mut state = stdin.state.lock();
        let closed = state.fd.is_none() || chunk.eof;
        Ok(StdinAck { offset: state.progress(&self.name).delivered, closed })
    }
}

impl Agent {
    /// Begins a WriteStdin call with its first message.
    pub async fn open_stdin(&self, first: &StdinChunk) -> Result<StdinWriter> {
        check_name("writer_id", &first.writer_id)?;
        let command = self.find(&first.id).await?.live;
        if command.as_ref().is_some_and(|command| !command.stdin.is_open_to_writers) {
            return Err(Error::Unsupported(format!(
                "command {} takes no input; start it with `open_stdin` (-i) or `terminal` (-t)",
                first.id
            )));
        }
        Ok(StdinWriter { command, name: first.writer_id.clone() })
    }

    pub async fn resize(&self, request: ResizeRequest) -> Result<()> {
        let found = self.find(&request.id).await?;
        if !found.stored.record.terminal {
            return Err(Error::Unsupported(format!(
                "command {} has no terminal; start it with `terminal` (-t)",
                request.id
            )));
        }
        let Some(terminal) = found.live.and_then(|command| command.stdin.state.lock().fd.clone())
        else {
            return Ok(());
        };
        stdio::resize(terminal.get_ref(), request.size.unwrap_or_default())
            .doing("resize the terminal")
    }
}
