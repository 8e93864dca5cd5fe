//! Local stdin as a stream.

use std::{
    io::{self, ErrorKind},
    os::fd::AsFd,
    thread,
};

use bytes::Bytes;
use futures_util::{Stream, stream};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::mpsc;

const READ_BYTES: usize = 128 << 10;

/// Read by a thread of its own, which cannot hold up the exit as a pool's would.
pub fn stdin() -> impl Stream<Item = io::Result<Bytes>> {
    let (sender, mut receiver) = mpsc::channel(2);
    thread::spawn(move || {
        let mut buffer = vec![0; READ_BYTES];
        loop {
            let read =
                patiently(io::stdin(), PollFlags::POLLIN, |fd| nix::unistd::read(fd, &mut buffer));
            if matches!(read, Ok(0))
                || sender
                    .blocking_send(read.map(|count| Bytes::copy_from_slice(&buffer[..count])))
                    .is_err()
            {
                return;
            }
        }
    });
    stream::poll_fn(move |context| receiver.poll_recv(context))
}

/// Reads or writes as if `fd` blocked, which another program that shares it may have turned off.
pub fn patiently<F: AsFd>(
    fd: F,
    event: PollFlags,
    mut transfer: impl FnMut(&F) -> nix::Result<usize>,
) -> io::Result<usize> {
    loop {
        match transfer(&fd).map_err(io::Error::from) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                let _ = poll(&mut [PollFd::new(fd.as_fd(), event)], PollTimeout::NONE);
            }
            result => return result,
        }
    }
}
