//! One command's log: what it keeps of each stream, and how far its callers hold it back.

use std::{
    fs::{self, File},
    sync::{Arc, atomic::Ordering},
};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use prost::Message;
use tokio::sync::Notify;

use super::{
    CHUNK_BYTES, Channel, LogName, Offsets, STDERR, STDOUT, Store, order::Order, recent::Recent,
    store::Part, stream::StreamLog,
};

/// Only damaged files name a larger one. Sums of offsets below it cannot overflow.
const MOST_OFFSET: u64 = 1 << 62;

/// How much of the end of each stream is kept once the budget is spent.
const TAIL_BYTES: u64 = 1 << 20;
/// How far a command may run ahead of a caller.
const LEAD_BYTES: u64 = 2 * CHUNK_BYTES as u64;
/// How much is kept of what a caller was sent, in case its connection breaks with it in flight:
/// its window, and the buffers at both ends.
const REPLAY_BYTES: u64 = guestd_proto::STREAM_WINDOW_BYTES as u64 + 3 * CHUNK_BYTES as u64;
const HEADS: [Part; 2] = [Part::Stdout, Part::Stderr];
/// What a finished log costs in memory beyond its bytes.
const RETAINED_OVERHEAD: usize = 1024;

pub struct Log {
    store: Arc<Store>,
    name: LogName,
    state: Mutex<State>,
    /// There is more to read, or the log has closed.
    pub(super) grew: Notify,
    /// A caller has read on, or has let go.
    eased: Notify,
}

#[derive(Default)]
pub(super) struct State {
    pub streams: [StreamLog; 2],
    pub order: Order,
    pub closed: bool,
    holds: Vec<Hold>,
    next_hold: u64,
    /// The request's cap on each stream.
    cap: Option<u64>,
    /// The end of a capped stream, which cannot be known to be the end until the log closes.
    withheld: [Recent; 2],
    /// Counted among the store's windows.
    has_window: bool,
    /// A source that the disk would not take.
    source: Option<String>,
    claimed: u64,
    claimed_by_end: u64,
}

/// A caller's claim to every byte.
struct Hold {
    id: HoldId,
    cursors: Offsets,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HoldId(u64);

/// The stored form of what the head files lack.
#[derive(Message)]
struct End {
    #[prost(message, repeated, tag = "1")]
    runs: Vec<EndRun>,
    /// [`Order::turns`], flattened.
    #[prost(uint64, repeated, tag = "2")]
    turns: Vec<u64>,
}

#[derive(Message)]
struct EndRun {
    #[prost(bool, tag = "1")]
    stderr: bool,
    #[prost(uint64, tag = "2")]
    offset: u64,
    #[prost(bytes = "bytes", tag = "3")]
    bytes: Bytes,
}

pub struct Closed {
    pub totals: Offsets,
    pub disk_bytes: u64,
    /// Memory holds more than the disk only for a caller that may resume: release it after a lease.
    pub holds_replay: bool,
}

impl Log {
    pub fn create(store: &Arc<Store>, name: LogName, cap: Option<u64>) -> Arc<Self> {
        Self::with(store, name, State { cap, ..State::default() })
    }

    /// The log of a finished command, with as much as is left of it.
    pub fn open(store: &Arc<Store>, name: LogName, totals: Offsets) -> Arc<Self> {
        if let Some(log) = store.retained(name) {
            return log;
        }
        let mut state = State { closed: true, ..State::default() };
        let end = fs::read(store.path(name, Part::End)).unwrap_or_default();
        let end = End::decode(Bytes::from(end)).unwrap_or_default();
        state.order.turns = end.turns.as_chunks().0.to_vec();
        for EndRun { stderr, offset, bytes } in end.runs {
            let recent = &mut state.streams[usize::from(stderr)].recent;
            if (recent.end()..MOST_OFFSET).contains(&offset) {
                recent.push(offset, bytes);
            }
        }
        for (channel, stream) in state.streams.iter_mut().enumerate() {
            stream.head = File::open(store.path(name, HEADS[channel])).ok().map(Arc::new);
            stream.head_len = stream
                .head
                .as_ref()
                .and_then(|file| file.metadata().ok())
                .map_or(0, |file| file.len());
            let end = totals[channel].min(MOST_OFFSET).max(stream.head_len).max(stream.end());
            stream.recent.push(end, Bytes::new());
        }
        Self::with(store, name, state)
    }

