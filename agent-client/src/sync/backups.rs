//! Copies of the local files that a pull replaced or deleted, and of the changes that it did not apply.

use std::{
    fs,
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use guestd_proto::v1::IgnoreRules;
use guestd_worktree::{
    Forced, Found, Manifest, ScanCache, Scanner, Tree, copy::relocate, path, stored,
};
use serde::Serialize;

use super::{
    Error, LocalTree, Result, TreePath,
    store::{entries, make_private},
};

/// How long a backup is kept.
pub const KEPT_FOR: Duration = Duration::from_secs(14 * 86_400);

const YOURS: &str = "yours";
const SANDBOX: &str = "sandbox";

/// The local files that one session or one restore replaced or deleted.
#[derive(Clone, Debug, Serialize)]
pub struct Backup {
    /// Its name for [`LocalTree::restore`].
    pub id: String,
    /// When it was made, in RFC 3339.
    pub date: String,
    /// The label of the session that made it.
    pub label: String,
    /// Where the files are, under their own paths.
    #[serde(serialize_with = "super::report::serialize_path")]
    pub directory: PathBuf,
    /// The files.
    pub files: Vec<TreePath>,
}

/// Fills one backup, which exists from its first file on.
pub(super) struct Keeper {
    pub id: String,
    all: PathBuf,
    root: PathBuf,
    label: String,
    trees: Option<(Tree, Tree)>,
}

fn folder(local: &LocalTree) -> PathBuf {
    local.home.join("sync/backups")
}

/// A backup's tree, date and label.
fn about(backup: &Path) -> Option<(PathBuf, SystemTime, String)> {
    let [root, date, label] = stored::read_array(&backup.join("about")).ok()??;
    let date = humantime::parse_rfc3339(str::from_utf8(&date).ok()?).ok()?;
    Some((path::as_os(&root).into(), date, String::from_utf8_lossy(&label).into()))
}

/// Removes the backups of every tree that have had their time.
pub(super) fn expire(local: &LocalTree) {
    let is_old = |date: SystemTime| date.elapsed().is_ok_and(|age| age > KEPT_FOR);
    for (backup, metadata) in entries(&folder(local)) {
        if metadata.modified().is_ok_and(is_old) {
            let _ = fs::remove_dir_all(backup);
        }
    }
}

impl Keeper {
    pub fn new(local: &LocalTree, label: &str) -> Self {
        let id = guestd_proto::random_id()[..10].into();
        Self { id, all: folder(local), root: local.root.clone(), label: label.into(), trees: None }
    }

    fn trees(&mut self) -> Result<&mut (Tree, Tree)> {
        let trees = match self.trees.take() {
            Some(trees) => trees,
            None => {
                let backup = self.all.join(&self.id);
                make_private(&backup)?;
                let date = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
                stored::write(
                    &backup.join("about"),
                    [path::from_os(&self.root), date.as_bytes(), self.label.as_bytes()],
                    false,
                )?;
                (Tree::create(backup.join(YOURS))?, Tree::create(backup.join(SANDBOX))?)
            }
        };
        Ok(self.trees.insert(trees))
    }

    /// Where local files go.
    pub fn yours(&mut self) -> Result<&mut Tree> {
        Ok(&mut self.trees()?.0)
    }

    /// Where the sandbox's versions go.
    pub fn theirs(&mut self) -> Result<&mut Tree> {
        Ok(&mut self.trees()?.1)
    }
}

struct Everything;

impl Forced for Everything {
    fn has(&self, _: &[u8]) -> bool {
        true
    }

    fn has_below(&self, _: &[u8]) -> bool {
        true
    }
}

fn contents(tree: &Tree) -> Result<Manifest> {
    let scanner = Scanner { tree, rules: &IgnoreRules::default(), forced: &Everything, never: &[] };
    Ok(scanner.scan(&mut ScanCache::default())?.manifest)
}

/// The backups of this tree that hold local files, newest first, with their files not yet listed.
fn find(local: &LocalTree) -> Vec<Backup> {
    let describe = |(backup, _): (PathBuf, _)| {
        let (_, date, label) = about(&backup).filter(|about| about.0 == local.root)?;
        let (id, directory) = (backup.file_name()?.to_string_lossy().into(), backup.join(YOURS));
        fs::read_dir(&directory).ok()?.next()?.ok()?;
        Some((
            date,
            Backup {
                id,
                date: humantime::format_rfc3339_seconds(date).to_string(),
                label,
                directory,
                files: Vec::new(),
            },
        ))
    };
    let mut backups: Vec<_> = entries(&folder(local)).into_iter().filter_map(describe).collect();
    backups.sort_by_key(|backup| std::cmp::Reverse(backup.0));
    backups.into_iter().map(|backup| backup.1).collect()
}

pub(super) fn list(local: &LocalTree) -> Result<Vec<Backup>> {
    expire(local);
    let with_files = |backup: Backup| {
        let files =
            contents(&Tree::open(&backup.directory)?)?.iter().map(|row| row.0.into()).collect();
        Ok(Backup { files, ..backup })
    };
    find(local).into_iter().map(with_files).collect()
}

/// `given`, which starts at the subdirectory or is absolute, as a path in the tree.
fn in_tree(local: &LocalTree, given: &Path) -> Vec<u8> {
    let mut whole = PathBuf::new();
    for part in local.root.join(&local.subdirectory).join(given).components() {
        match part {
            Component::ParentDir => _ = whole.pop(),
            part => whole.push(part),
        }
    }
    path::from_os(whole.strip_prefix(&local.root).unwrap_or(&whole)).to_vec()
}

pub(super) fn restore(
    local: &LocalTree,
    id: Option<String>,
    only: &[PathBuf],
) -> Result<(Vec<TreePath>, Option<String>)> {
    let _lock = local.store.lock()?;
    let Some(backup) =
        find(local).into_iter().find(|backup| id.as_ref().is_none_or(|id| *id == backup.id))
    else {
        let named = id.map(|id| format!(" {id:?}")).unwrap_or_default();
        return Err(Error::NotFound(format!(
            "{} has no backup{named}; see `guestctl sync backups`",
            path::quote_os(&local.root)
        )));
    };
    let (mut kept, mut tree) = (Tree::open(&backup.directory)?, Tree::open(&local.root)?);
    let (files, only) =
        (contents(&kept)?, only.iter().map(|given| in_tree(local, given)).collect::<Vec<_>>());
    if let Some(missing) =
        only.iter().find(|wanted| !files.iter().any(|row| path::is_within(row.0, wanted)))
    {
        return Err(Error::NotFound(format!(
            "backup {} does not hold {}; see `guestctl sync backups`",
            backup.id,
            path::quote(missing)
        )));
    }
    let (mut keeper, mut restored) =
        (Keeper::new(local, &format!("restore {}", backup.id)), Vec::new());
    for (path, entry) in files
        .iter()
        .filter(|row| only.is_empty() || only.iter().any(|wanted| path::is_within(row.0, wanted)))
    {
        let found = tree.examine(path, |_| None)?;
        match found {
            Found::Nothing => {}
            Found::Item(item) if item.entry == entry => continue,
            Found::Item(_) => tree.keep_in(path, keeper.yours()?)?,
            Found::Directory if tree.remove_hollow(path) => {}
            Found::Directory | Found::Special => relocate(&mut tree, path, keeper.yours()?)?,
            Found::Blocked(length) => relocate(&mut tree, &path[..length], keeper.yours()?)?,
        }
        if !kept.copy_to(path, &mut tree, found.item().into())? {
            return Err(guestd_worktree::Error::Io {
                path: tree.locate(path),
                cause: std::io::Error::other("it changed meanwhile; run again"),
            }
            .into());
        }
        restored.push(path.into());
    }
    Ok((restored, keeper.trees.is_some().then_some(keeper.id)))
}
