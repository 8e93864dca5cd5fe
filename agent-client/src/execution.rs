//! Reading a command's output across any number of connections.

use bytes::Bytes;
use futures_util::FutureExt;
use guestd_proto::v1::{
    self, AttachRequest, Gap, Outcome, Record, Started, Stream, event::Event as Wire,
};
use tonic::Code;

use crate::{Client, Error, Result, event_stream::EventStream, retry::Backoff};

const MOST_COLLECTED_BYTES: usize = 256 << 20;

/// One step in a command's output.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// Bytes that the command wrote.
    Output {
        /// Where it wrote them.
        stream: Stream,
        /// Their position in that stream.
        offset: u64,
        /// The bytes, which may end inside a character.
        data: Bytes,
    },
    /// Bytes that the agent no longer has, or that a cap left out.
    Gap(Gap),
    /// The result, which follows the last byte.
    Finished(Box<Record>),
}

/// A finished command and all that it wrote.
#[derive(Clone, Debug)]
pub struct Output {
    /// Its stdout.
    pub stdout: Vec<u8>,
    /// Its stderr.
    pub stderr: Vec<u8>,
    /// What a cap on output left out. Any other gap is [`Error::OutputLost`].
    pub gaps: Vec<Gap>,
    /// How it ended.
    pub record: Record,
}

/// Which part of a command's output to read. The default is all that it has written so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attach {
    /// Stay until the command ends.
    pub follow: bool,
    /// Where to begin in stdout.
    pub stdout_offset: u64,
    /// Where to begin in stderr.
    pub stderr_offset: u64,
    /// Begin no earlier than this many bytes before the end of each stream.
    pub tail_bytes: Option<u64>,
    /// Begin no earlier than this many lines before the end of each stream.
    pub tail_lines: Option<u64>,
}

/// A view of one command. Dropping it leaves the command running.
pub struct Execution {
    client: Client,
    /// The request that would carry on from here.
    resume: AttachRequest,
    stream: Option<EventStream>,
    backoff: Backoff,
    is_over: bool,
}

/// A stream whose first event has arrived.
pub(crate) struct Events(Started, EventStream);

impl Events {
    pub async fn begin(
        client: &Client,
        path: &'static str,
        request: impl prost::Message,
    ) -> Result<Self> {
        let mut stream = EventStream::open(client.channel(), path, request).await?;
        match stream.message().await?.and_then(|first| first.event) {
            Some(Wire::Started(started)) => Ok(Self(started, stream)),
            _ => Err(Error::Protocol("a stream did not begin with `started`".into())),
        }
    }
}

impl Client {
    /// Reads the output of any command, running or finished. This reader never slows the command,
    /// so it sees a gap if it falls behind by more than the log keeps.
    pub async fn attach(&self, id: &str, from: Attach) -> Result<Execution> {
        let Attach { follow, stdout_offset, stderr_offset, tail_bytes, tail_lines } = from;
        let resume = AttachRequest { id: id.into(), follow, ..AttachRequest::default() };
        let request = AttachRequest {
            stdout_offset,
            stderr_offset,
            tail_bytes,
            tail_lines,
            ..resume.clone()
        };
        let events = self.backoff().retry(|| self.attach_once(request.clone())).await?;
        Ok(Execution::new(self.clone(), events, resume))
    }

    async fn attach_once(&self, request: AttachRequest) -> Result<Events> {
        Events::begin(self, "/guestd.v1.Exec/Attach", request).await
    }
}

impl Execution {
    pub(crate) fn of_run(client: Client, events: Events, lease_id: String) -> Self {
        let id = events.0.id.clone();
        Self::new(
            client,
            events,
            AttachRequest { id, follow: true, reclaim: true, lease_id, ..AttachRequest::default() },
        )
    }

    fn new(client: Client, Events(started, stream): Events, resume: AttachRequest) -> Self {
        let Started { stdout_offset, stderr_offset, run_key, checkpoint, .. } = started;
        client.note_checkpoint(checkpoint);
        let resume = AttachRequest { stdout_offset, stderr_offset, run_key, ..resume };
        Self { backoff: client.backoff(), client, resume, stream: Some(stream), is_over: false }
    }

    /// The command's id.
    pub fn id(&self) -> &str {
        &self.resume.id
    }

