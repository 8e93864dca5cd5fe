//! A local tree to sync, with a user's home of its own.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Ran, guestctl};

/// A directory with `tree`, the user's `home` and `state` for `$GUESTD_HOME`.
pub struct Project {
    directory: TempDir,
    /// Where synced commands run.
    pub target: String,
    /// Where guestctl and scripts start.
    pub cwd: PathBuf,
}

impl Project {
    /// A plain directory in which `script` has run.
    pub fn plain(target: String, script: &str) -> Self {
        let directory = TempDir::with_prefix("guestd-project-").unwrap();
        let project = Self { cwd: directory.path().join("tree"), directory, target };
        for name in ["tree", "home"] {
            fs::create_dir(project.path(name)).unwrap();
        }
        let settings = "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n\
                        [protocol \"file\"]\nallow = always\n[gc]\nauto = 0\n[maintenance]\nauto = false\n";
        fs::write(project.path("home/.gitconfig"), settings).unwrap();
        project.sh(script);
        project
    }

    /// A repository whose first commit holds what `script` made.
    pub fn committed(target: String, script: &str) -> Self {
        Self::plain(target, &format!("git init -q\n{script}\ngit add -A\ngit commit -qm first"))
    }

    /// A path beside the tree.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Gives `command` this project's directory and home.
    pub fn inside(&self, mut command: Command) -> Command {
        command
            .current_dir(&self.cwd)
            .env("HOME", self.path("home"))
            .env("GUESTD_HOME", self.path("state"));
        command
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env_remove("GIT_CONFIG_GLOBAL")
            .env_remove("XDG_CONFIG_HOME");
        command
    }

    /// Runs a local script, which must succeed, and gives its stdout.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Ran::of(self.inside(Command::new("bash")).args(["-euc", &format!("umask 022\n{script}")]))
            .ok()
    }

    /// guestctl with these arguments, `TARGET` among them standing for the target.
    pub fn guestctl_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.inside(guestctl());
        command.args(arguments.iter().map(|argument| argument.replace("TARGET", &self.target)));
        command
    }

    /// Runs [`guestctl_command`](Self::guestctl_command) to its end.
    pub fn guestctl(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.guestctl_command(arguments))
    }

    /// A synced `script`. With an agent on this machine, it can play the user through `$LOCAL`.
    pub fn synced(&self, flags: &[&str], script: &str) -> Command {
        let local = format!("LOCAL={}", self.cwd.display());
        let script = ["--", "bash", "-euc", script];
        self.guestctl_command(
            &[&["run", "TARGET", "--sync", "-e", &local], flags, &script].concat(),
        )
    }

    /// Runs a synced `script` to its end.
    pub fn run(&self, script: &str) -> Ran {
        Ran::of(&mut self.synced(&[], script))
    }

    /// The stdout of a synced `script` that must succeed without a word from guestctl.
    #[track_caller]
    pub fn quietly(&self, script: &str) -> String {
        let ran = self.run(script);
        assert_eq!(ran.stderr, "", "{ran:?}");
        ran.ok()
    }

    /// The exit status of a synced `script`, and the JSON report of the sync.
    #[track_caller]
    pub fn report(&self, script: &str) -> (i32, Value) {
        let ran = Ran::of(&mut self.synced(&["--output", "json"], script));
        let result = ran.events().pop().unwrap_or_default();
        assert!(result["sync"].is_object(), "{ran:?}");
        (ran.status, result["sync"].clone())
    }

    /// Returns once a synced `script` has run. Its command then lasts until stdin is closed.
    pub fn hold(&self, flags: &[&str], script: &str) -> Child {
        let mut command =
            self.synced(&[&["-i"], flags].concat(), &format!("{script}\necho ready; cat"));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line == "ready\n", "{:?}", Ran::from(child.wait_with_output().unwrap()));
        child
    }

    /// The text of a local file.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.cwd.join(name)).unwrap()
    }

    /// Whether anything local has this name.
    pub fn has(&self, name: &str) -> bool {
        self.cwd.join(name).symlink_metadata().is_ok()
    }
}

/// Every file below `top` but those of git, with its type (`-`, `x` or `l`) and content.
pub fn files_below(top: &Path) -> BTreeMap<PathBuf, (char, Vec<u8>)> {
    let (mut files, mut directories) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_name() != ".git")
        {
            let (path, metadata) = (entry.path(), entry.metadata().unwrap());
            let name = path.strip_prefix(top).unwrap().to_owned();
            if metadata.is_dir() {
                directories.push(path);
            } else if metadata.is_symlink() {
                files.insert(
                    name,
                    ('l', fs::read_link(path).unwrap().as_os_str().as_bytes().to_vec()),
                );
            } else {
                let kind = if metadata.permissions().mode() & 0o100 == 0 { '-' } else { 'x' };
                files.insert(name, (kind, fs::read(path).unwrap()));
            }
        }
    }
    files
}
