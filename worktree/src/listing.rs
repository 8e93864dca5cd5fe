//! The stat cache: what the last scan saw in each directory.

use std::{collections::HashMap, path::Path};

use bytes::Bytes;

use crate::{Entry, Kind, Result, Stamp, Table, Value, path, stored};

/// One name in a directory. A subdirectory's name ends with a slash, so that walking the names in
/// order gives paths in order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Seen {
    pub ignored: bool,
    /// The stamp is old enough to vouch for the entry.
    pub settled: bool,
    /// Set for a file or link that is part of the tree.
    pub content: Option<(Stamp, Entry)>,
}

impl Seen {
    pub fn vouches(self, stamp: Stamp) -> Option<Entry> {
        self.content.filter(|content| self.settled && content.0 == stamp).map(|content| content.1)
    }
}

impl Value for Seen {
    const SIZE: usize = 1 + Stamp::SIZE + Entry::SIZE;

    fn write(&self, out: &mut Vec<u8>) {
        out.push(
            u8::from(self.ignored)
                | u8::from(self.settled) << 1
                | u8::from(self.content.is_some()) << 2,
        );
        let (stamp, entry) =
            self.content.unwrap_or((Stamp::default(), Entry { kind: Kind::File, hash: [0; 32] }));
        stamp.write(out);
        entry.write(out);
    }

    fn read(bytes: &[u8]) -> Self {
        let content = (bytes[0] & 4 != 0)
            .then(|| (Stamp::read(&bytes[1..]), Entry::read(&bytes[1 + Stamp::SIZE..])));
        Self { ignored: bytes[0] & 1 != 0, settled: bytes[0] & 2 != 0, content }
    }
}

/// What decides a directory's names and which of them are ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Conditions {
    /// The default if the directory's stamp cannot vouch for its names.
    pub stamp: Stamp,
    pub rules_key: [u8; 32],
    pub has_ignore_file: bool,
    pub has_git: bool,
}

impl Value for Conditions {
    const SIZE: usize = Stamp::SIZE + 34;

    fn write(&self, out: &mut Vec<u8>) {
        self.stamp.write(out);
        out.extend(
            self.rules_key.into_iter().chain([self.has_ignore_file.into(), self.has_git.into()]),
        );
    }

    fn read(bytes: &[u8]) -> Self {
        let rest = &bytes[Stamp::SIZE..];
        let rules_key = rest[..32].try_into().expect("32 bytes");
        Self {
            stamp: Stamp::read(bytes),
            rules_key,
            has_ignore_file: rest[32] != 0,
            has_git: rest[33] != 0,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Listing {
    pub conditions: Conditions,
    pub names: Table<Seen>,
}

/// Lets a scan skip reading the files and directories whose stamps have not moved. Losing it costs
/// only time.
#[derive(Debug, Default)]
pub struct ScanCache {
    pub(crate) listings: HashMap<Bytes, Listing>,
    /// Files written since the last scan, by whole path.
    pub(crate) written: Table<Seen>,
    pub(crate) unsaved: bool,
}

impl ScanCache {
    /// The cache stored at `file`, or an empty one.
    pub fn load(file: &Path) -> Self {
        let decode = |fields: Vec<Bytes>| {
            let mut listings = HashMap::with_capacity(fields.len() / 2);
            let mut fields = fields.into_iter();
            let written = Table::from_bytes(fields.next()?)?;
            while let Some(head) = fields.next() {
                let conditions = Conditions::read(head.get(..Conditions::SIZE)?);
                let names = Table::from_bytes(fields.next()?)?;
                listings.insert(head.slice(Conditions::SIZE..), Listing { conditions, names });
            }
            Some(Self { listings, written, unsaved: false })
        };
        stored::read(file).ok().flatten().and_then(decode).unwrap_or_default()
    }

    /// Stores the cache at `file`, if it has changed.
    pub fn save(&mut self, file: &Path) -> Result<()> {
        if std::mem::take(&mut self.unsaved) {
            let listings = self.listings.iter().flat_map(|(directory, listing)| {
                let mut head = Vec::with_capacity(Conditions::SIZE + directory.len());
                listing.conditions.write(&mut head);
                head.extend_from_slice(directory);
                [head.into(), listing.names.as_bytes().clone()]
            });
            stored::write(
                file,
                [self.written.as_bytes().clone()].into_iter().chain(listings),
                false,
            )?;
        }
        Ok(())
    }

    fn seen(&self, path: &[u8]) -> Option<Seen> {
        let (directory, name) = path::split(path);
        self.listings.get(directory)?.names.get(name)
    }

    /// The stamp and content of the file at `path`, as of the last scan.
    pub fn scanned(&self, path: &[u8]) -> Option<(Stamp, Entry)> {
        self.seen(path)?.content
    }

    /// The content of the file at `path`, if `stamp` vouches for it.
    pub fn known(&self, path: &[u8], stamp: Stamp) -> Option<Entry> {
        self.seen(path)
            .and_then(|seen| seen.vouches(stamp))
            .or_else(|| self.written.get(path)?.vouches(stamp))
    }

    /// Spares the next scan from reading back files that were just written.
    pub fn learn<'a>(&mut self, files: impl Iterator<Item = (&'a [u8], Stamp, Entry)>) {
        let now = Stamp::now();
        let settled = files.filter(|file| file.1.is_settled(now));
        self.written = self.written.edited(settled.map(|(path, stamp, entry)| {
            (path, Some(Seen { ignored: false, settled: true, content: Some((stamp, entry)) }))
        }));
        self.unsaved |= !self.written.is_empty();
    }
}