    /// The next event, or `None` after the last. A view that follows its command ends with
    /// [`Event::Finished`] or an error, never without. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Event>> {
        while !self.is_over {
            match self.next_on_this_connection().await {
                Ok(None) => {}
                Ok(event) => return Ok(event),
                Err(error) => {
                    self.stream = None;
                    self.backoff.pause_after(error).await?;
                }
            }
        }
        Ok(None)
    }

    /// Reads to the end, keeping up to 256 MiB. The view must follow its command.
    pub async fn collect(mut self) -> Result<Output> {
        let (mut stdout, mut stderr, mut gaps) = (Vec::new(), Vec::new(), Vec::<Gap>::new());
        while let Some(event) = self.next().await? {
            match event {
                _ if stdout.len() + stderr.len() + size_of_val(&gaps[..])
                    > MOST_COLLECTED_BYTES =>
                {
                    return Err(Error::TooMuchOutput(self.resume.id));
                }
                Event::Output { stream: Stream::Stderr, data, .. } => {
                    stderr.extend_from_slice(&data)
                }
                Event::Output { data, .. } => stdout.extend_from_slice(&data),
                Event::Gap(gap) => gaps.push(gap),
                Event::Finished(record)
                    if record.max_output_bytes.is_none() && !gaps.is_empty() =>
                {
                    return Err(Error::OutputLost(gaps[0]));
                }
                Event::Finished(record) => {
                    return Ok(Output { stdout, stderr, gaps, record: *record });
                }
            }
        }
        Err(Error::Invalid(format!("command {} is still running; attach with `follow`", self.id())))
    }

    async fn next_on_this_connection(&mut self) -> Result<Option<Event>> {
        let Some(stream) = &mut self.stream else {
            return self.reattach().await;
        };
        let Some(message) = stream.message().await? else {
            self.is_over = !self.resume.follow;
            return if self.is_over {
                Ok(None)
            } else {
                Err(Error::Protocol("a stream ended without a result".into()))
            };
        };
        let mut output = |stream, v1::Output { offset, data, .. }| {
            self.advance(stream, offset, data.len() as u64)
                .map(|()| Some(Event::Output { stream, offset, data }))
        };
        match message.event {
            Some(Wire::Stdout(piece)) => output(Stream::Stdout, piece),
            Some(Wire::Stderr(piece)) => output(Stream::Stderr, piece),
            Some(Wire::Gap(gap)) => {
                self.advance(gap.stream(), gap.offset, gap.length).map(|()| Some(Event::Gap(gap)))
            }
            Some(Wire::Result(record)) => {
                if [record.stdout_bytes, record.stderr_bytes]
                    != [self.resume.stdout_offset, self.resume.stderr_offset]
                {
                    return Err(Error::Protocol("the result came before the last byte".into()));
                }
                Ok(self.finish(record))
            }
            // Left for a newer agent to add to.
            Some(Wire::Started(_)) | None => Ok(None),
        }
    }

    async fn reattach(&mut self) -> Result<Option<Event>> {
        let gone = |cause| {
            Error::UnknownOutcome(format!(
                "cannot read the rest of command {:?}: {cause}",
                self.id()
            ))
        };
        match self.client.attach_once(self.resume.clone()).await {
            Ok(Events(_, stream)) => {
                self.stream = Some(stream);
                self.backoff.reset();
                Ok(None)
            }
            Err(Error::NotFound(_)) => {
                Err(gone("its record has left the history, or the VM was rolled back"))
            }
            // We have read more than the agent knows of.
            Err(Error::Refused { code: Code::OutOfRange, .. }) => {
                match self.client.get(self.id()).await? {
                    record if record.outcome() == Outcome::Lost => Ok(self.finish(record)),
                    _ => Err(gone("the VM was rolled back")),
                }
            }
            Err(error) => Err(error),
        }
    }

    fn advance(&mut self, stream: Stream, offset: u64, length: u64) -> Result<()> {
        let cursor = match stream {
            Stream::Stderr => &mut self.resume.stderr_offset,
            _ => &mut self.resume.stdout_offset,
        };
        if offset != *cursor {
            return Err(Error::Protocol(format!("output came at offset {offset}, not {cursor}")));
        }
        *cursor = offset.saturating_add(length);
        Ok(())
    }

    fn finish(&mut self, record: Record) -> Option<Event> {
        self.is_over = true;
        // Dropping a stream before its trailers resets it, and many resets look like an attack.
        // As a rule they came with the result.
        if let Some(mut stream) = self.stream.take()
            && stream.message().now_or_never().is_none()
        {
            tokio::spawn(async move { stream.message().await.ok() });
        }
        Some(Event::Finished(Box::new(record)))
    }
}
