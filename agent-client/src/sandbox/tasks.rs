//! A config's tasks: checked, put in order, and told apart by whether they can be cached.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    path::{Path, PathBuf},
};

use super::{
    Result,
    clone::{CLONE, Cloning, clone_of, clone_source},
    config::{self, Config, words, wrong},
    graph::{Graph, entry_point},
    record::Done,
    settings::Settings,
};
use crate::{Command, sync::Listing};

pub struct Tasks {
    pub file: PathBuf,
    /// What the entry point uses, each after what it uses itself, and the cached ones first.
    pub steps: Vec<Step>,
    /// Where commands start, from the agent's working directory.
    pub directory: String,
    /// Set if the local tree is synced there.
    pub syncs_git: Option<bool>,
    /// The entry point's variables, which commands get.
    pub variables: Variables,
    /// Clones inside `directory`, from there.
    pub unsynced: Vec<String>,
    /// What the author may not expect.
    pub notes: Vec<String>,
}

pub struct Step {
    pub key: String,
    pub line: u64,
    pub uses: Vec<String>,
    /// Shell source; none for the local clone, whose work the sync does.
    pub source: Option<String>,
    /// It starts in the agent's working directory, and needs no file of the tree.
    pub is_clone: bool,
    pub filter: Option<Vec<String>>,
    pub variables: Variables,
    pub is_cached: bool,
    /// A hash of all that decides what it does, besides files.
    pub definition: String,
}

#[derive(Clone, Debug, Default)]
pub struct Variables {
    pub env: BTreeMap<String, String>,
    /// The names of host variables.
    pub secrets: Vec<String>,
}

impl Variables {
    /// Adds those that `command` does not set itself. `{workspace}` stands for `workspace`.
    pub fn apply(&self, mut command: Command, workspace: &str) -> Command {
        let plain =
            self.env.iter().map(|(name, value)| (name, value.replace("{workspace}", workspace)));
        for (name, value) in self.secret_values().chain(plain) {
            command.0.env.entry(name.clone()).or_insert(value);
        }
        command
    }

    pub fn secret_values(&self) -> impl Iterator<Item = (&String, String)> {
        self.secrets.iter().filter_map(|name| Some((name, env::var(name).ok()?)))
    }
}

impl Step {
    /// A hash of the files that it depends on.
    pub fn inputs(&self, files: &Listing) -> String {
        self.filter.as_ref().map(|globs| files.digest(globs)).unwrap_or_default()
    }
}

impl Tasks {
    /// The steps that have to run where those in `done` have, and the tree has `files`.
    pub fn due(&self, done: &BTreeMap<String, Done>, files: &Listing) -> Vec<&Step> {
        let mut due: Vec<&Step> = Vec::new();
        for step in &self.steps {
            let is_current = |done: &Done| {
                done.definition == step.definition && done.inputs.contains(&step.inputs(files))
            };
            if due.iter().any(|earlier| step.uses.contains(&earlier.key))
                || !done.get(&step.key).is_some_and(is_current)
            {
                due.push(step);
            }
        }
        due
    }

