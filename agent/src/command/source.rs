//! The reading end of a command's pipe or terminal.

use std::{
    io::{self, ErrorKind},
    os::fd::OwnedFd,
    sync::Arc,
    time::Duration,
};

use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, splice};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::Interest;

use crate::{
    output::CHUNK_BYTES,
    process::sys::{self, Watched},
};

/// A command that has written this much may be about to flood.
const CHATTY_BYTES: usize = 64 << 10;
const FLOOD_PIPE_BYTES: i32 = 1 << 20;
/// Short enough that the fastest writer does not fill that pipe meanwhile.
const FLOOD_PAUSE: Duration = Duration::from_micros(200);
/// Less than this after a pause is no flood.
const FLOOD_BYTES: usize = 8 << 10;

pub struct Source {
    fd: Arc<OwnedFd>,
    pace: Pace,
    /// Since the pace last changed.
    bytes_read: usize,
    has_ended: bool,
}

enum Pace {
    /// Each write wakes us.
    Prompt(Watched),
    /// We look by the clock. A writer that had to wake us each time would run at half its speed.
    Flood { timer: Watched, is_pausing: bool, aside: (io::PipeReader, io::PipeWriter) },
}

impl Source {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        let fd = Arc::new(fd);
        let pace = Pace::Prompt(sys::watch(fd.clone(), Interest::READABLE)?);
        Ok(Self { fd, pace, bytes_read: 0, has_ended: false })
    }

    /// The next bytes, or `None` once every writer has closed its end. Safe to cancel.
    pub async fn read(&mut self) -> Option<Vec<u8>> {
        while !self.has_ended {
            let (timer, is_pausing, aside) = match &mut self.pace {
                Pace::Flood { timer, is_pausing, aside } => (timer, is_pausing, aside),
                Pace::Prompt(fd) => {
                    let read = fd
                        .async_io(Interest::READABLE, |fd| sys::read_up_to(fd, CHUNK_BYTES))
                        .await;
                    let bytes = self.take(read)?;
                    self.bytes_read += bytes.len();
                    if self.bytes_read >= CHATTY_BYTES {
                        self.change_pace(self.flood());
                    }
                    return Some(bytes);
                }
            };
            if *is_pausing {
                let _ = timer.readable().await.map(|mut rung| rung.clear_ready());
            }
            // Moving the pages aside first keeps the writer from waiting while we copy them.
            let moved = splice(
                &self.fd,
                None,
                &aside.1,
                None,
                CHUNK_BYTES,
                SpliceFFlags::SPLICE_F_NONBLOCK,
            );
            let read =
                moved.map_err(Into::into).and_then(|length| sys::read_up_to(&aside.0, length));
            let length = read.as_ref().map_or(0, Vec::len);
            let has_ebbed = *is_pausing && length < FLOOD_BYTES;
            *is_pausing = length < CHUNK_BYTES;
            if *is_pausing {
                let it_value = Timespec::try_from(FLOOD_PAUSE).unwrap_or_default();
                let once = Itimerspec { it_value, it_interval: Timespec::default() };
                let _ = timerfd_settime(timer.get_ref(), TimerfdTimerFlags::empty(), &once);
            }
            if has_ebbed {
                self.change_pace(sys::watch(self.fd.clone(), Interest::READABLE).map(Pace::Prompt));
            }
            if !would_block(&read) {
                return self.take(read);
            }
        }
        None
    }

    /// What can be read without waiting.
    pub fn read_ready(&mut self) -> Option<Vec<u8>> {
        let read = (!self.has_ended).then(|| sys::read_up_to(&self.fd, CHUNK_BYTES));
        self.take(read.filter(|read| !would_block(read))?)
    }

    /// A terminal ends with an error where a pipe ends with nothing.
    fn take(&mut self, read: io::Result<Vec<u8>>) -> Option<Vec<u8>> {
        let bytes = read.unwrap_or_default();
        self.has_ended = bytes.is_empty();
        (!self.has_ended).then_some(bytes)
    }

    /// Fails for a terminal, whose small buffer would be full for most of each pause.
    fn flood(&self) -> io::Result<Pace> {
        fcntl(&self.fd, FcntlArg::F_SETPIPE_SZ(FLOOD_PIPE_BYTES))?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let aside = io::pipe()?;
        fcntl(&aside.0, FcntlArg::F_SETPIPE_SZ(FLOOD_PIPE_BYTES))?;
        Ok(Pace::Flood { timer: sys::watch(timer, Interest::READABLE)?, is_pausing: false, aside })
    }

    /// Either pace is right, so one that cannot be had is no loss.
    fn change_pace(&mut self, pace: io::Result<Pace>) {
        self.bytes_read = 0;
        if let Ok(pace) = pace {
            self.pace = pace;
        }
    }
}

fn would_block(read: &io::Result<Vec<u8>>) -> bool {
    read.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}
