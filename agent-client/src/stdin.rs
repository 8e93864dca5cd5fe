//! Streaming a command's input across any number of connections.

use std::{collections::VecDeque, io, pin::pin};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use guestd_proto::{
    random_id,
    v1::{ResizeRequest, StdinChunk, TerminalSize},
};
use tokio::sync::mpsc;

use crate::{Client, Error, Result, retry::Backoff};

const CHUNK_BYTES: usize = 128 << 10;
/// Chunks that are sent and kept for resending, until the agent has delivered them.
const MOST_IN_FLIGHT: usize = 32;

/// The state of one writer, which outlives its calls.
struct Feed<S> {
    input: S,
    /// Read from `input` and not yet cut into chunks.
    uncut: Bytes,
    in_flight: VecDeque<StdinChunk>,
    next_offset: u64,
    has_ended: bool,
    backoff: Backoff,
}

impl Client {
    /// Sends `input` to a command that has [`open_stdin`](crate::Command::open_stdin) or a terminal,
    /// and then end-of-file. Returns when that is delivered, or when the command takes no more.
    ///
    /// It goes no faster than the command reads, so read the command's output meanwhile. Dropping
    /// the future leaves stdin open for another writer.
    pub async fn write_stdin(
        &self,
        id: &str,
        input: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<()> {
        let opening = StdinChunk { id: id.into(), writer_id: random_id(), ..StdinChunk::default() };
        let mut feed = Feed {
            input: pin!(input),
            uncut: Bytes::new(),
            in_flight: VecDeque::new(),
            next_offset: 0,
            has_ended: false,
            backoff: self.backoff(),
        };
        while let Err(error) = feed.call(self, opening.clone()).await {
            feed.backoff.pause_after(error).await?;
        }
        Ok(())
    }

    /// Changes the size of a command's terminal.
    pub async fn resize(&self, id: &str, rows: u16, columns: u16) -> Result<()> {
        let size = Some(TerminalSize { rows: rows.into(), columns: columns.into() });
        self.repeatable(|| async move {
            self.exec().resize(ResizeRequest { id: id.into(), size }).await
        })
        .await?;
        Ok(())
    }
}

impl<S: Stream<Item = io::Result<Bytes>> + Unpin> Feed<S> {
    async fn call(&mut self, client: &Client, opening: StdinChunk) -> Result<()> {
        let (sender, mut receiver) = mpsc::channel(MOST_IN_FLIGHT);
        let resent = stream::iter([opening]).chain(stream::iter(self.in_flight.clone()));
        let chunks = resent.chain(stream::poll_fn(move |context| receiver.poll_recv(context)));
        let mut acks = client.exec().write_stdin(chunks).await?.into_inner();
        loop {
            let has_room =
                !self.has_ended && self.in_flight.len() < MOST_IN_FLIGHT && sender.capacity() > 0;
            tokio::select! {
                ack = acks.message() => {
                    let ack = ack?.ok_or_else(|| Error::Disconnected("the agent ended the stdin call".into()))?;
                    if ack.closed {
                        return Ok(());
                    }
                    self.backoff.reset();
                    self.in_flight.retain(|chunk| chunk.eof || chunk.offset() + chunk.data.len() as u64 > ack.offset);
                }
                chunk = self.next_chunk(), if has_room => {
                    let chunk = chunk.map_err(Error::Input)?;
                    self.in_flight.push_back(chunk.clone());
                    // If the call has broken, its acks say so.
                    let _ = sender.try_send(chunk);
                }
            }
        }
    }

    async fn next_chunk(&mut self) -> io::Result<StdinChunk> {
        while self.uncut.is_empty() && !self.has_ended {
            match self.input.next().await {
                Some(bytes) => self.uncut = bytes?,
                None => self.has_ended = true,
            }
        }
        let data = self.uncut.split_to(self.uncut.len().min(CHUNK_BYTES));
        let offset = Some(self.next_offset);
        self.next_offset += data.len() as u64;
        Ok(StdinChunk { offset, data, eof: self.has_ended, ..StdinChunk::default() })
    }
}
