//! Records on disk: numbered segments, only ever appended to, and deleted oldest first.
//!
//! A segment is a header line, then frames of length, CRC-32 and payload, the numbers as four
//! little-endian bytes. Nothing is appended after a failed write or by a later agent, so a torn
//! frame is always a segment's last.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

const MAGIC: &str = "guestd history ";
const VERSION: &str = "1";
/// The least that a file takes on disk.
const BLOCK_BYTES: u64 = 4096;

#[derive(Debug, thiserror::Error)]
#[error(
    "{} has format version {version:?}, and this guestd reads version {VERSION}; install a newer \
     guestd, or use another --state-dir",
    path.display()
)]
pub struct UnknownFormat {
    path: PathBuf,
    version: String,
}

pub type SegmentNumber = u64;

pub struct Journal {
    directory: PathBuf,
    segment_bytes: u64,
    /// Each with its size, oldest first.
    segments: VecDeque<(SegmentNumber, u64)>,
    bytes: u64,
    next_number: SegmentNumber,
    /// The newest segment, while it may be appended to.
    open: Option<File>,
}

impl Journal {
    /// Opens the journal, passing each whole frame to `replay` in the order written.
    pub fn open(
        directory: PathBuf,
        segment_bytes: u64,
        mut replay: impl FnMut(SegmentNumber, &[u8]),
    ) -> Result<Self, UnknownFormat> {
        let files = fs::read_dir(&directory).into_iter().flatten().flatten();
        let mut numbers: Vec<SegmentNumber> = files
            .filter_map(|file| file.file_name().to_str()?.strip_suffix(".journal")?.parse().ok())
            .collect();
        numbers.sort_unstable();
        let next_number = numbers.last().map_or(0, |last| last.saturating_add(1));
        let segments = VecDeque::new();
        let mut journal =
            Self { directory, segment_bytes, segments, bytes: 0, next_number, open: None };

        for number in numbers {
            let path = journal.path(number);
            let contents = fs::read(&path).unwrap_or_default();
            if let Some((version, mut frames)) = split_header(&contents) {
                if version != VERSION {
                    return Err(UnknownFormat { path, version: version.to_owned() });
                }
                while let Some((payload, rest)) = split_frame(frames) {
                    replay(number, payload);
                    frames = rest;
                }
            }
            journal.count(number, contents.len() as u64);
        }
        Ok(journal)
    }

    /// Hands `payload` to the kernel in one write, and says which segment took it.
    pub fn append(&mut self, payload: &[u8]) -> io::Result<SegmentNumber> {
        let length = (payload.len() as u32).to_le_bytes();
        let frame = [&length[..], &crc32fast::hash(payload).to_le_bytes(), payload].concat();
        let mut file = self.open.take().map_or_else(|| self.start_segment(), Ok)?;
        let written = file.write_all(&frame);
        let (number, bytes) = self.segments.back_mut().expect("the open segment is listed");
        *bytes += frame.len() as u64;
        self.bytes += frame.len() as u64;
        written?;
        self.open = (*bytes < self.segment_bytes + BLOCK_BYTES).then_some(file);
        Ok(*number)
    }

    /// The oldest segment, if the journal is more than twice the size of what it needs to hold.
    pub fn surplus(&self, needed_bytes: u64) -> Option<SegmentNumber> {
        let allowed = 2 * (needed_bytes + self.segment_bytes + BLOCK_BYTES);
        self.segments
            .front()
            .filter(|_| self.bytes > allowed && self.segments.len() > 1)
            .map(|oldest| oldest.0)
    }

    /// Makes the next append start a new segment, and gives that segment's number.
    pub fn cut(&mut self) -> SegmentNumber {
        self.open = None;
        self.next_number
    }

    /// Deletes the segments before `number`.
    pub fn delete_before(&mut self, number: SegmentNumber) -> io::Result<()> {
        while let Some(&(oldest, bytes)) = self.segments.front().filter(|oldest| oldest.0 < number)
        {
            match fs::remove_file(self.path(oldest)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
            self.segments.pop_front();
            self.bytes -= bytes;
        }
        Ok(())
    }

    fn start_segment(&mut self) -> io::Result<File> {
        let path = self.path(self.next_number);
        let mut file = File::options().append(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(format!("{MAGIC}{VERSION}\n").as_bytes())
            .inspect_err(|_| drop(fs::remove_file(&path)))?;
        self.count(self.next_number, 0);
        self.next_number += 1;
        Ok(file)
    }

    fn count(&mut self, number: SegmentNumber, bytes: u64) {
        self.segments.push_back((number, bytes + BLOCK_BYTES));
        self.bytes += bytes + BLOCK_BYTES;
    }

    fn path(&self, number: SegmentNumber) -> PathBuf {
        self.directory.join(format!("{number:010}.journal"))
    }
}

/// The version and what follows it. A header that a crash tore is no header.
fn split_header(contents: &[u8]) -> Option<(&str, &[u8])> {
    let rest = contents.strip_prefix(MAGIC.as_bytes())?;
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    Some((str::from_utf8(&rest[..digits]).ok()?, rest[digits..].strip_prefix(b"\n")?))
}

fn split_frame(frames: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = frames.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let (payload, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    // Zeroes, which a crash can leave, would pass as an empty frame.
    let is_whole = !payload.is_empty() && crc32fast::hash(payload) == u32::from_le_bytes(*checksum);
    is_whole.then_some((payload, rest))
}
