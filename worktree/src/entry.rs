//! What a synced path holds, and how a change to it is noticed.

use bytes::{Buf, BufMut, Bytes};
use guestd_proto::v1::{BaseEntries, BaseEntry, FileKind, Piece};
use rustix::{
    fs::Stat,
    time::{ClockId, clock_gettime},
};

use crate::{
    Error, Result, path,
    table::{Table, Value, pair},
};

/// The most files that a synced tree may hold.
pub const MAX_FILES: usize = 4_000_000;

const NANOS: i64 = 1_000_000_000;

/// All that a sync knows of a file's type and mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A file that its owner may not execute.
    File,
    /// A file that its owner may execute.
    Executable,
    /// A symbolic link.
    Link,
}

impl Kind {
    pub(crate) fn of_mode(mode: u32) -> Self {
        if mode & 0o100 == 0 { Self::File } else { Self::Executable }
    }

    /// What the first piece of a synced item describes; `None` for a deletion.
    pub fn of_piece(piece: &Piece) -> Result<Option<Self>> {
        path::check_syncable(&piece.path)?;
        match FileKind::try_from(piece.kind) {
            Ok(FileKind::File) => Ok(Some(Self::of_mode(piece.mode))),
            Ok(FileKind::Symlink) if !piece.more => Ok(Some(Self::Link)),
            Ok(FileKind::Absent) if !piece.more => Ok(None),
            _ => Err(Error::Refused(format!(
                "{}, which is neither a file nor a link",
                path::quote(&piece.path)
            ))),
        }
    }
}

/// A file or a link, by content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its type.
    pub kind: Kind,
    /// BLAKE3 of the content, or of a link's target.
    pub hash: [u8; 32],
}

impl Entry {
    /// The entry for `content`.
    pub fn of(kind: Kind, content: &[u8]) -> Self {
        Self { kind, hash: blake3::hash(content).into() }
    }

    /// Checks and converts a row from the other end.
    pub fn from_wire(row: &BaseEntry) -> Result<Option<Self>> {
        path::check_syncable(&row.path)?;
        let kind = match row.kind() {
            FileKind::File if row.executable => Kind::Executable,
            FileKind::File => Kind::File,
            FileKind::Symlink => Kind::Link,
            _ => return Ok(None),
        };
        let hash = row.hash[..]
            .try_into()
            .map_err(|_| Error::Refused("a hash of the wrong length".into()))?;
        Ok(Some(Self { kind, hash }))
    }

    /// `rows` in messages of a modest size.
    pub fn pages<'a>(
        rows: impl Iterator<Item = (&'a [u8], Option<Self>)>,
    ) -> impl Iterator<Item = BaseEntries> {
        let mut rows = rows.map(|(path, entry)| BaseEntry {
            path: Bytes::copy_from_slice(path),
            kind: match entry.map(|entry| entry.kind) {
                None => FileKind::Absent,
                Some(Kind::Link) => FileKind::Symlink,
                Some(_) => FileKind::File,
            }
            .into(),
            executable: entry.is_some_and(|entry| entry.kind == Kind::Executable),
            hash: entry.map(|entry| Bytes::copy_from_slice(&entry.hash)).unwrap_or_default(),
        });
        std::iter::from_fn(move || {
            let entries: Vec<_> = rows.by_ref().take(2048).collect();
            (!entries.is_empty()).then_some(BaseEntries { entries })
        })
    }
}

impl Value for Entry {
    const SIZE: usize = 33;

    fn write(&self, out: &mut Vec<u8>) {
        out.push(self.kind as u8);
        out.extend_from_slice(&self.hash);
    }

    fn read(bytes: &[u8]) -> Self {
        let kind = match bytes[0] {
            0 => Kind::File,
            1 => Kind::Executable,
            _ => Kind::Link,
        };
        Self { kind, hash: bytes[1..Self::SIZE].try_into().expect("32 bytes") }
    }
}

/// Every file and link of a tree.
pub type Manifest = Table<Entry>;

/// One difference between two manifests.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    /// Where.
    pub path: &'a [u8],
    /// What the first manifest has there.
    pub old: Option<Entry>,
    /// What the second has.
    pub new: Option<Entry>,
}

impl Manifest {
    /// How `new` differs from this manifest, in path order.
    pub fn changes_to<'a>(&'a self, new: &'a Self) -> impl Iterator<Item = Change<'a>> {
        let rows = if self.as_bytes() == new.as_bytes() { 0 } else { usize::MAX };
        pair(self.iter(), new.iter())
            .take(rows)
            .filter(|(_, old, new)| old != new)
            .map(|(path, old, new)| Change { path, old, new })
    }
}

/// The metadata that moves when a file does. No program can set `changed_ns` back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// The inode number.
    pub inode: u64,
    /// The length in bytes.
    pub size: u64,
    /// The mtime.
    pub modified_ns: i64,
    /// The ctime.
    pub changed_ns: i64,
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "the types differ between architectures")]
    pub(crate) fn of(stat: &Stat) -> Self {
        Self {
            inode: stat.st_ino as u64,
            size: stat.st_size as u64,
            modified_ns: Self::nanos(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            changed_ns: Self::nanos(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
        }
    }

    /// The stamp of whatever `path` leads to.
    pub fn of_path(path: &std::path::Path) -> Option<Self> {
        rustix::fs::stat(path).ok().as_ref().map(Self::of)
    }

    /// A time as a stamp holds it.
    pub fn nanos(seconds: i64, nanos: i64) -> i64 {
        seconds.wrapping_mul(NANOS).wrapping_add(nanos)
    }

    /// The time by the clock that file systems use.
    pub fn now() -> i64 {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        Self::nanos(now.tv_sec, now.tv_nsec)
    }

    /// Whether any write from `now` on must change this stamp. One in the same tick might not.
    pub fn is_settled(&self, now: i64) -> bool {
        let tick = if self.changed_ns % NANOS == 0 { 2 * NANOS } else { NANOS / 100 };
        self.changed_ns < now - tick
    }

    /// Equality that overlooks our own linking and renaming.
    pub(crate) fn is_same_content(&self, other: &Self) -> bool {
        Self { changed_ns: other.changed_ns, ..*self } == *other
    }
}

impl Value for Stamp {
    const SIZE: usize = 32;

    fn write(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.inode);
        out.put_u64_le(self.size);
        out.put_i64_le(self.modified_ns);
        out.put_i64_le(self.changed_ns);
    }

    fn read(mut bytes: &[u8]) -> Self {
        let (inode, size) = (bytes.get_u64_le(), bytes.get_u64_le());
        Self { inode, size, modified_ns: bytes.get_i64_le(), changed_ns: bytes.get_i64_le() }
    }
}