    fn with(store: &Arc<Store>, name: LogName, state: State) -> Arc<Self> {
        let (store, state) = (store.clone(), Mutex::new(state));
        Arc::new(Self { store, name, state, grew: Notify::new(), eased: Notify::new() })
    }

    /// Keeps a source that is too long for its record.
    pub fn keep_source(&self, source: &str) {
        let mut state = self.lock();
        if !self.store.replace(self.name, Part::Source, source.as_bytes(), &mut state.claimed) {
            state.source = Some(source.to_owned());
        }
    }

    pub fn source(&self) -> Option<String> {
        let in_memory = self.lock().source.clone();
        in_memory.or_else(|| fs::read_to_string(self.store.path(self.name, Part::Source)).ok())
    }

    /// How much the command has written, kept or not.
    pub fn totals(&self) -> Offsets {
        let state = self.lock();
        [STDOUT, STDERR].map(|channel| state.total(channel))
    }

    pub fn append(&self, channel: Channel, mut bytes: Bytes) {
        let mut state = self.lock();
        let offset = state.total(channel);
        if let Some(cap) = state.cap {
            let ending = (cap / 4).min(self.tail_bytes());
            let room = (cap - ending).saturating_sub(offset).min(bytes.len() as u64);
            let past_cap = bytes.split_off(room as usize);
            if !past_cap.is_empty() {
                self.count_window(&mut state);
                let withheld = &mut state.withheld[channel];
                withheld.push(offset + room, past_cap);
                withheld.forget_before(
                    withheld.end().saturating_sub(ending.min(self.store.window_share())),
                );
            }
        }
        if !bytes.is_empty() {
            self.publish(&mut state, channel, offset, bytes);
            self.grew.notify_waiters();
        }
    }

    /// Waits until every caller is close enough behind for `channel` to grow.
    pub async fn room(&self, channel: Channel) {
        loop {
            let eased = self.eased.notified();
            if self.has_room(channel) {
                return;
            }
            eased.await;
        }
    }

    pub(super) fn has_room(&self, channel: Channel) -> bool {
        let state = self.lock();
        let lead = state.streams[channel].end() - state.slowest(channel);
        lead < LEAD_BYTES.min(self.store.window_share())
    }

    /// Saves the ends of streams that have outgrown their files, in case the agent dies.
    pub fn save_progress(&self) {
        let mut state = self.lock();
        if state.has_window {
            self.save_end(&mut state);
        }
    }

    pub fn close(self: &Arc<Self>) -> Closed {
        let mut state = self.lock();
        for channel in [STDOUT, STDERR] {
            let withheld = std::mem::take(&mut state.withheld[channel]);
            // The empty run carries the total when the cap left no room for an ending.
            let last = (withheld.end() > 0).then(|| (withheld.end(), Bytes::new()));
            for (offset, bytes) in withheld.from(0).chain(last) {
                self.publish(&mut state, channel, offset, bytes);
            }
        }
        let is_whole = state.streams.iter().all(StreamLog::is_whole);
        let is_saved = (is_whole && state.order.turns.is_empty()) || self.save_end(&mut state);
        state.closed = true;
        self.uncount_window(&mut state);

        let is_only_copy = (!is_saved && !is_whole) || state.source.is_some();
        let holds_replay = !is_only_copy && !is_whole && !state.holds.is_empty();
        let streams = state.streams.iter().map(|stream| stream.recent.memory_bytes());
        let memory_bytes = streams.sum::<usize>()
            + state.source.as_ref().map_or(0, String::len)
            + size_of_val(&state.order.turns[..])
            + RETAINED_OVERHEAD;
        let disk_bytes = state.claimed + state.claimed_by_end;
        let totals = state.ends();
        drop(state);

        if is_only_copy || holds_replay {
            self.store.retain(self.name, memory_bytes, self.clone());
        }
        self.store.finish(self.name, disk_bytes);
        self.grew.notify_waiters();
        Closed { totals, disk_bytes, holds_replay }
    }

