//! The one view of a command, behind Run and Attach alike: `started`, output, `result`.

use std::{collections::VecDeque, sync::Arc};

use guestd_proto::{
    WholeCharacters,
    v1::{AttachRequest, Gap, Output, Started, Stream, event::Event},
};

use super::{lease::Claim, registry::Found, request::check_name};
use crate::{
    agent::Agent,
    error::{Error, Result},
    output::{Channel, Log, Piece, Reader, STDERR, STDOUT, Window},
};

pub struct Attachment {
    found: Found,
    reader: Reader,
    decoders: Option<[WholeCharacters; 2]>,
    ready: VecDeque<Event>,
    has_read_all: bool,
}

impl Agent {
    pub async fn attach(&self, request: AttachRequest) -> Result<Attachment> {
        check_name("lease_id", &request.lease_id)?;
        let found = self.find(&request.id).await?;
        if request.run_key != 0 && request.run_key != found.stored.key {
            return Err(Error::UnknownOutcome {
                id: request.id,
                cause: "its id now names another run",
            });
        }
        let window = Window {
            from: [request.stdout_offset, request.stderr_offset],
            tail_bytes: request.tail_bytes,
            tail_lines: request.tail_lines,
            follow: request.follow || request.reclaim,
            whole_characters: request.text,
            hold: request.reclaim,
        };
        self.view(found, window, Claim { name: &request.lease_id, is_returning: true })
    }

    /// `claim` counts only if `window` holds the command.
    pub(super) fn view(
        &self,
        found: Found,
        window: Window,
        claim: Claim<'_>,
    ) -> Result<Attachment> {
        let reader = Reader::new(self.log_of(&found), window)?;
        if let (Some(command), Some(hold)) = (&found.live, reader.hold()) {
            command.grant_lease(claim, hold);
        }
        let [stdout_offset, stderr_offset] = reader.cursors();
        let started = Started {
            id: found.stored.record.id.clone(),
            sequence: found.stored.record.sequence,
            checkpoint: Some(self.registry.lock().checkpoint()),
            stdout_offset,
            stderr_offset,
            run_key: found.stored.key,
        };
        let decoders = window.whole_characters.then(Default::default);
        Ok(Attachment {
            found,
            reader,
            decoders,
            ready: [Event::Started(started)].into(),
            has_read_all: false,
        })
    }

    pub(super) fn log_of(&self, Found { stored, live }: &Found) -> Arc<Log> {
        let totals = [stored.record.stdout_bytes, stored.record.stderr_bytes];
        live.as_ref().map_or_else(
            || Log::open(&self.logs, stored.key, totals),
            |command| command.log.clone(),
        )
    }
}

impl Attachment {
    pub async fn next(&mut self) -> Option<Event> {
        while self.ready.is_empty() && !self.has_read_all {
            match self.reader.next().await {
                Some(piece) => self.queue(piece),
                None => self.queue_ending().await,
            }
        }
        self.ready.pop_front()
    }

    fn queue(&mut self, piece: Piece) {
        match (piece, &mut self.decoders) {
            (Piece::Bytes { channel, offset, bytes }, None) => {
                let next_offset = offset + bytes.len() as u64;
                self.queue_output(
                    channel,
                    Output { offset, next_offset, data: bytes, text: String::new() },
                );
            }
            (Piece::Bytes { channel, offset, bytes }, Some(decoders)) => {
                let decoder = &mut decoders[channel];
                let start = offset - decoder.pending();
                let text = lossy(decoder.push(&bytes));
                let next_offset = offset + bytes.len() as u64 - decoder.pending();
                self.queue_output(
                    channel,
                    Output { offset: start, next_offset, text, ..Output::default() },
                );
            }
            (Piece::Gap { channel, offset, length }, decoders) => {
                // A character that the gap cuts off is part of the gap.
                let cut = decoders
                    .as_mut()
                    .map_or(0, |decoders| std::mem::take(&mut decoders[channel]).pending());
                let stream = [Stream::Stdout, Stream::Stderr][channel].into();
                self.ready.push_back(Event::Gap(Gap {
                    stream,
                    offset: offset - cut,
                    length: length + cut,
                }));
            }
        }
    }

    fn queue_output(&mut self, channel: Channel, output: Output) {
        if output.next_offset > output.offset {
            self.ready.push_back([Event::Stdout, Event::Stderr][channel](output));
        }
    }

    async fn queue_ending(&mut self) {
        if self.reader.reads_to_the_end() {
            let record = self.found.finished().await;
            for (channel, mut decoder) in
                [STDOUT, STDERR].into_iter().zip(self.decoders.take().into_iter().flatten())
            {
                let next_offset = self.reader.cursors()[channel];
                let offset = next_offset - decoder.pending();
                self.queue_output(
                    channel,
                    Output {
                        offset,
                        next_offset,
                        text: lossy(decoder.finish()),
                        ..Output::default()
                    },
                );
            }
            self.ready.push_back(Event::Result(record));
        }
        self.has_read_all = true;
    }
}

fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into())
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let Some(hold) = self.reader.hold() else { return };
        match self.found.live.take() {
            Some(command) if !self.has_read_all => command.lease_disconnected(hold),
            Some(command) => drop(command.end_lease(hold)),
            None => self.reader.log().let_go(hold),
        }
    }
}
