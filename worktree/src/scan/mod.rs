//! Finding every file of a tree that is not ignored, with its hash.

mod directory;
mod queue;

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use guestd_proto::v1::IgnoreRules;

use self::directory::{Task, Walk};
use crate::{
    At, Entry, Error, MAX_FILES, Manifest, Result, ScanCache, Table, Tree, Value, listing::Listing,
    path, rules::Level, table::Builder,
};

/// Paths that belong to the tree even where a rule ignores them.
pub trait Forced: Sync {
    /// Whether the file at `path` is one.
    fn has(&self, path: &[u8]) -> bool;
    /// Whether any lies below `directory`.
    fn has_below(&self, directory: &[u8]) -> bool;
}

impl<V: Value + Sync> Forced for Table<V> {
    fn has(&self, path: &[u8]) -> bool {
        self.get(path).is_some()
    }

    fn has_below(&self, directory: &[u8]) -> bool {
        Table::has_below(self, directory)
    }
}

/// What to scan.
pub struct Scanner<'a> {
    /// The tree.
    pub tree: &'a Tree,
    /// Ignore rules besides the tree's own.
    pub rules: &'a IgnoreRules,
    /// Files to take although they are ignored.
    pub forced: &'a dyn Forced,
    /// Directories to leave out whatever the rules say.
    pub never: &'a [Vec<u8>],
}

/// The ignore rules that one directory brings.
#[derive(Clone, Debug, Default)]
pub struct RuleSource {
    /// The directory.
    pub directory: Vec<u8>,
    /// The content of its `.gitignore`.
    pub ignore_file: Vec<u8>,
    /// The `info/exclude` of the repository nested there.
    pub excludes: Vec<u8>,
}

/// What a scan found.
#[derive(Debug, Default)]
pub struct Scan {
    /// The files and links.
    pub manifest: Manifest,
    /// Files and directories that could not be read, in order. They are not in the manifest.
    pub unreadable: Vec<Vec<u8>>,
    /// The directories that have rules, in order.
    pub rule_sources: Vec<RuleSource>,
}

impl Scan {
    /// Takes over the rows of `base` that could not be read, lest they pass for deletions.
    pub fn assume_unchanged(&mut self, base: &Manifest) {
        if !self.unreadable.is_empty() {
            let unreadable: HashSet<&[u8]> = self.unreadable.iter().map(Vec::as_slice).collect();
            let hidden = |path: &[u8]| {
                path::ancestors(path).chain([path]).any(|step| unreadable.contains(step))
            };
            self.manifest = self
                .manifest
                .edited(base.iter().filter(|row| hidden(row.0)).map(|row| (row.0, Some(row.1))));
        }
    }
}

impl Scanner<'_> {
    /// Scans on all cores, and brings `cache` up to date. Its threads have the caller's file rights.
    pub fn scan(&self, cache: &mut ScanCache) -> Result<Scan> {
        let walk = Walk::new(self, cache).at(self.tree.location())?;
        let root = Task {
            parent: self.tree.root.clone(),
            directory: Vec::new(),
            rules: Some(Level::outermost(self.rules)),
        };
        let harvests = queue::drain(root, |task, harvest, spawn| walk.visit(task, harvest, spawn))?;

        let (mut scan, mut visited, mut fresh) = (Scan::default(), 0, Vec::new());
        for harvest in harvests {
            scan.unreadable.extend(harvest.unreadable);
            scan.rule_sources.extend(harvest.rule_sources);
            visited += harvest.visited.len();
            fresh.push(harvest.visited);
        }
        scan.unreadable.sort();
        scan.rule_sources.sort_by(|left, right| left.directory.cmp(&right.directory));

        let mut listings = HashMap::with_capacity(visited);
        for (directory, changed) in fresh.into_iter().flatten() {
            cache.unsaved |= changed.is_some();
            let listing = changed.or_else(|| cache.listings.remove(&directory[..]));
            listings.extend(listing.map(|listing| (Bytes::from(directory), listing)));
        }
        cache.unsaved |= !cache.listings.is_empty() || !cache.written.is_empty();
        (cache.listings, cache.written) = (listings, Table::default());

        let bytes = cache.listings.values().map(|listing| listing.names.as_bytes().len()).sum();
        let mut manifest = Builder::with_capacity(bytes);
        assemble(&cache.listings, &mut Vec::new(), &mut manifest);
        scan.manifest = manifest.finish();
        if scan.manifest.len() > MAX_FILES {
            let tree = path::quote_os(self.tree.location());
            return Err(Error::Limit(format!(
                "{tree} has more than {MAX_FILES} files to sync; add some to .gitignore"
            )));
        }
        Ok(scan)
    }
}

/// Adds the files below `prefix`, which is empty or ends with a slash.
fn assemble(
    listings: &HashMap<Bytes, Listing>,
    prefix: &mut Vec<u8>,
    manifest: &mut Builder<Entry>,
) {
    let length = prefix.len();
    let Some(listing) = listings.get(&prefix[..length.saturating_sub(1)]) else { return };
    for (name, seen) in listing.names.iter() {
        if let Some((_, entry)) = seen.content {
            manifest.push(&[prefix, name], entry);
        } else if name.ends_with(b"/") {
            prefix.extend_from_slice(name);
            assemble(listings, prefix, manifest);
            prefix.truncate(length);
        }
    }
}
