//! The newest records, bounded in number and in bytes.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::PathBuf,
    sync::Arc,
};

use guestd_proto::v1::{Record, Status};
use prost::Message;

use super::{
    Stored,
    journal::{Journal, SegmentNumber, UnknownFormat},
};

/// What an entry and its places in the indexes cost beyond its encoded bytes.
const ENTRY_OVERHEAD: u64 = 160;
const PAGE_BYTES: usize = 2 << 20;
/// The finish number of a record that has none yet.
const RUNNING: u64 = 0;

pub struct History {
    ring: Ring,
    journal: Journal,
    /// Why the latest write failed, if it did.
    failure: Option<io::Error>,
}

struct Ring {
    most_records: usize,
    most_bytes: u64,
    by_sequence: BTreeMap<u64, Entry>,
    by_id: HashMap<Arc<str>, u64>,
    /// Sequence numbers by finish number, so that a long command's result is not the first to go.
    finished: BTreeMap<u64, u64>,
    last_finish: u64,
    /// Every record up to this finish number is evicted.
    evicted_through: u64,
    bytes: u64,
    next_sequence: u64,
    newest_evicted: u64,
}

struct Entry {
    id: Arc<str>,
    status: Status,
    /// Counts up in the order of finishing.
    finish: u64,
    encoded: Box<[u8]>,
    /// Where the journal has it, if the disk took it.
    segment: Option<SegmentNumber>,
}

/// Which records to list, newest first.
pub struct Query<'a> {
    pub before_sequence: u64,
    pub status: Option<Status>,
    pub id_prefix: &'a str,
    pub most: usize,
}

impl History {
    pub fn open(
        directory: PathBuf,
        most_records: usize,
        most_bytes: u64,
    ) -> Result<Self, UnknownFormat> {
        let mut ring = Ring {
            most_records,
            most_bytes,
            by_sequence: BTreeMap::new(),
            by_id: HashMap::new(),
            finished: BTreeMap::new(),
            last_finish: RUNNING,
            evicted_through: RUNNING,
            bytes: 0,
            next_sequence: 1,
            newest_evicted: 0,
        };
        let segment_bytes = (most_records as u64 * 64).min(512 << 10);
        let journal = Journal::open(directory, segment_bytes, |segment, payload| {
            ring.replay(segment, payload);
        })?;
        Ok(Self { ring, journal, failure: None })
    }

    pub fn next_sequence(&self) -> u64 {
        self.ring.next_sequence
    }

    /// Whether a record numbered `sequence` or later has been evicted.
    pub fn has_evicted_since(&self, sequence: u64) -> bool {
        self.ring.newest_evicted >= sequence.max(1)
    }

    pub fn write_failure(&self) -> Option<&io::Error> {
        self.failure.as_ref()
    }

    /// Adds a record or replaces the one with its sequence number. Returns those that made way.
    pub fn put(&mut self, stored: &Stored) -> Vec<Stored> {
        let (ring, record) = (&mut self.ring, &stored.record);
        let is_running = record.status() == Status::Inprogress;
        let finish = if is_running { RUNNING } else { ring.last_finish.saturating_add(1) };
        ring.insert(record.sequence, Entry::new(record, finish, stored.encode_to_vec().into()));
        // Only a start evicts, so that a result is there for whoever asks right after it.
        let evicted = if is_running { ring.make_room() } else { Vec::new() };
        let entry = ring.by_sequence.get_mut(&record.sequence).expect("it was just added");
        let written = entry.write(&mut self.journal, ring.evicted_through);
        let was_failing = self.failure.is_some();
        self.failure = written.and_then(|()| self.tidy(was_failing)).err();
        evicted.iter().map(Entry::decode).collect()
    }

    pub fn get(&self, id: &str) -> Option<Stored> {
        self.ring.by_id.get(id).map(|sequence| self.ring.by_sequence[sequence].decode())
    }

    /// One page, and whether more records match.
    pub fn list(&self, query: &Query<'_>) -> (Vec<Stored>, bool) {
        let older = self.ring.by_sequence.range(..query.before_sequence).rev();
        let mut matches = older
            .map(|(_, entry)| entry)
            .filter(|entry| query.status.is_none_or(|status| status == entry.status))
            .filter(|entry| entry.id.starts_with(query.id_prefix));
        let (mut page, mut bytes) = (Vec::new(), 0);
        while page.len() < query.most
            && bytes < PAGE_BYTES
            && let Some(entry) = matches.next()
        {
            bytes += entry.encoded.len();
            page.push(entry.decode());
        }
        (page, matches.next().is_some())
    }

    /// The finished records, in the order of finishing.
    pub fn finished(&self) -> impl Iterator<Item = Stored> {
        self.ring.finished.values().map(|sequence| self.ring.by_sequence[sequence].decode())
    }

