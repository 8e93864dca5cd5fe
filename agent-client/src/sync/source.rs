//! What a push sends: the work tree as it is, or a checkout of HEAD.

use guestd_proto::v1::IgnoreRules;
use guestd_worktree::{Globs, Scan, ScanCache, Scanner, Tree};
use tempfile::TempDir;

use super::{
    LocalTree, Result,
    git::{Index, Repository},
};

pub(super) struct Source<'a> {
    pub local: &'a LocalTree,
    pub tree: Tree,
    pub index: Index,
    /// Without those of single directories, which only a scan finds.
    pub rules: IgnoreRules,
    checkout: Option<TempDir>,
}

impl<'a> Source<'a> {
    pub fn work_tree(local: &'a LocalTree) -> Result<Self> {
        let index = Index::load(local.repository.clone(), Some(&local.store.file("index")))?;
        let rules = local
            .repository
            .as_ref()
            .map(Repository::ignore_rules)
            .transpose()?
            .unwrap_or_default();
        Ok(Self { local, tree: Tree::open(&local.root)?, index, rules, checkout: None })
    }

    /// The work tree if there is no commit.
    pub fn head(local: &'a LocalTree) -> Result<Self> {
        let scratch = local.store.scratch()?;
        let checkout =
            local.repository.as_ref().map(|repository| repository.check_out_head(scratch.path()));
        let Some(checkout) = checkout.transpose()?.flatten() else { return Self::work_tree(local) };
        let (tree, rules) = (Tree::open(&checkout.root)?, checkout.ignore_rules()?);
        Ok(Self {
            local,
            tree,
            index: Index::load(Some(checkout), None)?,
            rules,
            checkout: Some(scratch),
        })
    }

    /// The files that `globs` select, or all if there are none.
    pub fn scan(&self, globs: &[String]) -> Result<(Scan, ScanCache)> {
        let mut cache = if self.is_work_tree() {
            ScanCache::load(&self.local.store.file("scan"))
        } else {
            ScanCache::default()
        };
        let never = &self.local.off_limits();
        let mut scan =
            Scanner { tree: &self.tree, rules: &self.rules, forced: &self.index.tracked, never }
                .scan(&mut cache)?;
        if !globs.is_empty() {
            let globs = Globs::new(globs);
            scan.manifest = scan.manifest.filtered(|path| globs.selects(path));
        }
        Ok((scan, cache))
    }

    pub fn is_work_tree(&self) -> bool {
        self.checkout.is_none()
    }
}