    /// Holds the command back, and keeps its bytes, for a caller that has read up to `cursors`.
    pub(super) fn hold(&self, state: &mut State, cursors: Offsets) -> HoldId {
        let id = HoldId(state.next_hold);
        state.next_hold += 1;
        state.holds.push(Hold { id, cursors });
        id
    }

    pub(super) fn advance(&self, state: &mut State, id: HoldId, channel: Channel, cursor: u64) {
        if let Some(hold) = state.holds.iter_mut().find(|hold| hold.id == id) {
            hold.cursors[channel] = cursor;
            self.trim(state, channel);
            self.eased.notify_waiters();
        }
    }

    pub fn let_go(&self, id: HoldId) {
        let mut state = self.lock();
        state.holds.retain(|hold| hold.id != id);
        self.trim(&mut state, STDOUT);
        self.trim(&mut state, STDERR);
        self.eased.notify_waiters();
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn tail_bytes(&self) -> u64 {
        TAIL_BYTES.min(self.store.per_command / 8)
    }

    fn publish(&self, state: &mut State, channel: Channel, offset: u64, bytes: Bytes) {
        let ends = state.ends();
        state.order.note(channel, ends);
        if state.streams[channel].head_len == offset {
            self.write_head(state, channel, &bytes);
        }
        state.streams[channel].recent.push(offset, bytes);
        if !state.streams[channel].is_whole() {
            self.count_window(state);
        }
        self.trim(state, channel);
    }

    fn write_head(&self, state: &mut State, channel: Channel, bytes: &[u8]) {
        // Both tails, and as much again for the other stream's beginning, are out of reach.
        let tail = self.tail_bytes();
        let other = state.streams[1 - channel].head_len.max(tail);
        let stream = &mut state.streams[channel];
        let room = (self.store.per_command - 2 * tail).saturating_sub(other + stream.head_len);
        let length = room.min(bytes.len() as u64);
        if length > 0 && self.store.claim_leaving(length, 2 * tail) {
            state.claimed += length;
            if stream.head.is_none() {
                stream.head =
                    self.store.create(self.name, HEADS[channel], &mut state.claimed).map(Arc::new);
            }
            stream.write_head(&bytes[..length as usize]);
        }
    }

    /// Drops from memory what is on disk or too old, but never what a caller has yet to read.
    fn trim(&self, state: &mut State, channel: Channel) {
        let unread = state.slowest(channel);
        let is_held = !state.holds.is_empty();
        let stream = &mut state.streams[channel];
        let keep_from = if stream.is_whole() {
            unread
        } else if state.closed {
            return;
        } else {
            let share = self.store.window_share();
            let replay = if is_held { REPLAY_BYTES.min(share) } else { 0 };
            let tail = stream.end().saturating_sub(self.tail_bytes().min(share));
            tail.min(unread.saturating_sub(replay)).max(stream.head_len.min(unread))
        };
        stream.recent.forget_before(keep_from);
    }

    fn save_end(&self, state: &mut State) -> bool {
        let mut end = End { runs: Vec::new(), turns: state.order.turns.concat() };
        for (channel, stream) in state.streams.iter().enumerate() {
            let from = stream.end().saturating_sub(self.tail_bytes()).max(stream.head_len);
            let runs = stream.recent.from(from).chain(state.withheld[channel].from(0));
            let stderr = channel == STDERR;
            end.runs.extend(runs.map(|(offset, bytes)| EndRun { stderr, offset, bytes }));
        }
        self.store.replace(self.name, Part::End, &end.encode_to_vec(), &mut state.claimed_by_end)
    }

    fn count_window(&self, state: &mut State) {
        if !std::mem::replace(&mut state.has_window, true) {
            self.store.windows.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn uncount_window(&self, state: &mut State) {
        if std::mem::take(&mut state.has_window) {
            self.store.windows.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl State {
    /// How far each stream can be read.
    pub fn ends(&self) -> Offsets {
        [STDOUT, STDERR].map(|channel| self.streams[channel].end())
    }

    fn total(&self, channel: Channel) -> u64 {
        self.streams[channel].end().max(self.withheld[channel].end())
    }

    fn slowest(&self, channel: Channel) -> u64 {
        let cursors = self.holds.iter().map(|hold| hold.cursors[channel]);
        cursors.fold(self.streams[channel].end(), u64::min)
    }
}
