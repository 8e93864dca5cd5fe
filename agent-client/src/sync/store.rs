//! What the host remembers about one local tree, under `$GUESTD_HOME`.
//!
//! Bases are named by their content and tickets are random, so one folder serves any number of
//! sandboxes, and their clones, without knowing which is which.

use std::{
    collections::HashSet,
    fs::{self, DirBuilder, File},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use guestd_worktree::{At, Manifest, path, stored};

use super::Result;

/// Bases beyond these are dropped, unless a ticket needs them. The guest can list one again.
const RECENT_BASES: usize = 8;
const TICKET_LIFE: Duration = Duration::from_secs(90 * 86_400);
const SCRATCH_LIFE: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug)]
pub(super) struct Store {
    folder: PathBuf,
}

pub fn make_private(folder: &Path) -> Result<()> {
    Ok(DirBuilder::new().recursive(true).mode(0o700).create(folder).at(folder)?)
}

/// The entries of `folder` with their metadata.
pub fn entries(folder: &Path) -> Vec<(PathBuf, fs::Metadata)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).collect()
}

fn age(metadata: &fs::Metadata) -> Duration {
    metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

impl Store {
    pub fn open(home: &Path, root: &Path) -> Result<Self> {
        let folder =
            home.join("sync/trees").join(&blake3::hash(path::from_os(root)).to_hex()[..24]);
        for part in ["bases", "tickets", "originals", "scratch"] {
            make_private(&folder.join(part))?;
        }
        Ok(Self { folder })
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Keeps other processes from changing the local tree, or reading it half changed.
    pub fn lock(&self) -> Result<File> {
        let lock = File::open(&self.folder).at(&self.folder)?;
        lock.lock().at(&self.folder)?;
        Ok(lock)
    }

    pub fn scratch(&self) -> Result<tempfile::TempDir> {
        Ok(tempfile::tempdir_in(self.file("scratch")).at(self.file("scratch"))?)
    }

    fn base_file(&self, digest: &[u8]) -> PathBuf {
        self.file("bases").join(&blake3::hash(digest).to_hex()[..32])
    }

    pub fn base(&self, digest: &[u8]) -> Result<Option<Manifest>> {
        let file = self.base_file(digest);
        let base = Self::read_base(&file)?;
        if base.is_none() {
            stored::remove(&file)?;
        }
        Ok(base)
    }

    fn read_base(file: &Path) -> Result<Option<Manifest>> {
        Ok(stored::read_array(file)?.and_then(|[rows]| Manifest::from_bytes(rows)))
    }

    /// Keeps `base`, whose digest is given, and says whether it is new.
    pub fn keep_base(&self, base: &Manifest, digest: &[u8]) -> Result<bool> {
        let file = self.base_file(digest);
        let known = File::open(&file).and_then(|file| file.set_modified(SystemTime::now())).is_ok();
        if !known {
            stored::write(&file, [base.as_bytes()], false)?;
        }
        Ok(!known)
    }

    pub fn bases(&self) -> impl Iterator<Item = Result<Manifest>> {
        entries(&self.file("bases"))
            .into_iter()
            .filter_map(|(file, _)| Self::read_base(&file).transpose())
    }

    fn ticket_file(&self, ticket: &str) -> PathBuf {
        self.file("tickets").join(&blake3::hash(ticket.as_bytes()).to_hex()[..32])
    }

    /// Notes that a guest's changes to the base with this digest are due to come back.
    pub fn issue_ticket(&self, digest: &[u8]) -> Result<String> {
        let ticket = guestd_proto::random_id();
        stored::write(&self.ticket_file(&ticket), [digest], false)?;
        Ok(ticket)
    }

    pub fn is_ticket_open(&self, ticket: &str, digest: &[u8]) -> Result<bool> {
        Ok(stored::read_array(&self.ticket_file(ticket))?.is_some_and(|[issued]| issued == digest))
    }

    /// Notes that no synced command follows: of the guest's changes, only those in `files` are due.
    pub fn seal_ticket(&self, ticket: &str, files: &Manifest) -> Result<()> {
        let digest = files.digest();
        self.keep_base(files, &digest)?;
        Ok(stored::write(&self.seal_file(ticket), [digest], true)?)
    }

    /// The guest's files when the ticket was sealed, if it was.
    pub fn sealed(&self, ticket: &str) -> Result<Option<Manifest>> {
        stored::read_array(&self.seal_file(ticket))?.map_or(Ok(None), |[digest]| self.base(&digest))
    }

    fn seal_file(&self, ticket: &str) -> PathBuf {
        self.ticket_file(ticket).with_extension("sealed")
    }

    pub fn close_ticket(&self, ticket: &str) -> Result<()> {
        stored::remove(&self.seal_file(ticket))?;
        Ok(stored::remove(&self.ticket_file(ticket))?)
    }

    /// Drops what no sync needs any more.
    pub fn tidy(&self) -> Result<()> {
        let mut needed = HashSet::new();
        for (ticket, metadata) in entries(&self.file("tickets")) {
            if age(&metadata) > TICKET_LIFE {
                stored::remove(&ticket)?;
            }
            needed.extend(stored::read_array(&ticket)?.map(|[digest]| self.base_file(&digest)));
        }
        let mut bases = entries(&self.file("bases"));
        bases.sort_by_cached_key(|base| age(&base.1));
        for (base, _) in bases.iter().skip(RECENT_BASES).filter(|base| !needed.contains(&base.0)) {
            stored::remove(base)?;
        }
        for (left_over, _) in
            entries(&self.file("scratch")).iter().filter(|entry| age(&entry.1) > SCRATCH_LIFE)
        {
            let _ = fs::remove_dir_all(left_over);
        }
        Ok(())
    }
}
