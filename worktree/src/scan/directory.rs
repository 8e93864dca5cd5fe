//! Scanning one directory.

use std::{
    collections::HashMap,
    io::{self, ErrorKind},
    os::fd::OwnedFd,
    sync::Arc,
};

use rustix::fs::{FileType, fstat, fstatfs};

use super::{RuleSource, Scanner};
use crate::{
    IGNORE_FILE, Result, ScanCache, Stamp, Table, item,
    listing::{Conditions, Listing, Seen},
    path,
    rules::Level,
    table::{Builder, pair},
};

/// File systems on which a directory's stamp moves whenever its names change: ext4, XFS, Btrfs,
/// tmpfs, F2FS and ZFS. Elsewhere every directory is read on every scan.
const FAITHFUL: [u32; 6] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0xf2f5_2010, 0x2fc1_2fc1];

pub(super) struct Task {
    pub parent: Arc<OwnedFd>,
    pub directory: Vec<u8>,
    /// `None` inside an ignored directory.
    pub rules: Option<Arc<Level>>,
}

#[derive(Default)]
pub(super) struct Harvest {
    /// Each directory, with its listing if that differs from the cached one.
    pub visited: Vec<(Vec<u8>, Option<Listing>)>,
    pub unreadable: Vec<Vec<u8>>,
    pub rule_sources: Vec<RuleSource>,
}

pub(super) struct Walk<'a> {
    scanner: &'a Scanner<'a>,
    cache: &'a ScanCache,
    extra_rules: HashMap<&'a [u8], &'a [u8]>,
    started: i64,
    faithful_device: Option<u64>,
}

impl<'a> Walk<'a> {
    pub fn new(scanner: &'a Scanner<'a>, cache: &'a ScanCache) -> io::Result<Self> {
        let root = &scanner.tree.root;
        let faithful = FAITHFUL.contains(&(fstatfs(root)?.f_type as u32));
        let extra_rules = scanner
            .rules
            .directories
            .iter()
            .map(|rules| (&rules.directory[..], &rules.patterns[..]))
            .collect();
        let faithful_device = faithful.then_some(fstat(root)?.st_dev);
        Ok(Self { scanner, cache, extra_rules, started: Stamp::now(), faithful_device })
    }

    pub fn visit(&self, task: Task, harvest: &mut Harvest, spawn: &mut Vec<Task>) -> Result<()> {
        match self.scan(&task, harvest, spawn) {
            Err(cause)
                if cause.kind() == ErrorKind::PermissionDenied && !task.directory.is_empty() =>
            {
                harvest.unreadable.push(task.directory);
                Ok(())
            }
            scanned => scanned.map_err(|cause| self.scanner.tree.error(&task.directory, cause)),
        }
    }

    fn scan(&self, task: &Task, harvest: &mut Harvest, spawn: &mut Vec<Task>) -> io::Result<()> {
        let directory = &task.directory[..];
        let name = if directory.is_empty() { b"." } else { path::split(directory).1 };
        let open = match item::open_directory(&task.parent, name) {
            Err(errno) if item::is_no_directory(errno) => return Ok(()),
            open => Arc::new(open?),
        };
        let stat = fstat(&open)?;
        let stamp = Some(Stamp::of(&stat)).filter(|stamp| {
            Some(stat.st_dev) == self.faithful_device && stamp.is_settled(self.started)
        });

        let cached = self.cache.listings.get(directory);
        let (mut conditions, mut names) = match cached
            .filter(|cached| Some(cached.conditions.stamp) == stamp)
        {
            Some(cached) => (cached.conditions, None),
            None => {
                let names = item::list(&open)?;
                let has =
                    |wanted: &[u8]| names.iter().any(|name| name.0.eq_ignore_ascii_case(wanted));
                let (stamp, has_ignore_file, has_git) =
                    (stamp.unwrap_or_default(), has(IGNORE_FILE), has(b".git"));
                (Conditions { stamp, rules_key: [0; 32], has_ignore_file, has_git }, Some(names))
            }
        };
        let rules = self.rules_in(task, &open, conditions, harvest)?;
        let rules_key = rules.as_ref().map_or([0; 32], |rules| rules.key);
        if names.is_none() && conditions.rules_key != rules_key {
            names = Some(item::list(&open)?);
        }
        conditions.rules_key = rules_key;

        let empty = Table::default();
        let before = cached.map_or(&empty, |cached| &cached.names);
        let relisted = names.map(|names| judge(directory, names, rules.as_deref(), before));
        let names = relisted.as_ref().unwrap_or(before);

        let mut path = path::join(directory, b"/");
        path.truncate(directory.len() + usize::from(!directory.is_empty()));
        let (prefix, mut updates) = (path.len(), Vec::new());
        for (name, old) in names.iter() {
            path.truncate(prefix);
            path.extend_from_slice(name.strip_suffix(b"/").unwrap_or(name));
            if path.len() > path::MAX_BYTES {
                harvest.unreadable.extend((!old.ignored).then(|| path.clone()));
            } else if !name.ends_with(b"/") {
                let new = self.file(&open, &path, name, old, harvest)?;
                updates.extend((new != old).then_some((name, Some(new))));
            } else if (!old.ignored || self.scanner.forced.has_below(&path))
                && !self.scanner.never.contains(&path)
            {
                spawn.push(Task {
                    parent: open.clone(),
                    directory: path.clone(),
                    rules: rules.clone().filter(|_| !old.ignored),
                });
            }
        }
        let unchanged = updates.is_empty()
            && cached.is_some_and(|cached| cached.conditions == conditions)
            && relisted.as_ref().is_none_or(|names| names.as_bytes() == before.as_bytes());
        let listing = (!unchanged).then(|| Listing { conditions, names: names.edited(updates) });
        harvest.visited.push((task.directory.clone(), listing));
        Ok(())
    }