    pub fn unfinished(&self) -> Vec<Stored> {
        let entries = self.ring.by_sequence.values();
        entries.filter(|entry| entry.status == Status::Inprogress).map(Entry::decode).collect()
    }

    /// Forgets every finished record, passing each to `forgotten`.
    pub fn clear(&mut self, mut forgotten: impl FnMut(Stored)) -> io::Result<()> {
        while let Some(entry) = self.ring.evict_oldest() {
            forgotten(entry.decode());
        }
        let fresh = self.journal.cut();
        self.failure = self.write_again(|_| true).err();
        self.journal.delete_before(fresh)
    }

    /// Catches up after a spell of failed writes, and deletes segments that are mostly obsolete.
    fn tidy(&mut self, was_failing: bool) -> io::Result<()> {
        if was_failing {
            self.write_again(|segment| segment.is_none())?;
        }
        // Oldest first: deleting a record's finish before its start would bring it back as lost.
        if let Some(oldest) = self.journal.surplus(self.ring.bytes) {
            self.write_again(|segment| segment == Some(oldest))?;
            self.journal.delete_before(oldest + 1)?;
        }
        Ok(())
    }

    fn write_again(&mut self, wanted: impl Fn(Option<SegmentNumber>) -> bool) -> io::Result<()> {
        for entry in self.ring.by_sequence.values_mut().filter(|entry| wanted(entry.segment)) {
            entry.write(&mut self.journal, self.ring.evicted_through)?;
        }
        Ok(())
    }
}

impl Ring {
    /// Adds an entry, in place of any with the same sequence number or id.
    fn insert(&mut self, sequence: u64, entry: Entry) {
        self.remove(sequence);
        if let Some(&other) = self.by_id.get(&entry.id) {
            self.remove(other);
        }
        if entry.finish != RUNNING {
            if let Some(&other) = self.finished.get(&entry.finish) {
                self.remove(other);
            }
            self.finished.insert(entry.finish, sequence);
            self.last_finish = self.last_finish.max(entry.finish);
        }
        self.bytes += entry.bytes();
        self.by_id.insert(entry.id.clone(), sequence);
        self.by_sequence.insert(sequence, entry);
        self.next_sequence = self.next_sequence.max(sequence.saturating_add(1));
    }

    fn replay(&mut self, segment: SegmentNumber, payload: &[u8]) -> Option<()> {
        let (finish, rest) = payload.split_first_chunk()?;
        let (evicted_through, encoded) = rest.split_first_chunk()?;
        let record = Stored::decode(encoded).ok()?.record;
        let entry = Entry::new(&record, u64::from_le_bytes(*finish), encoded.into());
        self.insert(record.sequence, Entry { segment: Some(segment), ..entry });
        let evicted_through = self.evicted_through.max(u64::from_le_bytes(*evicted_through));
        while self.finished.first_key_value().is_some_and(|(&first, _)| first <= evicted_through) {
            self.evict_oldest();
        }
        (self.evicted_through, self.last_finish) =
            (evicted_through, self.last_finish.max(evicted_through));
        Some(())
    }

    /// Evicts until the ring is within its bounds, or holds only running commands.
    fn make_room(&mut self) -> Vec<Entry> {
        let mut evicted = Vec::new();
        while (self.by_sequence.len() > self.most_records || self.bytes > self.most_bytes)
            && let Some(oldest) = self.evict_oldest()
        {
            evicted.push(oldest);
        }
        evicted
    }

    fn evict_oldest(&mut self) -> Option<Entry> {
        let (finish, sequence) = self.finished.pop_first()?;
        self.evicted_through = finish;
        self.newest_evicted = self.newest_evicted.max(sequence);
        self.remove(sequence)
    }

    fn remove(&mut self, sequence: u64) -> Option<Entry> {
        let entry = self.by_sequence.remove(&sequence)?;
        self.by_id.remove(&entry.id);
        self.finished.remove(&entry.finish);
        self.bytes -= entry.bytes();
        Some(entry)
    }
}

impl Entry {
    fn new(record: &Record, finish: u64, encoded: Box<[u8]>) -> Self {
        Self {
            id: record.id.as_str().into(),
            status: record.status(),
            finish,
            encoded,
            segment: None,
        }
    }

    /// The two numbers let a replay rebuild the ring, in whatever order entries were rewritten.
    fn write(&mut self, journal: &mut Journal, evicted_through: u64) -> io::Result<()> {
        let numbers = [self.finish, evicted_through].map(u64::to_le_bytes);
        self.segment = None;
        self.segment = Some(journal.append(&[numbers.as_flattened(), &self.encoded].concat())?);
        Ok(())
    }

    fn decode(&self) -> Stored {
        Stored::decode(&*self.encoded).expect("an entry was encoded or decoded before")
    }

    fn bytes(&self) -> u64 {
        (self.encoded.len() + self.id.len()) as u64 + ENTRY_OVERHEAD
    }
}
