//! Sends a call's frames in one write.
//!
//! hyper flushes the preface, the headers and the body one by one, each from another task. Every
//! write wakes the agent, and over vsock costs an exit from the VM.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

use crate::Socket;

const GATHERED_BYTES: usize = 4 << 10;

pub(crate) struct Gathering {
    socket: BufWriter<Box<dyn Socket>>,
    /// How much was buffered when a flush was last put off.
    put_off_at: usize,
}

impl Gathering {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        Self { socket: BufWriter::with_capacity(GATHERED_BYTES, socket), put_off_at: 0 }
    }
}

impl AsyncRead for Gathering {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for Gathering {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// Lets the other ready tasks run first, for as long as they add to the buffer.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let buffered = self.socket.buffer().len();
        if buffered > self.put_off_at {
            self.put_off_at = buffered;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let flushed = Pin::new(&mut self.socket).poll_flush(context);
        self.put_off_at = self.socket.buffer().len();
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
