//! A work tree and the config file that goes with it.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use guestd_worktree::At;
use nix::unistd::geteuid;

use super::{Result, Sandbox, SandboxError, Sandboxes, plan::Plan};
use crate::sync::LocalTree;

pub(super) const CONFIG_DIRECTORY: &str = ".guestd";
pub(super) const CONFIG_FILE: &str = "sandbox.yml";

/// What a sandbox is made from and for.
#[derive(Clone)]
pub struct Project {
    pub(super) tree: LocalTree,
    pub(super) config: PathBuf,
    /// Read when first needed, so that a sandbox with a broken config can still be stopped.
    plan: Arc<OnceLock<Plan>>,
}

impl Sandboxes {
    /// The project that holds `directory`. `config` is a file, or the name of one in the config
    /// directory, which is `config_directory` or else the nearest `.guestd` on the way up.
    pub async fn project(
        &self,
        directory: impl Into<PathBuf>,
        config: Option<&Path>,
        config_directory: Option<&Path>,
    ) -> Result<Project> {
        let mut tree = LocalTree::find(directory, self.home()).await?;
        let here = tree.root().join(tree.subdirectory());
        let name = config.unwrap_or(Path::new(CONFIG_FILE));
        let inside = |directory: PathBuf| {
            let names = [name.into(), name.with_extension("yml"), name.with_extension("yaml")];
            names.into_iter().map(|name: PathBuf| directory.join(name)).find(|file| file.is_file())
        };
        // Without a repository to stop at, another user's directory could be anywhere above.
        let is_ours = |above: &&Path| match tree.is_repository() {
            true => above.starts_with(tree.root()),
            false => {
                *above == here || above.metadata().is_ok_and(|it| it.uid() == geteuid().as_raw())
            }
        };
        let given = config.map(|config| here.join(config)).filter(|file| file.is_file());
        let (top, file) = match (given, config_directory) {
            (Some(file), _) => Some((None, file)),
            (None, Some(directory)) => inside(here.join(directory)).map(|file| (None, file)),
            (None, None) => (here.ancestors().take_while(is_ours))
                .find_map(|above| Some((Some(above), inside(above.join(CONFIG_DIRECTORY))?))),
        }
        .ok_or_else(|| {
            let place = config_directory.map_or_else(
                || format!("a {CONFIG_DIRECTORY} directory in or above {}", here.display()),
                |directory| directory.display().to_string(),
            );
            let name = name.display();
            SandboxError::Config(format!(
                "there is no {name} in {place}; `guestctl sandbox init` makes one"
            ))
        })?;
        if let Some(top) = top.filter(|_| !tree.is_repository()) {
            tree = tree.widened_to(top)?;
        }
        // The file itself stays as it is named, even if it is a link.
        let folder = file.parent().unwrap_or(&file);
        let config = folder.canonicalize().at(folder)?.join(file.file_name().unwrap_or_default());
        Ok(Project { tree, config, plan: Arc::default() })
    }
}

impl Sandbox {
    /// The project to use it with: the work tree that holds `directory` if that is one of its
    /// repository, and otherwise the one that it was made for.
    pub async fn project(&self, directory: impl Into<PathBuf>) -> Result<Project> {
        let (record, home) = (&self.record, self.all.home());
        let mut tree = LocalTree::find(directory, home).await?;
        if !tree.is_repository() && tree.root().starts_with(&record.root) {
            tree = tree.widened_to(&record.root)?;
        } else if tree.repository() != record.repository {
            tree = LocalTree::find(&record.root, home).await?;
        }
        let inside = record.config.strip_prefix(&record.root).unwrap_or(&record.config);
        Ok(Project { config: tree.root().join(inside), tree, plan: Arc::default() })
    }
}

impl Project {
    pub(super) fn plan(&self, all: &Sandboxes) -> Result<&Plan> {
        if let Some(plan) = self.plan.get() {
            return Ok(plan);
        }
        let plan = Plan::read(&self.config, self.tree.repository(), all.settings())?;
        Ok(self.plan.get_or_init(|| plan))
    }
}
