//! A cursor over a log.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    CHUNK_BYTES, Channel, HoldId, Log, Offsets, STDERR, STDOUT,
    stream::{Found, StreamLog},
};
use crate::error::{Error, Result};

/// `tail_lines` looks no further back than this.
const LINE_SEARCH_BYTES: u64 = 16 << 20;

/// Which part of a log to read.
#[derive(Clone, Copy, Default)]
pub struct Window {
    pub from: Offsets,
    pub tail_bytes: Option<u64>,
    pub tail_lines: Option<u64>,
    pub follow: bool,
    /// Never begin, or go on after a gap, in the middle of a UTF-8 character.
    pub whole_characters: bool,
    /// Hold the command back rather than miss a byte, until [`Log::let_go`].
    pub hold: bool,
}

#[derive(Debug, PartialEq)]
pub enum Piece {
    Bytes { channel: Channel, offset: u64, bytes: Bytes },
    Gap { channel: Channel, offset: u64, length: u64 },
}

pub struct Reader {
    log: Arc<Log>,
    cursors: Offsets,
    /// Where to stop, for a reader that does not follow a running command.
    until: Option<Offsets>,
    /// Keeps a finished log looking the same before and after its replay window is released.
    memory_from: Offsets,
    whole_characters: bool,
    hold: Option<HoldId>,
}

impl Reader {
    pub fn new(log: Arc<Log>, window: Window) -> Result<Self> {
        let mut state = log.lock();
        let ends = state.ends();
        let mut memory_from = [0, 0];
        let mut cursors = window.from;
        for (channel, name) in [(STDOUT, "stdout"), (STDERR, "stderr")] {
            let (stream, end) = (&state.streams[channel], ends[channel]);
            if cursors[channel] > end {
                return Err(Error::OutOfRange(format!(
                    "{name}_offset {} is past the end of {name}, which has {end} bytes",
                    cursors[channel]
                )));
            }
            if state.closed && !window.hold {
                memory_from[channel] = end.saturating_sub(log.tail_bytes());
            }
            let by_bytes = window.tail_bytes.map(|bytes| end.saturating_sub(bytes));
            let by_lines =
                window.tail_lines.map(|lines| last_lines(stream, lines, memory_from[channel]));
            if let Some(mut start) =
                by_bytes.max(by_lines).filter(|&start| start > cursors[channel])
            {
                if window.whole_characters {
                    start = next_character(stream, start);
                }
                cursors[channel] = start;
            }
        }
        let until = (!window.follow && !state.closed).then_some(ends);
        let hold = window.hold.then(|| log.hold(&mut state, cursors));
        drop(state);
        Ok(Self {
            log,
            cursors,
            until,
            memory_from,
            whole_characters: window.whole_characters,
            hold,
        })
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn cursors(&self) -> Offsets {
        self.cursors
    }

    pub fn hold(&self) -> Option<HoldId> {
        self.hold
    }

    /// Whether the last piece is the command's last.
    pub fn reads_to_the_end(&self) -> bool {
        self.until.is_none()
    }

    /// The next piece, or `None` at the end.
    pub async fn next(&mut self) -> Option<Piece> {
        let log = self.log.clone();
        loop {
            let grew = log.grew.notified();
            let is_last_look = self.until.is_some() || log.lock().closed;
            match self.next_ready() {
                None if !is_last_look => grew.await,
                piece => return piece,
            }
        }
    }

    pub(super) fn next_ready(&mut self) -> Option<Piece> {
        let mut state = self.log.lock();
        let (channel, end) = state.order.next(self.cursors, self.until.unwrap_or(state.ends()))?;
        let (stream, offset) = (&state.streams[channel], self.cursors[channel]);
        let (piece, next) = match stream.read(offset, end, self.memory_from[channel]) {
            Found::Bytes(bytes) => {
                let next = offset + bytes.len() as u64;
                (Piece::Bytes { channel, offset, bytes }, next)
            }
            Found::GapUntil(next) => {
                let next = if self.whole_characters { next_character(stream, next) } else { next };
                (Piece::Gap { channel, offset, length: next - offset }, next)
            }
        };
        self.cursors[channel] = next;
        if let Some(hold) = self.hold {
            self.log.advance(&mut state, hold, channel, next);
        }
        Some(piece)
    }
}

/// The first offset from `offset` on that is not inside a UTF-8 character.
fn next_character(stream: &StreamLog, offset: u64) -> u64 {
    let continues = |&at: &u64| {
        at < stream.end()
            && matches!(stream.read(at, at + 1, 0), Found::Bytes(byte) if byte[0] & 0xC0 == 0x80)
    };
    offset + (offset..offset + 3).take_while(continues).count() as u64
}

/// Where the last `lines` lines begin. A final newline ends a line; it does not start one.
fn last_lines(stream: &StreamLog, mut lines: u64, memory_from: u64) -> u64 {
    if lines == 0 {
        return stream.end();
    }
    let limit = stream.end().saturating_sub(LINE_SEARCH_BYTES);
    let mut block_end = stream.end().saturating_sub(1);
    while block_end > limit {
        let block_start = block_end.saturating_sub(CHUNK_BYTES as u64).max(limit);
        let mut line_starts = Vec::new();
        let mut offset = block_start;
        while offset < block_end {
            offset = match stream.read(offset, block_end, memory_from) {
                Found::Bytes(bytes) => {
                    let newlines =
                        bytes.iter().zip(offset + 1..).filter(|(byte, _)| **byte == b'\n');
                    line_starts.extend(newlines.map(|(_, start)| start));
                    offset + bytes.len() as u64
                }
                Found::GapUntil(next) => next,
            };
        }
        match (line_starts.len() as u64).checked_sub(lines) {
            Some(index) => return line_starts[index as usize],
            None => lines -= line_starts.len() as u64,
        }
        block_end = block_start;
    }
    limit
}
