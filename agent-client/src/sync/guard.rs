//! Keeps a pull from handing the host's git anything to run.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Component, Path, PathBuf},
};

use guestd_worktree::{Tree, path};

use super::{LocalTree, Result, git::Repository};

/// The names by which git knows a directory for a repository, and the file that it then obeys.
const REPOSITORY_NAMES: [&str; 5] = ["HEAD", "commondir", "objects", "refs", "config"];

/// How the names of git's hooks begin.
const HOOK_PREFIXES: [&str; 12] = [
    "pre-",
    "post-",
    "prepare-",
    "commit-",
    "applypatch-",
    "reference-",
    "push-",
    "proc-",
    "sendemail-",
    "fsmonitor-",
    "p4-",
    "update",
];

const MAX_LINKS: usize = 40;

/// Paths are compared in lower case, since the file system may do so.
pub(super) struct Guard {
    tree: Tree,
    /// What may not change, nor anything below it, nor become a link or a file above it.
    protected: Vec<Vec<u8>>,
    /// Work trees whose own top directory is their hooks directory.
    hooks_at_top: Vec<Vec<u8>>,
    /// Those of the paths and directories that the pull brings which have one of [`REPOSITORY_NAMES`].
    arriving: HashSet<Vec<u8>>,
    is_repository: HashMap<Vec<u8>, bool>,
}

fn is_repository_name(name: &[u8]) -> bool {
    REPOSITORY_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
}

impl Guard {
    pub fn new<'a>(
        local: &LocalTree,
        tree: Tree,
        arriving: impl Iterator<Item = &'a [u8]>,
    ) -> Self {
        let steps = arriving.flat_map(|path| path::ancestors(path).chain([path]));
        let arriving = steps
            .filter(|step| is_repository_name(path::split(step).1))
            .map(<[u8]>::to_ascii_lowercase)
            .collect();
        let protected = local.off_limits().iter().map(|path| path.to_ascii_lowercase()).collect();
        Self { tree, protected, hooks_at_top: Vec::new(), arriving, is_repository: HashMap::new() }
    }

    /// Whether a change to `path` must be held back.
    pub fn holds(&mut self, path: &[u8]) -> Result<bool> {
        let top = path::parts(path).next().unwrap_or_default();
        let mut held = self.visit(b"")? && is_repository_name(top);
        for directory in path::ancestors(path) {
            held = held || self.visit(directory)?;
        }
        let path = path.to_ascii_lowercase();
        let (directory, name) = path::split(&path);
        let is_hook = || {
            !name.contains(&b'.')
                && HOOK_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
        };
        Ok(held
            || self.protected.iter().any(|protected| {
                path::is_within(&path, protected) || path::is_within(protected, &path)
            })
            || (self.hooks_at_top.iter().any(|top| top == directory) && is_hook()))
    }

    /// Learns what the work tree at `directory`, if it is one, needs protected. Says whether git
    /// would take the directory itself for a repository, now or after the pull.
    fn visit(&mut self, directory: &[u8]) -> Result<bool> {
        if let Some(&known) = self.is_repository.get(directory) {
            return Ok(known);
        }
        let mut exists = |name: &str| {
            self.tree.stat(&path::join(directory, name.as_bytes())).is_ok_and(|stat| stat.is_some())
        };
        let is_work_tree = exists(".git");
        let mut has = |name: &str| {
            exists(name)
                || self
                    .arriving
                    .contains(&path::join(directory, name.as_bytes()).to_ascii_lowercase())
        };
        let is_repository = has("HEAD") && (has("commondir") || (has("objects") && has("refs")));
        // Where git refuses to work, it runs nothing either.
        if is_work_tree
            && let Ok(Some(repository)) = Repository::nested_at(&self.tree.locate(directory))
        {
            if fs::canonicalize(repository.hooks_dir()).is_ok_and(|hooks| hooks == repository.root)
            {
                self.hooks_at_top.push(directory.to_ascii_lowercase());
            }
            repository.sensitive_paths().iter().for_each(|sensitive| self.protect(sensitive));
        }
        self.is_repository.insert(directory.to_vec(), is_repository);
        Ok(is_repository)
    }

    /// Protects where `location` leads, and every link of the tree on the way there.
    fn protect(&mut self, location: &Path) {
        let (mut reached, mut ahead) = (PathBuf::new(), location.to_owned());
        let mut steps = Vec::new();
        while let Some(part) = ahead.components().next() {
            match part {
                Component::ParentDir => _ = reached.pop(),
                part => reached.push(part),
            }
            ahead = ahead.components().skip(1).collect();
            if let Some(target) = fs::read_link(&reached).ok().filter(|_| steps.len() < MAX_LINKS) {
                steps.push(reached.clone());
                reached.pop();
                ahead = target.join(ahead);
            }
        }
        let inside = steps
            .iter()
            .chain([&reached])
            .filter_map(|step| step.strip_prefix(self.tree.location()).ok());
        self.protected.extend(
            inside
                .map(|step| path::from_os(step).to_ascii_lowercase())
                .filter(|step| !step.is_empty()),
        );
    }
}
