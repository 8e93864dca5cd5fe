//! What a sync did.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use guestd_worktree::path;
use serde::{Serialize, Serializer};

/// A path from the root of the tree. It prints with control characters escaped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TreePath(Vec<u8>);

impl TreePath {
    /// The exact path.
    pub fn as_path(&self) -> &Path {
        path::as_os(&self.0)
    }
}

impl From<&[u8]> for TreePath {
    fn from(path: &[u8]) -> Self {
        Self(path.to_vec())
    }
}

impl fmt::Display for TreePath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&path::quote(&self.0))
    }
}

impl Serialize for TreePath {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => out.serialize_str(text),
            Err(_) => out.collect_str(self),
        }
    }
}

pub(super) fn serialize_path<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
    TreePath::from(path::from_os(path)).serialize(out)
}

fn serialize_saved<S: Serializer>(path: &Option<PathBuf>, out: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(|path| TreePath::from(path::from_os(path))).serialize(out)
}

/// Why a change from the sandbox was not applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// Both sides changed the file, and the changes do not merge.
    BothChanged,
    /// The local file is ignored, so the sandbox never had it.
    NotSynced,
    /// A local directory, file or link stands where the change needs something else.
    InTheWay,
    /// The local file cannot be read or written.
    NotWritable,
    /// The host's git might run it, or take it for a repository or for settings.
    GitCouldRunIt,
}

/// A change from the sandbox that was not applied. The local file is untouched.
#[derive(Clone, Debug, Serialize)]
pub struct Conflict {
    /// Where.
    pub path: TreePath,
    /// Why.
    pub reason: Reason,
    /// The sandbox's version; `None` if the sandbox deleted the file.
    #[serde(serialize_with = "serialize_saved")]
    pub saved: Option<PathBuf>,
}

/// Files in the sandbox that gave way to a push.
#[derive(Clone, Debug, Serialize)]
pub struct SetAside {
    /// How many files and whole directories.
    pub count: u64,
    /// The directory of the sandbox that holds them now.
    pub directory: String,
}

/// All that the pushes and pulls of one session did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Paths written or deleted in the sandbox.
    pub sent: Vec<TreePath>,
    /// Paths written or deleted locally.
    pub received: Vec<TreePath>,
    /// Those of `received` in which both sides' edits were combined.
    pub merged: Vec<TreePath>,
    /// Changes that clash with local content.
    pub conflicts: Vec<Conflict>,
    /// Changes that were not applied for the safety of the host's git.
    pub held_back: Vec<Conflict>,
    /// Local files not sent, because they were ignored until the sandbox changed a `.gitignore`.
    pub withheld: Vec<TreePath>,
    /// Paths that one side cannot read. They count as unchanged.
    pub unreadable: Vec<TreePath>,
    /// What gave way in the sandbox.
    pub set_aside: Vec<SetAside>,
    /// Refs of the sandbox that keep commits made there.
    pub kept_refs: Vec<String>,
    /// One for each pull that replaced or deleted local files.
    pub backups: Vec<BackupMade>,
}

/// A backup that a pull made.
#[derive(Clone, Debug, Serialize)]
pub struct BackupMade {
    /// Its name for [`LocalTree::restore`](super::LocalTree::restore).
    pub id: String,
    /// Those of its files that were uncommitted work.
    pub uncommitted: Vec<TreePath>,
}

const MAX_LINES_OF_A_KIND: usize = 20;

/// The first few of `items`, and how many more there are.
fn some_of(items: &[impl ToString]) -> String {
    let shown = items.iter().take(3).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if items.len() > 3 { format!("{shown} and {} more", items.len() - 3) } else { shown }
}

impl Conflict {
    fn note(&self) -> String {
        let (what, why) = match self.reason {
            Reason::BothChanged => ("conflict in", "it also changed here"),
            Reason::NotSynced => ("conflict in", "your file is ignored and was never synced"),
            Reason::InTheWay => ("conflict in", "something else is in its place here"),
            Reason::NotWritable => ("conflict in", "it cannot be written here"),
            Reason::GitCouldRunIt => ("held back", "git on this machine could run it"),
        };
        let theirs = match &self.saved {
            Some(saved) => format!("the sandbox's version is {}", path::quote_os(saved)),
            None => "the sandbox deleted it".into(),
        };
        format!("{what} {}: {why}; yours is untouched, and {theirs}", self.path)
    }
}

impl Report {
    /// Adds what happened `later`.
    pub fn extend(&mut self, later: Self) {
        self.sent.extend(later.sent);
        self.received.extend(later.received);
        self.merged.extend(later.merged);
        self.conflicts.extend(later.conflicts);
        self.held_back.extend(later.held_back);
        self.withheld.extend(later.withheld);
        self.set_aside.extend(later.set_aside);
        self.kept_refs.extend(later.kept_refs);
        self.backups.extend(later.backups);
        self.note_unreadable(later.unreadable.iter().map(|path| &path.0[..]));
    }

    pub(super) fn note_unreadable<'a>(&mut self, paths: impl Iterator<Item = &'a [u8]>) {
        self.unreadable.extend(paths.map(Into::into));
        self.unreadable.sort();
        self.unreadable.dedup();
    }

    /// What a person should be told, a line each. A plain sync has none.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for SetAside { count, directory } in &self.set_aside {
            notes.push(format!(
                "set aside {count} of the sandbox's own files, in {directory} there"
            ));
        }
        if !self.kept_refs.is_empty() {
            notes.push(format!(
                "commits made in the sandbox stay there, at {}",
                some_of(&self.kept_refs)
            ));
        }
        if !self.withheld.is_empty() {
            notes.push(format!(
                "not sent: {}, ignored until the sandbox changed a .gitignore; undo that change, or run `guestctl sync accept`",
                some_of(&self.withheld)
            ));
        }
        if !self.unreadable.is_empty() {
            notes.push(format!(
                "not synced, for lack of permission to read: {}",
                some_of(&self.unreadable)
            ));
        }
        if !self.merged.is_empty() {
            notes
                .push(format!("merged your edits with the sandbox's in {}", some_of(&self.merged)));
        }
        for BackupMade { id, uncommitted } in
            self.backups.iter().filter(|backup| !backup.uncommitted.is_empty())
        {
            notes.push(format!(
                "the sandbox deleted or replaced uncommitted content in {}; for {} days, `guestctl sync restore {id}` brings it back",
                some_of(uncommitted),
                super::KEPT_FOR.as_secs() / 86_400
            ));
        }
        for all in [&self.held_back, &self.conflicts] {
            notes.extend(all.iter().take(MAX_LINES_OF_A_KIND).map(Conflict::note));
            if all.len() > MAX_LINES_OF_A_KIND {
                notes.push(format!(
                    "and {} more like those; `--output json` lists all",
                    all.len() - MAX_LINES_OF_A_KIND
                ));
            }
        }
        notes
    }
}