    fn rules_in(
        &self,
        task: &Task,
        open: &OwnedFd,
        has: Conditions,
        harvest: &mut Harvest,
    ) -> io::Result<Option<Arc<Level>>> {
        let Some(mut rules) = task.rules.clone() else { return Ok(None) };
        if let Some(patterns) = self.extra_rules.get(&task.directory[..]) {
            rules = rules.with(&task.directory, patterns);
        }
        if has.has_ignore_file || has.has_git {
            let source =
                RuleSource::read(open, &task.directory, self.scanner.tree.location(), has.has_git)?;
            rules = source.add_to(rules);
            harvest.rule_sources.push(source);
        }
        Ok(Some(rules))
    }

    fn file(
        &self,
        open: &OwnedFd,
        path: &[u8],
        name: &[u8],
        old: Seen,
        harvest: &mut Harvest,
    ) -> io::Result<Seen> {
        let absent = Seen { ignored: old.ignored, ..Seen::default() };
        if old.ignored && !self.scanner.forced.has(path) {
            return Ok(absent);
        }
        let mut vouched = false;
        let found = item::examine(open, name, |stamp| {
            old.vouches(stamp)
                .or_else(|| self.cache.written.get(path)?.vouches(stamp))
                .inspect(|_| vouched = true)
        });
        match found {
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                harvest.unreadable.push(path.to_vec());
                Ok(absent)
            }
            found => Ok(found?.item().map_or(absent, |item| Seen {
                settled: vouched || item.stamp.is_settled(self.started),
                content: Some((item.stamp, item.entry)),
                ..absent
            })),
        }
    }
}

/// Sorts a directory's names and marks the ignored ones, keeping what was known of each `before`.
fn judge(
    directory: &[u8],
    mut names: Vec<(Vec<u8>, FileType)>,
    rules: Option<&Level>,
    before: &Table<Seen>,
) -> Table<Seen> {
    names.retain(|(name, kind)| {
        matches!(kind, FileType::Directory | FileType::RegularFile | FileType::Symlink)
            && path::is_syncable(name)
    });
    let mut rows: Vec<_> = names
        .into_iter()
        .map(|(mut name, kind)| {
            let is_directory = kind == FileType::Directory;
            let ignored = rules
                .is_none_or(|rules| rules.ignores(&path::join(directory, &name), is_directory));
            name.extend(is_directory.then_some(b'/'));
            (name, ignored)
        })
        .collect();
    rows.sort_unstable();
    // A directory that changes while it is read can show a name twice.
    rows.dedup();
    let mut table = Builder::with_capacity(before.as_bytes().len());
    for (name, ignored, old) in
        pair(rows.iter().map(|(name, ignored)| (&name[..], *ignored)), before.iter())
    {
        if let Some(ignored) = ignored {
            table.push(&[name], Seen { ignored, ..old.unwrap_or_default() });
        }
    }
    table.finish()
}
