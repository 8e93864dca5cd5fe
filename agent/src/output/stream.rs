//! The bytes of one stream: its beginning in a file, the rest in memory.

use std::{fs::File, io::Write, num::NonZero, os::unix::fs::FileExt, sync::Arc};

use bytes::Bytes;
use rustix::fs::{Advice, fadvise};
use tokio::task::spawn_blocking;

use super::{CHUNK_BYTES, recent::Recent};

/// How much of a file is left to the page cache.
const CACHED_BYTES: u64 = 4 << 20;
const UNCACHE_EVERY: u64 = 1 << 20;

#[derive(Default)]
pub struct StreamLog {
    pub head: Option<Arc<File>>,
    pub head_len: u64,
    pub recent: Recent,
}

/// What a stream has at some offset.
pub enum Found {
    Bytes(Bytes),
    /// Nothing, up to this offset.
    GapUntil(u64),
}

impl StreamLog {
    pub fn end(&self) -> u64 {
        self.recent.end()
    }

    /// Whether the file holds everything.
    pub fn is_whole(&self) -> bool {
        self.head_len == self.end()
    }

    /// Adds to the file as much of `bytes` as the disk takes.
    pub fn write_head(&mut self, mut bytes: &[u8]) {
        let Some(file) = &mut self.head else { return };
        let before = self.head_len;
        while !bytes.is_empty()
            && let Ok(count @ 1..) = file.write(bytes)
        {
            self.head_len += count as u64;
            bytes = &bytes[count..];
        }
        let whole_steps = self.head_len - self.head_len % UNCACHE_EVERY;
        if whole_steps > before.max(CACHED_BYTES) {
            uncache(file, whole_steps);
        }
    }

    /// Reads from `offset` to at most `end`, leaving out what memory holds before `memory_from`.
    pub fn read(&self, offset: u64, end: u64, memory_from: u64) -> Found {
        let most = (end - offset).min(CHUNK_BYTES as u64);
        let in_memory = self.recent.from(offset.max(memory_from)).next();
        match in_memory {
            Some((start, mut bytes)) if start == offset => {
                bytes.truncate(most as usize);
                Found::Bytes(bytes)
            }
            _ => self.read_head(offset, most).map_or_else(
                || Found::GapUntil(in_memory.map_or(self.end(), |(start, _)| start)),
                Found::Bytes,
            ),
        }
    }

    fn read_head(&self, offset: u64, most: u64) -> Option<Bytes> {
        let mut bytes = vec![0; most.min(self.head_len.checked_sub(offset)?) as usize];
        let count = self.head.as_ref()?.read_at(&mut bytes, offset).ok()?;
        bytes.truncate(count);
        (count > 0).then(|| bytes.into())
    }
}

/// Starts writing the file out up to `end`, and frees the pages that are written already. A flood
/// then goes round in a few pages. Otherwise it would push the workload's files out of the cache, or
/// touch fresh memory, which in a VM is ten times as slow and stays charged to the host.
fn uncache(file: &Arc<File>, end: u64) {
    // It waits for a congested disk, so there is one at a time and not on the event loop.
    if Arc::strong_count(file) == 1 {
        let (file, length) = (file.clone(), NonZero::new(end - CACHED_BYTES));
        spawn_blocking(move || fadvise(&file, CACHED_BYTES, length, Advice::DontNeed));
    }
}