    pub fn check(config: &Config, repository: &Path, settings: &Settings) -> Result<Self> {
        let entry = entry_point(config)?;
        let order = Graph::of(config)?.order_for(entry)?;
        let mut tasks = Self {
            file: config.file.clone(),
            steps: Vec::new(),
            directory: String::new(),
            syncs_git: None,
            variables: variables(config, entry, repository, settings)?,
            unsynced: Vec::new(),
            notes: Vec::new(),
        };
        let (mut keeps_git_dir, mut remote_paths) = (false, Vec::new());
        for &task in &order {
            let source = match clone_of(config, task)? {
                None => task.run.as_ref().map(|run| run.value.clone()),
                Some(Cloning { path, keeps_git, remote }) => {
                    keeps_git_dir |= keeps_git;
                    match remote {
                        Some(remote) => {
                            remote_paths.push((task, path.clone()));
                            Some(clone_source(&path, remote, keeps_git))
                        }
                        None if tasks.syncs_git.replace(keeps_git).is_some() => {
                            let why = "the local tree is cloned already; use that task";
                            return Err(wrong(config, task, "call", why));
                        }
                        None => {
                            tasks.directory = path;
                            None
                        }
                    }
                }
            };
            tasks.steps.push(Step {
                key: task.key.value.clone(),
                line: task.key.referenced.line(),
                uses: words(&task.uses).to_vec(),
                source,
                is_clone: task.call.is_some(),
                filter: task.filter.as_ref().map(|_| words(&task.filter).to_vec()),
                variables: variables(config, task, repository, settings)?,
                is_cached: false,
                definition: String::new(),
            });
        }
        if !keeps_git_dir {
            let why = format!(
                "the entry point must depend on a task with `call: {CLONE}` that keeps its git \
                 directory; add one to its `use`, without `preserve-git-dir: false`"
            );
            return Err(wrong(config, entry, "use", why));
        }
        tasks.place_clones(config, remote_paths)?;
        for task in config.tasks.iter().filter(|task| task.key.value != entry.key.value) {
            if !order.iter().any(|used| used.key.value == task.key.value) {
                let key = &task.key.value;
                tasks
                    .notes
                    .push(format!("task {key} does not run: the entry point does not use it"));
            }
        }
        tasks.settle();
        Ok(tasks)
    }

    fn place_clones(
        &mut self,
        config: &Config,
        clones: Vec<(&config::Task, String)>,
    ) -> Result<()> {
        for (task, path) in &clones {
            if self.syncs_git.is_none() {
                self.directory.clone_from(&clones[0].1);
            } else if Path::new(&self.directory).starts_with(path) {
                let why = "the local tree goes there; give this clone a `path` of its own";
                return Err(wrong(config, task, "with", why));
            } else if let Ok(inside) = Path::new(path).strip_prefix(&self.directory) {
                self.unsynced.push(inside.to_string_lossy().into());
            }
        }
        Ok(())
    }

    /// Decides what is cached, and hashes each definition.
    fn settle(&mut self) {
        let mut cached = BTreeSet::new();
        for step in self.steps.iter().filter(|step| step.is_clone || step.filter.is_some()) {
            match step.uses.iter().find(|&key| !cached.contains(key)) {
                None => drop(cached.insert(step.key.clone())),
                Some(key) if !step.is_clone => self.notes.push(format!(
                    "task {} is not cached, because {key} is not; give that a `filter`, if only `[]`",
                    step.key
                )),
                Some(_) => {}
            }
        }
        // Another repository moves on, so it is cloned anew unless a cached task needs it.
        let mut needed = BTreeSet::new();
        for step in self.steps.iter_mut().rev() {
            let is_remote = step.is_clone && step.source.is_some();
            step.is_cached =
                cached.contains(&step.key) && (!is_remote || needed.contains(&step.key));
            if step.is_cached {
                needed.extend(step.uses.iter().cloned());
            }
            let Step { uses, source, filter, variables: Variables { env, secrets }, .. } = &*step;
            let all = serde_json::json!([uses, source, filter, env, secrets, self.directory]);
            step.definition = blake3::hash(all.to_string().as_bytes()).to_hex().to_string();
        }
        self.steps.sort_by_key(|step| !step.is_cached);
    }
}

fn variables(
    config: &Config,
    task: &config::Task,
    repository: &Path,
    settings: &Settings,
) -> Result<Variables> {
    let secrets = words(&task.secrets).to_vec();
    if let Some(name) = secrets.iter().find(|name| !settings.grants(repository, name)) {
        let why = format!(
            "{name} is not granted to this repository; if you trust it, add to {}:\n[secrets]\n\
             {repository:?} = [{name:?}]",
            settings.file.display()
        );
        return Err(wrong(config, task, "secrets", why));
    }
    Ok(Variables { env: task.env.clone(), secrets })
}
