//! A sorted map from paths to small values, in one buffer.
//!
//! The buffer is also the stored form, so loading half a million rows allocates nothing for each.

use std::{cmp::Ordering, marker::PhantomData};

use bytes::{BufMut, Bytes};

/// What a [`Table`] can hold.
pub trait Value: Copy {
    /// The length of the encoded value.
    const SIZE: usize;
    /// Appends exactly `SIZE` bytes.
    fn write(&self, out: &mut Vec<u8>);
    /// Decodes `SIZE` bytes.
    fn read(bytes: &[u8]) -> Self;
}

/// An immutable map from paths to `V`, in byte order.
#[derive(Clone, Debug)]
pub struct Table<V> {
    /// For each row: the path's length in two bytes, the path, the value.
    rows: Bytes,
    starts: Vec<usize>,
    value: PhantomData<V>,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { rows: Bytes::new(), starts: Vec::new(), value: PhantomData }
    }
}

impl<V: Value> Table<V> {
    /// Takes back what [`Table::as_bytes`] gave.
    pub fn from_bytes(rows: Bytes) -> Option<Self> {
        let mut starts = Vec::with_capacity(rows.len() / (V::SIZE + 16));
        let (all, mut start) = (&rows[..], 0);
        while start < all.len() {
            starts.push(start);
            start += 2 + usize::from(u16::from_le_bytes(*all[start..].first_chunk()?)) + V::SIZE;
        }
        (start == all.len()).then_some(Self { rows, starts, value: PhantomData })
    }

    /// The stored form.
    pub fn as_bytes(&self) -> &Bytes {
        &self.rows
    }

    /// A hash of every path and value.
    pub fn digest(&self) -> [u8; 32] {
        blake3::hash(&self.rows).into()
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    fn row(&self, start: usize) -> (&[u8], &[u8]) {
        let rest = &self.rows[start..];
        let length = usize::from(u16::from_le_bytes([rest[0], rest[1]]));
        rest[2..2 + length + V::SIZE].split_at(length)
    }

    fn first_from(&self, path: &[u8]) -> Option<(&[u8], &[u8])> {
        let index = self.starts.partition_point(|&start| self.row(start).0 < path);
        self.starts.get(index).map(|&start| self.row(start))
    }

    /// The value at `path`.
    pub fn get(&self, path: &[u8]) -> Option<V> {
        self.first_from(path).filter(|row| row.0 == path).map(|row| V::read(row.1))
    }

    /// Whether any row lies below `directory`.
    pub fn has_below(&self, directory: &[u8]) -> bool {
        let prefix = [directory, b"/"].concat();
        self.first_from(&prefix).is_some_and(|row| row.0.starts_with(&prefix))
    }

    /// Every row, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], V)> {
        self.starts.iter().map(|&start| self.row(start)).map(|(path, value)| (path, V::read(value)))
    }

    /// A copy with these rows set or, for `None`, removed. Of two edits to a path the later wins.
    pub fn edited<'a>(&self, edits: impl IntoIterator<Item = (&'a [u8], Option<V>)>) -> Self {
        let mut edits: Vec<_> = edits.into_iter().collect();
        if edits.is_empty() {
            return self.clone();
        }
        edits.reverse();
        edits.sort_by_key(|edit| edit.0);
        edits.dedup_by_key(|edit| edit.0);
        let mut table = Builder::with_capacity(self.rows.len());
        for (path, old, edit) in pair(self.iter(), edits.into_iter()) {
            if let Some(value) = edit.unwrap_or(old) {
                table.push(&[path], value);
            }
        }
        table.finish()
    }

    /// A copy with only the rows whose path `keep` accepts.
    pub fn filtered(&self, mut keep: impl FnMut(&[u8]) -> bool) -> Self {
        let mut table = Builder::with_capacity(0);
        self.iter().filter(|row| keep(row.0)).for_each(|(path, value)| table.push(&[path], value));
        table.finish()
    }
}

/// Walks two sorted sequences together, giving each path with its value in either.
pub(crate) fn pair<'a, L, R>(
    left: impl Iterator<Item = (&'a [u8], L)>,
    right: impl Iterator<Item = (&'a [u8], R)>,
) -> impl Iterator<Item = (&'a [u8], Option<L>, Option<R>)> {
    let (mut left, mut right) = (left.peekable(), right.peekable());
    std::iter::from_fn(move || {
        let (path, order) = match (left.peek(), right.peek()) {
            (Some(left), Some(right)) => match left.0.cmp(right.0) {
                Ordering::Greater => (right.0, Ordering::Greater),
                order => (left.0, order),
            },
            (Some(left), None) => (left.0, Ordering::Less),
            (None, right) => (right?.0, Ordering::Greater),
        };
        let from_left = left.next_if(|_| order.is_le()).map(|row| row.1);
        Some((path, from_left, right.next_if(|_| order.is_ge()).map(|row| row.1)))
    })
}

/// Makes a table from rows that come in order.
pub(crate) struct Builder<V> {
    rows: Vec<u8>,
    starts: Vec<usize>,
    value: PhantomData<V>,
}

impl<V: Value> Builder<V> {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { rows: Vec::with_capacity(bytes), starts: Vec::new(), value: PhantomData }
    }

    /// Adds the row whose path is the concatenation of `path`.
    pub fn push(&mut self, path: &[&[u8]], value: V) {
        let length = path.iter().map(|part| part.len()).sum::<usize>();
        self.starts.push(self.rows.len());
        self.rows.put_u16_le(length.try_into().expect("paths are checked against a lower limit"));
        path.iter().for_each(|part| self.rows.extend_from_slice(part));
        value.write(&mut self.rows);
    }

    pub fn finish(self) -> Table<V> {
        Table { rows: self.rows.into(), starts: self.starts, value: PhantomData }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

    use crate::{Entry, Kind, Manifest};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_behaves_like_a_map(rounds in vec(vec(("[a./]{1,3}", option::of(0..3u8)), 0..12), 1..5)) {
            let (mut table, mut model) = (Manifest::default(), BTreeMap::new());
            for round in &rounds {
                let entry = |byte| Entry::of(Kind::File, &[byte]);
                let edits = || round.iter().map(|(path, byte)| (path.as_bytes(), byte.map(entry)));
                for (path, value) in edits() {
                    match value {
                        Some(value) => model.insert(path, value),
                        None => model.remove(path),
                    };
                }
                let next = Manifest::from_bytes(table.edited(edits()).as_bytes().clone()).unwrap();
                prop_assert!(next.iter().eq(model.iter().map(|(path, value)| (*path, *value))));
                prop_assert!(edits().all(|(path, _)| next.get(path) == model.get(path).copied()));
                prop_assert_eq!(next.has_below(b"a"), model.keys().any(|path| path.starts_with(b"a/")));
                let replayed = table.edited(table.changes_to(&next).map(|change| (change.path, change.new)));
                prop_assert_eq!(replayed.digest(), next.digest());
                table = next;
            }
        }
    }
}
