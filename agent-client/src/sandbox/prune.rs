//! Finding the sandboxes that no one needs any more.

use std::{fmt, time::Duration};

use serde::Serialize;

use super::{Result, Sandbox, Sandboxes, folder::remove_tree, keeper::idle_time, store::is_hidden};
use crate::sync::{LocalTree, entries};

/// Why a sandbox can go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Unused {
    Failed,
    TreeDeleted,
    BranchDeleted,
    LongUnused,
}

impl fmt::Display for Unused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Failed => "its setup failed",
            Self::TreeDeleted => "its work tree is gone",
            Self::BranchDeleted => "its branch is gone",
            Self::LongUnused => "long unused",
        })
    }
}

impl Sandboxes {
    /// The sandboxes that have failed, have lost their work tree or branch, or were last used more
    /// than `age` ago. None of them is busy.
    pub async fn unused(&self, age: Duration) -> Result<Vec<(Sandbox, Unused)>> {
        let mut unused = Vec::new();
        for sandbox in self.list() {
            if let Some(why) = sandbox.why_unused(age).await
                && !sandbox.is_busy().await?
            {
                unused.push((sandbox, why));
            }
        }
        Ok(unused)
    }

    /// Clears away what killed processes have left, and has the cache fit its limit.
    pub async fn tidy(&self) -> Result<()> {
        for sandbox in self.list() {
            let lock = sandbox.folder.change_lock()?;
            if lock.try_lock().is_ok() && sandbox.folder.keeper().is_none() {
                sandbox.halt().await?;
            }
        }
        self.trim_cache().await?;
        let _lock = self.lock().await?;
        let mut left_over =
            entries(&self.directory()).into_iter().filter(|(path, _)| is_hidden(path));
        left_over.try_for_each(|(path, _)| remove_tree(&path))
    }
}

impl Sandbox {
    async fn why_unused(&self, age: Duration) -> Option<Unused> {
        let record = &self.record;
        if record.failure.is_some() {
            return Some(Unused::Failed);
        } else if record.root.try_exists().is_ok_and(|exists| !exists) {
            return Some(Unused::TreeDeleted);
        } else if let Some(branch) = &record.branch
            && let Ok(tree) = LocalTree::find(&record.root, self.all.home()).await
            && tree.has_branch(branch).await.is_ok_and(|has_it| !has_it)
        {
            return Some(Unused::BranchDeleted);
        }
        self.folder.last_used().elapsed().is_ok_and(|time| time > age).then_some(Unused::LongUnused)
    }

    async fn is_busy(&self) -> Result<bool> {
        if self.folder.is_changing() || self.folder.use_lock()?.try_lock().is_err() {
            return Ok(true);
        }
        let Some((_, super::folder::Phase::Up(endpoint))) = self.folder.keeper() else {
            return Ok(false);
        };
        let client = endpoint.client()?.reconnect_timeout(Duration::ZERO).connect_lazily()?;
        Ok(idle_time(&client).await.map_or(true, |idle| idle.is_zero()))
    }
}
