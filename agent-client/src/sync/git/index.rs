//! The user's index: which files are tracked, and which of them git takes to be unchanged.

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};

use bytes::Bytes;
use guestd_proto::v1::GitIndexRow;
use guestd_worktree::{GIT_INDEX_FLAGS, Stamp, Table, Value, git_index_digest, path, stored};

use super::{Error, Repository, Result};

pub(super) const SUBMODULE: u32 = 0o160_000;

/// Listing a large index takes longer than a whole sync, so a summary is cached until it changes.
#[derive(Default)]
pub struct Index {
    pub repository: Option<Repository>,
    /// Every tracked path, in submodules too, with the stamp at which git saw it unchanged.
    pub tracked: Table<Stamp>,
    pub digest: Bytes,
    rows: OnceLock<Vec<GitIndexRow>>,
}

/// The files whose change would outdate a summary, each with its stamp.
type Watched = Vec<(PathBuf, Stamp)>;

fn stamp_of(file: &Path) -> Stamp {
    Stamp::of_path(file).unwrap_or_default()
}

impl Index {
    pub fn load(repository: Option<Repository>, cache: Option<&Path>) -> Result<Self> {
        let Some(repository) = repository else { return Ok(Self::default()) };
        if let Some((digest, tracked)) = cache.and_then(|cache| read_cache(cache, &repository)) {
            return Ok(Self {
                repository: Some(repository),
                tracked,
                digest,
                rows: OnceLock::new(),
            });
        }
        let (now, mut watched, mut stamps) = (Stamp::now(), Watched::new(), Vec::new());
        let rows = gather(&repository, b"", &mut watched, &mut stamps)?;
        let tracked =
            Table::default().edited(stamps.iter().map(|(path, stamp)| (&path[..], Some(*stamp))));
        let digest = Bytes::copy_from_slice(&git_index_digest(&rows));
        if let Some(cache) = cache.filter(|_| watched.iter().all(|file| file.1.is_settled(now))) {
            let watched = watched.iter().map(|(file, stamp)| {
                let mut field = Vec::new();
                stamp.write(&mut field);
                Bytes::from([&field, path::from_os(file)].concat())
            });
            stored::write(
                cache,
                [digest.clone(), tracked.as_bytes().clone()].into_iter().chain(watched),
                false,
            )?;
        }
        Ok(Self { repository: Some(repository), tracked, digest, rows: rows.into() })
    }

    /// The entries of the repository's own index, in its order.
    pub fn rows(&self) -> Result<&[GitIndexRow]> {
        if let (None, Some(repository)) = (self.rows.get(), &self.repository) {
            let _ = self.rows.set(list(repository)?.into_iter().map(|entry| entry.0).collect());
        }
        Ok(self.rows.get().map_or(&[], Vec::as_slice))
    }

    /// Whether git takes the file with this stamp to match the index.
    pub fn is_clean(&self, path: &[u8], stamp: Stamp) -> bool {
        let as_git_keeps_it =
            Stamp { inode: stamp.inode & 0xffff_ffff, size: stamp.size & 0xffff_ffff, ..stamp };
        self.tracked.get(path) == Some(as_git_keeps_it)
    }
}

fn read_cache(cache: &Path, repository: &Repository) -> Option<(Bytes, Table<Stamp>)> {
    let fields = stored::read(cache).ok()??;
    let [digest, tracked, watched @ ..] = &fields[..] else { return None };
    let unchanged = |field: &Bytes| {
        field
            .split_at_checked(Stamp::SIZE)
            .is_some_and(|(stamp, file)| Stamp::read(stamp) == stamp_of(path::as_os(file)))
    };
    let current = watched.first()?.ends_with(path::from_os(&repository.index_file))
        && watched.iter().all(unchanged);
    Some((digest.clone(), Table::from_bytes(current.then(|| tracked.clone())?)?))
}

fn gather(
    repository: &Repository,
    prefix: &[u8],
    watched: &mut Watched,
    stamps: &mut Vec<(Vec<u8>, Stamp)>,
) -> Result<Vec<GitIndexRow>> {
    let written = stamp_of(&repository.index_file);
    watched.push((repository.index_file.clone(), written));
    let mut rows = Vec::new();
    for (row, stamp) in list(repository)? {
        let path = path::join(prefix, &row.path);
        if row.mode == SUBMODULE {
            let directory = repository.root.join(path::as_os(&row.path));
            match Repository::nested_at(&directory)? {
                Some(submodule) => _ = gather(&submodule, &path, watched, stamps)?,
                None => watched.push((directory.join(".git"), stamp_of(&directory.join(".git")))),
            }
        } else if path.len() <= path::MAX_BYTES {
            // A file as young as the index may have changed again within the same tick.
            stamps.push((
                path,
                if stamp.modified_ns < written.modified_ns { stamp } else { Stamp::default() },
            ));
        }
        rows.push(row);
    }
    Ok(rows)
}

fn list(repository: &Repository) -> Result<Vec<(GitIndexRow, Stamp)>> {
    let output = repository.git("ls-files").args(["-z", "--stage", "--debug"]).run()?;
    let (mut rest, mut entries) = (&output[..], Vec::new());
    while !rest.is_empty() {
        let message =
            "its listing of the index has a form that this version of guestd does not know";
        entries.push(
            parse(&mut rest).ok_or_else(|| Error::Git {
                command: "ls-files".into(),
                message: message.into(),
            })?,
        );
    }
    Ok(entries)
}

/// Reads `MODE ID STAGE\tPATH\0` and the five lines of times, sizes and flags after it.
fn parse<'a>(rest: &mut &'a [u8]) -> Option<(GitIndexRow, Stamp)> {
    let mut until = |end: u8| -> Option<&'a [u8]> {
        let (field, after) = rest.split_at(rest.iter().position(|&byte| byte == end)?);
        *rest = &after[1..];
        Some(field)
    };
    let number = |field: &[u8], radix| u32::from_str_radix(str::from_utf8(field).ok()?, radix).ok();
    let (mode, object_id) = (number(until(b' ')?, 8)?, hex::decode(until(b' ')?).ok()?.into());
    let path = until(b'\t').and_then(|_| until(0)).map(Bytes::copy_from_slice)?;
    let mut field = |label: &str, end| until(end)?.strip_prefix(label.as_bytes());
    let mut time = |label| {
        let (seconds, nanos) = str::from_utf8(field(label, b'\n')?).ok()?.split_once(':')?;
        Some(Stamp::nanos(seconds.parse().ok()?, nanos.parse().ok()?))
    };
    let (changed_ns, modified_ns) = (time("  ctime: ")?, time("  mtime: ")?);
    let inode = field("  dev: ", b'\t').and_then(|_| number(field("ino: ", b'\n')?, 10))?.into();
    let size = field("  uid: ", b'\n').and_then(|_| number(field("  size: ", b'\t')?, 10))?.into();
    let flags = number(field("flags: ", b'\n')?, 16)? & GIT_INDEX_FLAGS;
    Some((
        GitIndexRow { path, mode, object_id, flags, clean: false },
        Stamp { inode, size, modified_ns, changed_ns },
    ))
}
