//! A project whose sandboxes are destroyed with it.

use std::{
    fs,
    ops::{Deref, DerefMut},
};

use serde_json::Value;

use crate::{Project, Ran};

/// A repository with a sandbox config, and a user who has a config too.
pub struct Sandboxed(Project);

impl Sandboxed {
    /// With the local provider, and `tasks` between a clone and an entry point that uses `uses`.
    pub fn with_tasks(tasks: &str, uses: &str) -> Self {
        let project =
            Self::new("provider = 'local'", "echo 1 >lock; echo 1 >source; echo out/ >.gitignore");
        project.set_tasks(tasks, uses);
        project.sh("git add -A && git commit -qm config");
        project
    }

    /// A repository that holds what `script` made, for a user with these `settings`.
    pub fn new(settings: &str, script: &str) -> Self {
        let project = Self(Project::committed(String::new(), script));
        project.set_settings(settings);
        project
    }

    /// Replaces the user's config.
    pub fn set_settings(&self, settings: &str) {
        fs::create_dir_all(self.path("state")).unwrap();
        fs::write(self.path("state/config.toml"), settings).unwrap();
    }

    /// Replaces `.guestd/sandbox.yml`.
    pub fn set_config(&self, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path("tree/.guestd")).unwrap();
        fs::write(self.path("tree/.guestd/sandbox.yml"), text).unwrap();
    }

    /// `tasks` are the items of a YAML list, a line each, and start on line 3.
    pub fn set_tasks(&self, tasks: &str, uses: &str) {
        let tasks: String =
            tasks.lines().map(|task| format!("  - {{{}}}\n", task.trim())).collect();
        self.set_config(format!(
            "tasks:\n  - {{key: code, call: git/clone}}\n{tasks}  - {{key: entry, use: [{uses}], run: guestd-sandbox}}\n"
        ));
    }

    /// `guestctl sandbox` with these arguments.
    pub fn sandbox(&self, arguments: &[&str]) -> Ran {
        self.guestctl(&[&["sandbox"], arguments].concat())
    }

    /// Runs a script with `sandbox exec` and these flags.
    pub fn exec(&self, flags: &[&str], script: &str) -> Ran {
        self.sandbox(&[&["exec"], flags, &["--", "sh", "-ec", script]].concat())
    }

    /// Every sandbox, newest first.
    pub fn list(&self) -> Vec<Value> {
        serde_json::from_str(&self.sandbox(&["list", "--output", "json"]).ok()).unwrap()
    }

    /// The process that keeps the newest sandbox running.
    pub fn keeper(&self) -> u32 {
        let file = self.path(&format!("state/sandboxes/{}/keeper.json", self.newest("id")));
        let report: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
        report["pid"].as_u64().unwrap() as u32
    }

    /// One field of the newest sandbox.
    pub fn newest(&self, field: &str) -> String {
        self.list()[0][field].as_str().unwrap_or_default().into()
    }
}

impl Deref for Sandboxed {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.0
    }
}

impl DerefMut for Sandboxed {
    fn deref_mut(&mut self) -> &mut Project {
        &mut self.0
    }
}

impl Drop for Sandboxed {
    fn drop(&mut self) {
        for folder in fs::read_dir(self.path("state/sandboxes")).into_iter().flatten().flatten() {
            self.sandbox(&["destroy", "--id", &folder.file_name().to_string_lossy()]);
        }
    }
}
