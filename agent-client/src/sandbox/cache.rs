//! Disks on which a repository's cached tasks have run.
//!
//! A sandbox holds a hard link to the disk that it starts from. So the link count tells whether
//! a disk is in use, and nothing done here can take one away from a sandbox.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::SystemTime,
};

use guestd_worktree::At;
use serde::{Deserialize, Serialize};

use super::{
    Result, Sandboxes,
    folder::remove_tree,
    provider::Disk,
    record::{self, Done, Record},
    tasks::Tasks,
};
use crate::sync::{Listing, entries, make_private};

const LABEL: &str = "cached.json";
const DISK: &str = "disk.qcow2";

/// What a cached disk holds.
#[derive(Serialize, Deserialize)]
struct Label {
    origin: Origin,
    tasks: BTreeMap<String, Done>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Origin {
    repository: PathBuf,
    image_id: Option<String>,
    disk_bytes: u64,
    has_network: bool,
}

impl Origin {
    fn of(record: &Record) -> Self {
        Self {
            repository: record.repository.clone(),
            image_id: record.image_id.clone(),
            disk_bytes: record.hardware.disk_bytes,
            has_network: record.hardware.has_network,
        }
    }
}

impl Sandboxes {
    /// Has `disk` start from a cached one that suits `tasks` and `files`, and says what ran there.
    pub(super) async fn thaw(
        &self,
        record: &Record,
        tasks: &Tasks,
        files: &Listing,
        disk: &Disk,
    ) -> Result<Option<BTreeMap<String, Done>>> {
        let _lock = self.lock().await?;
        let wanted = tasks.steps.iter().filter(|step| step.is_cached).count();
        let suits = |Label { origin, tasks: done }: &Label| {
            *origin == Origin::of(record)
                && done.len() == wanted
                && tasks.due(done, files).iter().all(|step| !step.is_cached)
        };
        let Some((entry, label)) = self.labels().find(|(_, label)| suits(label)) else {
            return Ok(None);
        };
        disk.start_from(&entry.join(DISK))?;
        let _ = File::open(entry).and_then(|entry| entry.set_modified(SystemTime::now()));
        Ok(Some(label.tasks))
    }

    /// Adds the disk of a stopped sandbox, in place of any made from the same tasks and files.
    pub(super) async fn freeze(&self, record: &Record, disk: &Disk) -> Result<()> {
        let lock = self.lock().await?;
        let label = Label { origin: Origin::of(record), tasks: record.tasks.clone() };
        let overlaps = |(key, new): (&String, &Done), old: &Label| {
            old.tasks.get(key).is_some_and(|old| {
                old.definition == new.definition
                    && old.inputs.iter().any(|it| new.inputs.contains(it))
            })
        };
        for (entry, old) in self.labels() {
            if old.origin == label.origin
                && old.tasks.len() == label.tasks.len()
                && label.tasks.iter().all(|task| overlaps(task, &old))
            {
                remove_tree(&entry)?;
            }
        }
        let entry = self.cache().join(guestd_proto::random_id());
        make_private(&entry)?;
        fs::hard_link(disk.freeze()?, entry.join(DISK)).at(&entry)?;
        // Last: an entry without a label is rubbish.
        record::save(&entry.join(LABEL), &label)?;
        drop(lock);
        self.trim_cache().await
    }

    /// Removes the disks that no sandbox uses, least recently used first, until the cache fits.
    pub(super) async fn trim_cache(&self) -> Result<()> {
        let _lock = self.lock().await?;
        let mut room = self.settings().cache_size.as_u64();
        let mut disks = Vec::new();
        for entry in self.newest_first() {
            match entry.join(DISK).metadata().ok().filter(|_| entry.join(LABEL).exists()) {
                Some(disk) => disks.push((entry, disk.nlink() > 1, disk.blocks() * 512)),
                None => remove_tree(&entry)?,
            }
        }
        disks.sort_by_key(|&(_, is_in_use, _)| !is_in_use);
        for (entry, is_in_use, bytes) in disks {
            if !is_in_use && bytes > room {
                remove_tree(&entry)?;
            }
            room = room.saturating_sub(bytes);
        }
        Ok(())
    }

    fn cache(&self) -> PathBuf {
        self.home().join("cache")
    }

    fn newest_first(&self) -> Vec<PathBuf> {
        let mut all = entries(&self.cache());
        all.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.modified().ok()));
        all.into_iter().map(|(path, _)| path).collect()
    }

    fn labels(&self) -> impl Iterator<Item = (PathBuf, Label)> {
        let labelled =
            |entry: PathBuf| record::load(&entry.join(LABEL)).ok()?.map(|label| (entry, label));
        self.newest_first().into_iter().filter_map(labelled)
    }
}
