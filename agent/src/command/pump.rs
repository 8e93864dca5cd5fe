//! Moves a command's output from its pipe or terminal into its log.

use std::{
    io::{self, ErrorKind},
    os::fd::OwnedFd,
};

use bytes::Bytes;
use nix::fcntl::{FcntlArg, fcntl};
use tokio::{
    io::{Interest, unix::AsyncFd},
    task::yield_now,
};

use crate::{
    output::{CHUNK_BYTES, Channel, Log},
    process::sys,
};

/// A read this large shows that the command has more to say than a default pipe lets through.
const CHATTY_BYTES: usize = 48 << 10;
const CHATTY_PIPE_BYTES: i32 = 1 << 20;
/// The most that is taken after the first process has exited: what a full pipe holds, and room
/// for filters such as `tee` to finish.
const LAST_BYTES: usize = 4 << 20;

/// The reading end of a pipe or terminal.
pub struct Source {
    fd: AsyncFd<OwnedFd>,
    has_ended: bool,
    is_chatty: bool,
}

impl Source {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        Ok(Self { fd: sys::watch(fd, Interest::READABLE)?, has_ended: false, is_chatty: false })
    }

    /// The next bytes, or `None` once every writer has closed its end.
    pub async fn read(&mut self) -> Option<Vec<u8>> {
        if self.has_ended {
            return None;
        }
        let read =
            self.fd.async_io(Interest::READABLE, |fd| sys::read_up_to(fd, CHUNK_BYTES)).await;
        self.take(read)
    }

    /// What can be read without waiting.
    pub fn read_ready(&mut self) -> Option<Vec<u8>> {
        match (!self.has_ended).then(|| sys::read_up_to(&self.fd, CHUNK_BYTES))? {
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            read => self.take(read),
        }
    }

    /// A terminal ends with an error where a pipe ends with nothing.
    fn take(&mut self, read: io::Result<Vec<u8>>) -> Option<Vec<u8>> {
        let bytes = read.unwrap_or_default();
        self.has_ended = bytes.is_empty();
        if bytes.len() >= CHATTY_BYTES && !self.is_chatty {
            self.is_chatty = true;
            let _ = fcntl(&self.fd, FcntlArg::F_SETPIPE_SZ(CHATTY_PIPE_BYTES));
        }
        (!self.has_ended).then_some(bytes)
    }
}

/// Every method can be cancelled without losing a byte.
pub struct Pump {
    source: Source,
    channel: Channel,
    last_bytes_left: usize,
}

impl Pump {
    pub fn new(fd: OwnedFd, channel: Channel) -> io::Result<Self> {
        Ok(Self { source: Source::new(fd)?, channel, last_bytes_left: LAST_BYTES })
    }

    /// Copies until the end, no faster than the command's callers read.
    pub async fn run(&mut self, log: &Log) {
        loop {
            log.room(self.channel).await;
            let Some(bytes) = self.source.read().await else { return };
            log.append(self.channel, bytes.into());
            // A command that never pauses must not starve the event loop.
            yield_now().await;
        }
    }

    /// Copies a bounded amount without waiting for callers, so that a slow one cannot use up the
    /// grace and lose what was still on its way.
    pub async fn drain(&mut self, log: &Log) {
        while self.last_bytes_left > 0
            && let Some(bytes) = self.source.read().await
        {
            self.append_last(log, bytes.into());
        }
    }

    /// Copies what is in the pipe now.
    pub fn sweep(&mut self, log: &Log) {
        while self.last_bytes_left > 0
            && let Some(bytes) = self.source.read_ready()
        {
            self.append_last(log, bytes.into());
        }
    }

    /// Keeps reading, so that a background process is not killed for writing.
    pub async fn discard(&mut self) {
        while self.source.read().await.is_some() {
            yield_now().await;
        }
    }

    fn append_last(&mut self, log: &Log, bytes: Bytes) {
        self.last_bytes_left = self.last_bytes_left.saturating_sub(bytes.len());
        log.append(self.channel, bytes);
    }
}
