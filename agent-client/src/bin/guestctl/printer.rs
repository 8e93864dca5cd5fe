//! Writes a command's events to the local stdout and stderr.
//!
//! A thread does the writing, so that a paused pager stalls neither keepalive nor signals.

use std::{io, os::fd::AsFd, thread};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::{Buf, Bytes};
use guestd_client::{Gap, Stream, present::stream_name};
use guestd_proto::WholeCharacters;
use nix::{
    fcntl::{FcntlArg, fcntl},
    poll::PollFlags,
};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::{global::note_line, input::patiently};

const QUEUED_WRITES: usize = 8;
const USUAL_PIPE_BYTES: usize = 64 << 10;

pub struct Printer {
    /// In JSON mode: each stream's unfinished character, and the offset past it.
    json: Option<[(WholeCharacters, u64); 2]>,
    /// Started by the first write, which many commands never make.
    writer: Option<Writer>,
}

struct Writer {
    queue: mpsc::Sender<(Stream, Bytes)>,
    result: oneshot::Receiver<io::Result<()>>,
}

impl Printer {
    pub fn new(is_json: bool) -> Self {
        Self { json: is_json.then(Default::default), writer: None }
    }

    pub async fn started(&mut self, id: &str) -> io::Result<()> {
        if self.json.is_none() {
            return Ok(());
        }
        self.json_line(json!({"event": "started", "id": id})).await
    }

    pub async fn output(&mut self, stream: Stream, offset: u64, data: Bytes) -> io::Result<()> {
        let Some((characters, end)) = self.json_state(stream) else {
            return self.write(stream, data).await;
        };
        let start = offset - characters.pending();
        *end = offset + data.len() as u64;
        let whole = characters.push(&data);
        self.json_output(stream, start, whole).await
    }

    pub async fn gap(&mut self, gap: Gap) -> io::Result<()> {
        let (name, Gap { offset, length, .. }) = (stream_name(gap.stream()), gap);
        if self.json.is_none() {
            let note = note_line(&format!(
                "gap in {name}: {length} bytes from offset {offset} were not kept"
            ));
            return self.write(Stream::Stderr, note.into()).await;
        }
        self.release_partial(gap.stream()).await?;
        self.json_line(json!({"event": "gap", "stream": name, "offset": offset, "length": length}))
            .await
    }

    /// Returns once everything is written.
    pub async fn finish(&mut self) -> io::Result<()> {
        self.release_partial(Stream::Stdout).await?;
        self.release_partial(Stream::Stderr).await?;
        self.stop_writer().await
    }

    fn json_state(&mut self, stream: Stream) -> Option<&mut (WholeCharacters, u64)> {
        self.json.as_mut().map(|streams| &mut streams[usize::from(stream == Stream::Stderr)])
    }

    async fn release_partial(&mut self, stream: Stream) -> io::Result<()> {
        let Some((characters, end)) = self.json_state(stream) else { return Ok(()) };
        let (start, partial) = (*end - characters.pending(), characters.finish());
        self.json_output(stream, start, partial).await
    }

    async fn json_output(&mut self, stream: Stream, offset: u64, bytes: Vec<u8>) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let mut event = json!({"event": stream_name(stream), "offset": offset, "text": String::from_utf8_lossy(&bytes)});
        if str::from_utf8(&bytes).is_err() {
            event["base64"] = BASE64_STANDARD.encode(bytes).into();
        }
        self.json_line(event).await
    }

    async fn json_line(&mut self, event: Value) -> io::Result<()> {
        let mut line = serde_json::to_vec(&event)?;
        line.push(b'\n');
        self.write(Stream::Stdout, line.into()).await
    }

    async fn write(&mut self, stream: Stream, bytes: Bytes) -> io::Result<()> {
        match self.writer.get_or_insert_with(Writer::start).queue.send((stream, bytes)).await {
            Ok(()) => Ok(()),
            Err(_) => self.stop_writer().await,
        }
    }

    /// Resolves only if a write has failed.
    pub async fn failure(&mut self) -> io::Result<()> {
        match &self.writer {
            Some(writer) => writer.queue.closed().await,
            None => std::future::pending().await,
        }
        self.stop_writer().await
    }

    async fn stop_writer(&mut self) -> io::Result<()> {
        let Some(Writer { queue, result }) = self.writer.take() else { return Ok(()) };
        drop(queue);
        result.await.map_err(io::Error::other)?
    }
}

impl Writer {
    fn start() -> Self {
        let (queue, mut queued) = mpsc::channel::<(Stream, Bytes)>(QUEUED_WRITES);
        let (report, result) = oneshot::channel();
        thread::spawn(move || {
            let mut write_all = || {
                let (stdout, stderr) = (io::stdout(), io::stderr());
                let mut is_widened = false;
                while let Some((stream, mut bytes)) = queued.blocking_recv() {
                    if bytes.len() > USUAL_PIPE_BYTES && !std::mem::replace(&mut is_widened, true) {
                        // If stdout is a pipe, it then takes a chunk without waiting for its reader.
                        let _ = fcntl(&stdout, FcntlArg::F_SETPIPE_SZ(1 << 20));
                    }
                    let fd = if stream == Stream::Stderr { stderr.as_fd() } else { stdout.as_fd() };
                    while !bytes.is_empty() {
                        bytes.advance(patiently(fd, PollFlags::POLLOUT, |fd| {
                            nix::unistd::write(fd, &bytes)
                        })?);
                    }
                }
                Ok(())
            };
            // Reported before the queue closes, so that whoever sees it closed finds the reason.
            let _ = report.send(write_all());
        });
        Self { queue, result }
    }
}
