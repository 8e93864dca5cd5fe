//! The text of synced files as both sides last agreed on it, which a merge starts from.
//!
//! A file that git holds is noted by its object id; any other is copied. A missing original costs
//! only a merge: the file is then a conflict.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use bytes::Bytes;
use guestd_worktree::{Kind, stored};

use super::{
    Result,
    git::Repository,
    store::{Store, entries},
};

/// The longest file that is merged.
pub(super) const MAX_MERGE_BYTES: u64 = 8 << 20;

const SEGMENT_BYTES: usize = 8 << 20;
const TEXT: u8 = 0;
const OBJECT_ID: u8 = 1;

type Hash = [u8; 32];

/// Adds to the store, in files of many originals each. A record is a hash, a tag and the rest.
pub(super) struct Originals<'a> {
    store: &'a Store,
    records: Vec<Bytes>,
    bytes: usize,
    added: bool,
}

/// As git decides it.
pub(super) fn is_text(content: &[u8]) -> bool {
    !content[..content.len().min(8000)].contains(&0)
}

fn segments(store: &Store) -> Vec<(PathBuf, u64)> {
    let all = entries(&store.file("originals")).into_iter();
    // Small files cost a block each, and time to list.
    all.map(|(file, metadata)| (file, metadata.len().max(64 << 10))).collect()
}

fn read(segments: &[(PathBuf, u64)]) -> impl Iterator<Item = (Hash, Bytes)> {
    let records = segments
        .iter()
        .flat_map(|segment| stored::read(&segment.0).ok().flatten().unwrap_or_default());
    records
        .filter(|record| record.len() > 32)
        .filter_map(|record| Some((*record.first_chunk()?, record.slice(32..))))
}

impl<'a> Originals<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, records: Vec::new(), bytes: 0, added: false }
    }

    pub fn add_text(&mut self, hash: &Hash, content: &[u8]) -> Result<()> {
        if is_text(content) { self.add([hash, &[TEXT][..], content].concat()) } else { Ok(()) }
    }

    pub fn add_object(&mut self, hash: &Hash, object_id: &[u8]) -> Result<()> {
        self.add([hash, &[OBJECT_ID][..], object_id].concat())
    }

    fn add(&mut self, record: Vec<u8>) -> Result<()> {
        (self.bytes, self.added) = (self.bytes + record.len(), true);
        self.records.push(record.into());
        if self.bytes >= SEGMENT_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.bytes = 0;
        if !self.records.is_empty() {
            stored::write(
                &self.store.file("originals").join(guestd_proto::random_id()),
                self.records.drain(..),
                false,
            )?;
        }
        Ok(())
    }

    /// Writes the rest. Whenever the store has doubled, drops what no stored base refers to.
    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        if !self.added {
            return Ok(());
        }
        let (old, mark) = (segments(self.store), self.store.file("originals-size"));
        let size =
            |segments: &[(PathBuf, u64)]| segments.iter().map(|segment| segment.1).sum::<u64>();
        let last = stored::read_array(&mark)?
            .and_then(|[size]| Some(u64::from_le_bytes(*size.first_chunk()?)));
        match last {
            Some(last) if size(&old) <= 2 * last + (16 << 20) => return Ok(()),
            Some(_) => self.compact(&old)?,
            None => {}
        }
        Ok(stored::write(&mark, [size(&segments(self.store)).to_le_bytes()], false)?)
    }

    fn compact(&mut self, old: &[(PathBuf, u64)]) -> Result<()> {
        let mut live = HashSet::new();
        for base in self.store.bases() {
            live.extend(base?.iter().filter(|row| row.1.kind != Kind::Link).map(|row| row.1.hash));
        }
        let mut seen = HashSet::new();
        for (hash, rest) in
            read(old).filter(|(hash, rest)| live.contains(hash) && seen.insert((*hash, rest[0])))
        {
            self.add([&hash, &rest[..]].concat())?;
        }
        self.flush()?;
        Ok(old.iter().try_for_each(|segment| stored::remove(&segment.0))?)
    }
}

/// Finds originals, reading the store once at most.
pub(super) struct Finder<'a> {
    store: &'a Store,
    repository: Option<&'a Repository>,
    /// The segments that have a record for each hash.
    places: Option<HashMap<Hash, Vec<usize>>>,
    segments: Vec<(PathBuf, u64)>,
}

impl<'a> Finder<'a> {
    pub fn new(store: &'a Store, repository: Option<&'a Repository>) -> Self {
        Self { store, repository, places: None, segments: Vec::new() }
    }

    pub fn find(&mut self, hash: &Hash) -> Option<Vec<u8>> {
        let places = self.places.get_or_insert_with(|| {
            self.segments = segments(self.store);
            let mut places = HashMap::<_, Vec<_>>::new();
            for (place, segment) in self.segments.chunks(1).enumerate() {
                read(segment).for_each(|record| places.entry(record.0).or_default().push(place));
            }
            places
        });
        let records =
            places.get(hash)?.iter().flat_map(|&place| read(&self.segments[place..=place]));
        let mut candidates =
            records.filter(|record| record.0 == *hash).flat_map(|(_, rest)| match rest[0] {
                TEXT => vec![rest[1..].to_vec()],
                _ => {
                    // With `core.autocrlf` or an `eol` attribute, the file has line ends that the blob lacks.
                    let blob = self
                        .repository
                        .and_then(|repository| repository.blob(&rest[1..]))
                        .unwrap_or_default();
                    let with_returns =
                        blob.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]);
                    vec![blob, with_returns]
                }
            });
        candidates.find(|content| blake3::hash(content) == *hash)
    }
}
