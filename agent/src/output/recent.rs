//! The part of a stream that is in memory.

use std::{collections::VecDeque, mem};

use bytes::{Buf, Bytes};

/// Smaller writes are packed together, so that a million of them cost no more than their bytes.
const PACKED_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Recent {
    /// By offset. There may be holes between them.
    chunks: VecDeque<(u64, Bytes)>,
    /// The last bytes, while they are too few for a chunk.
    packing: Vec<u8>,
    end: u64,
}

impl Recent {
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Adds `bytes` at `offset`, which is at or past the end.
    pub fn push(&mut self, offset: u64, bytes: Bytes) {
        let length = bytes.len();
        if offset != self.end || length >= PACKED_BYTES || self.packing.len() >= PACKED_BYTES {
            self.seal();
        }
        if length >= PACKED_BYTES {
            self.chunks.push_back((offset, bytes));
        } else {
            self.packing.extend_from_slice(&bytes);
        }
        self.end = offset + length as u64;
    }

    pub fn forget_before(&mut self, offset: u64) {
        while let Some((start, bytes)) = self.chunks.front_mut() {
            if *start + bytes.len() as u64 > offset {
                bytes.advance(offset.saturating_sub(*start) as usize);
                *start = offset.max(*start);
                return;
            }
            self.chunks.pop_front();
        }
        let stale = offset.min(self.end).saturating_sub(self.packing_start());
        self.packing.drain(..stale as usize);
    }

    /// The runs of bytes at or after `offset`, each with its position.
    pub fn from(&self, offset: u64) -> impl Iterator<Item = (u64, Bytes)> {
        let skip = move |start: u64| offset.saturating_sub(start) as usize;
        let first =
            self.chunks.partition_point(|(start, bytes)| start + bytes.len() as u64 <= offset);
        let chunks = self.chunks.range(first..);
        let chunks =
            chunks.map(move |(start, bytes)| (offset.max(*start), bytes.slice(skip(*start)..)));
        let start = self.packing_start();
        let packing = self.packing.get(skip(start)..).filter(|bytes| !bytes.is_empty());
        chunks.chain(
            packing
                .into_iter()
                .map(move |bytes| (offset.max(start), Bytes::copy_from_slice(bytes))),
        )
    }

    pub fn memory_bytes(&self) -> usize {
        self.chunks.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() + self.packing.capacity()
    }

    fn packing_start(&self) -> u64 {
        self.end - self.packing.len() as u64
    }

    fn seal(&mut self) {
        if !self.packing.is_empty() {
            let start = self.packing_start();
            self.chunks.push_back((start, mem::take(&mut self.packing).into_boxed_slice().into()));
        }
    }
}
