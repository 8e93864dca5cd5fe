//! The tree on the host.

use std::{
    fs,
    path::{Path, PathBuf},
};

use guestd_worktree::{At, path};

use super::{
    Backup, Listing, Result, TreePath, backups, git::Repository, source::Source, store::Store,
    unblock, unignored::FormerRules,
};

/// A git work tree, or a plain directory, and the place in it where commands start.
#[derive(Clone, Debug)]
pub struct LocalTree {
    pub(super) root: PathBuf,
    pub(super) subdirectory: PathBuf,
    pub(super) repository: Option<Repository>,
    pub(super) home: PathBuf,
    pub(super) store: Store,
    branch: Option<String>,
}

impl LocalTree {
    /// The work tree that holds `directory`, or `directory` itself if it is in none. State and
    /// backups go under `home`; see [`crate::home`].
    pub async fn find(directory: impl Into<PathBuf>, home: impl Into<PathBuf>) -> Result<Self> {
        let (directory, home): (PathBuf, PathBuf) = (directory.into(), home.into());
        unblock(move || {
            let directory = fs::canonicalize(&directory).at(directory)?;
            let repository = Repository::discover(&directory)?;
            let root =
                repository.as_ref().map_or(&directory, |repository| &repository.root).clone();
            let subdirectory = directory.strip_prefix(&root).unwrap_or(Path::new("")).to_owned();
            let branch = repository.as_ref().map(Repository::branch).transpose()?.flatten();
            let branch = branch
                .map(|branch| branch.strip_prefix("refs/heads/").unwrap_or(&branch).to_owned());
            let store = Store::open(&home, &root)?;
            Ok(Self {
                home: fs::canonicalize(&home).at(home)?,
                root,
                subdirectory,
                repository,
                store,
                branch,
            })
        })
        .await
    }

    /// The top of the tree, without links.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where commands start, from the root.
    pub fn subdirectory(&self) -> &Path {
        &self.subdirectory
    }

    /// The branch that was checked out when the tree was found; `None` on a detached HEAD or
    /// without git.
    pub fn branch(&self) -> Option<&str> {
        self.branch.as_deref()
    }

    /// Whether it is a git work tree.
    pub fn is_repository(&self) -> bool {
        self.repository.is_some()
    }

    /// What all work trees of its repository have in common: the main one's root, as a rule.
    pub fn repository(&self) -> &Path {
        let Some(Repository { common_dir, .. }) = &self.repository else { return &self.root };
        common_dir.parent().filter(|_| common_dir.ends_with(".git")).unwrap_or(common_dir)
    }

    /// Whether its repository has a branch of this name.
    pub async fn has_branch(&self, name: &str) -> Result<bool> {
        if self.branch() == Some(name) {
            return Ok(true);
        }
        let (repository, name) = (self.repository.clone(), name.to_owned());
        unblock(move || repository.map_or(Ok(false), |it| it.has_branch(&name))).await
    }

    /// A plain directory as a part of `top`, which holds it.
    pub(crate) fn widened_to(self, top: &Path) -> Result<Self> {
        let subdirectory = self.root.strip_prefix(top).unwrap_or(Path::new("")).to_owned();
        Ok(Self { store: Store::open(&self.home, top)?, root: top.into(), subdirectory, ..self })
    }

    /// The files that a push would send, or with `head_only` those of HEAD.
    pub async fn listing(&self, head_only: bool) -> Result<Listing> {
        let tree = self.clone();
        unblock(move || {
            let source = if head_only { Source::head(&tree) } else { Source::work_tree(&tree) }?;
            let (scan, mut cache) = source.scan(&[])?;
            if source.is_work_tree() {
                cache.save(&tree.store.file("scan"))?;
            }
            Ok(Listing(scan.manifest))
        })
        .await
    }

    /// Takes the `.gitignore` changes that came from sandboxes as the user's own, so that the files
    /// which they no longer ignore are sent. Says whether there were any.
    pub async fn accept_ignore_changes(&self) -> Result<bool> {
        let tree = self.clone();
        unblock(move || FormerRules::accept(&tree.store)).await
    }

    /// This tree's backups, newest first.
    pub async fn backups(&self) -> Result<Vec<Backup>> {
        let tree = self.clone();
        unblock(move || backups::list(&tree)).await
    }

    /// Puts back the files of a backup (the newest if `id` is `None`): all, or those in `paths`,
    /// which start at the subdirectory. Gives the paths restored, and the id of a new backup if
    /// they replaced anything.
    pub async fn restore(
        &self,
        id: Option<String>,
        paths: Vec<PathBuf>,
    ) -> Result<(Vec<TreePath>, Option<String>)> {
        let tree = self.clone();
        unblock(move || backups::restore(&tree, id, &paths)).await
    }

    /// Directories inside the tree that are no part of it: git's, under any name, and our own.
    pub(super) fn off_limits(&self) -> Vec<Vec<u8>> {
        let git = self
            .repository
            .iter()
            .flat_map(|repository| [repository.git_dir.clone(), repository.common_dir.clone()]);
        git.chain([self.home.clone(), self.home.join("sync")])
            .filter_map(|directory| {
                Some(path::from_os(directory.strip_prefix(&self.root).ok()?).to_vec())
            })
            .filter(|directory| !directory.is_empty())
            .collect()
    }
}
