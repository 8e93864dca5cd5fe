//! The newest records, bounded in number and in bytes.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    io,
    path::PathBuf,
    sync::Arc,
};

use guestd_proto::v1::Status;
use prost::Message;

use super::{
    Stored,
    journal::{Journal, SegmentNumber, UnknownFormat},
};

/// What an entry and its places in the indexes cost beyond its encoded bytes.
const ENTRY_OVERHEAD: u64 = 160;
const PAGE_BYTES: usize = 2 << 20;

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
    /// In the order of finishing, so that a long command's result is not the first to go.
    finished: VecDeque<u64>,
    bytes: u64,
    next_sequence: u64,
    newest_evicted: u64,
}

struct Entry {
    id: Arc<str>,
    status: Status,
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
            finished: VecDeque::new(),
            bytes: 0,
            next_sequence: 1,
            newest_evicted: 0,
        };
        let segment_bytes = (most_records as u64 * 64).min(512 << 10);
        let journal = Journal::open(directory, segment_bytes, |segment, payload| {
            if let Ok(stored) = Stored::decode(payload) {
                ring.put(&stored, payload.into(), Some(segment));
            }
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
        let encoded = stored.encode_to_vec().into_boxed_slice();
        let written = self.journal.append(&encoded);
        let evicted = self.ring.put(stored, encoded, written.as_ref().ok().copied());
        let was_failing = self.failure.is_some();
        self.failure = written.and_then(|_| self.tidy(was_failing)).err();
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
        self.ring.finished.iter().map(|sequence| self.ring.by_sequence[sequence].decode())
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
            entry.segment = None;
            entry.segment = Some(self.journal.append(&entry.encoded)?);
        }
        Ok(())
    }
}

impl Ring {
    fn put(
        &mut self,
        stored: &Stored,
        encoded: Box<[u8]>,
        segment: Option<SegmentNumber>,
    ) -> Vec<Entry> {
        let (sequence, status) = (stored.record.sequence, stored.record.status());
        let mut evicted = Vec::new();
        // Only a replay meets an id's earlier use: the journal does not note evictions.
        if let Some(&other) = self.by_id.get(&*stored.record.id).filter(|&&other| other != sequence)
        {
            self.finished.retain(|&finished| finished != other);
            evicted.extend(self.remove(other));
        }
        let before = self.remove(sequence).map(|entry| entry.status);
        let entry = Entry { id: stored.record.id.as_str().into(), status, encoded, segment };
        self.bytes += entry.bytes();
        while before.is_none()
            && (self.by_sequence.len() >= self.most_records || self.bytes > self.most_bytes)
            && let Some(oldest) = self.evict_oldest()
        {
            evicted.push(oldest);
        }
        if status != Status::Inprogress && before.is_none_or(|before| before == Status::Inprogress)
        {
            self.finished.push_back(sequence);
        }
        self.by_id.insert(entry.id.clone(), sequence);
        self.by_sequence.insert(sequence, entry);
        self.next_sequence = self.next_sequence.max(sequence.saturating_add(1));
        evicted
    }

    fn evict_oldest(&mut self) -> Option<Entry> {
        let sequence = self.finished.pop_front()?;
        self.newest_evicted = self.newest_evicted.max(sequence);
        self.remove(sequence)
    }

    fn remove(&mut self, sequence: u64) -> Option<Entry> {
        let entry = self.by_sequence.remove(&sequence)?;
        self.by_id.remove(&entry.id);
        self.bytes -= entry.bytes();
        Some(entry)
    }
}

impl Entry {
    fn decode(&self) -> Stored {
        Stored::decode(&*self.encoded).expect("an entry was encoded or decoded before")
    }

    fn bytes(&self) -> u64 {
        (self.encoded.len() + self.id.len()) as u64 + ENTRY_OVERHEAD
    }
}
