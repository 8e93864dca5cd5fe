//! The bytes of one stream: its beginning in a file, the rest in memory.

use std::{fs::File, io::Write, os::unix::fs::FileExt};

use bytes::Bytes;

use super::{CHUNK_BYTES, recent::Recent};

#[derive(Default)]
pub struct StreamLog {
    pub head: Option<File>,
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
        while let Some(file) = &mut self.head
            && !bytes.is_empty()
            && let Ok(count @ 1..) = file.write(bytes)
        {
            self.head_len += count as u64;
            bytes = &bytes[count..];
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
