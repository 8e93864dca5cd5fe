//! A Unix socket that does not wake its process for nothing.
//!
//! tokio watches a socket for room to write at all times, and Linux reports that whenever the peer
//! reads. Each such wake-up costs the peer an interrupt. This one watches only while it is full.

use std::{
    io::{self, ErrorKind, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use nix::sys::socket::{MsgFlags, sendmsg};
use rustix::{
    fd::{AsFd, AsRawFd},
    net,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{
        UnixStream,
        unix::pipe::{Receiver, Sender},
    },
};

use crate::STREAM_WINDOW_BYTES;

/// A connected Unix socket.
pub struct QuietSocket {
    // tokio's pipe types are the ones that watch a descriptor in one direction.
    reader: Receiver,
    while_full: Option<Sender>,
}

impl QuietSocket {
    /// Takes `socket` over.
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        // With room for a stream's whole window, as far as the system allows.
        let _ = net::sockopt::set_socket_send_buffer_size(&socket, STREAM_WINDOW_BYTES as usize);
        let reader = Receiver::from_owned_fd_unchecked(socket.into_std()?.into())?;
        Ok(Self { reader, while_full: None })
    }
}

impl AsyncRead for QuietSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(context, buffer)
    }
}

impl AsyncWrite for QuietSocket {
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let fd = self.reader.as_raw_fd();
        let send =
            || Ok::<_, io::Error>(sendmsg::<()>(fd, pieces, &[], MsgFlags::MSG_NOSIGNAL, None)?);
        loop {
            let sent = match &self.while_full {
                Some(watch) => {
                    ready!(watch.poll_write_ready(context)).and_then(|()| watch.try_io(send))
                }
                None => send(),
            };
            if !sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                self.while_full = None;
                return Poll::Ready(sent);
            }
            if self.while_full.is_none() {
                let copy = self.reader.as_fd().try_clone_to_owned()?;
                self.while_full = Some(Sender::from_owned_fd_unchecked(copy)?);
            }
        }
    }

    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(net::shutdown(&self.reader, net::Shutdown::Write)?))
    }
}
