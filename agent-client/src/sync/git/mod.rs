//! Reading the user's repository with git's plumbing. Nothing here writes to it or runs its hooks.

mod config;
mod history;
mod index;

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    thread,
};

use guestd_worktree::{At, path};

use self::config::Config;
pub(super) use self::{
    history::{Head, Update},
    index::Index,
};
use super::{Error, Result, join};

/// What a calling git, as in a hook, leaves in the environment to point at its own repository.
const INHERITED: [&str; 6] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_NAMESPACE",
];

const SETTINGS: [&str; 4] = [
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "safe.bareRepository=explicit",
    "core.splitIndex=false",
];

/// One run of git.
pub(super) struct Git {
    command: Command,
    name: &'static str,
}

impl Git {
    pub fn new(directory: &Path, settings: &[&str], name: &'static str) -> Self {
        let mut command = Command::new("git");
        command
            .current_dir(directory)
            .args(SETTINGS.iter().chain(settings).flat_map(|setting| ["-c", setting]))
            .arg(name);
        // A partial clone must not fetch: that would write to it.
        command.envs([
            ("LC_ALL", "C"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_NO_LAZY_FETCH", "1"),
            ("GIT_ALLOW_PROTOCOL", ""),
        ]);
        INHERITED.iter().for_each(|variable| _ = command.env_remove(variable));
        // Its own process group keeps a Ctrl-C that is meant for the remote command away from it.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        Self { command, name }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    fn failure(&self, message: impl AsRef<[u8]>) -> Error {
        let lines = message
            .as_ref()
            .split(|&byte| byte == b'\n')
            .map(<[u8]>::trim_ascii)
            .filter(|line| !line.is_empty());
        Error::Git {
            command: self.name.into(),
            message: lines.map(path::quote).collect::<Vec<_>>().join(" "),
        }
    }

    /// Runs it to its end, whatever its exit status.
    pub fn output(&mut self, input: &[u8]) -> Result<Output> {
        let stdin = if input.is_empty() { Stdio::null() } else { Stdio::piped() };
        let output = self
            .command
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .and_then(|mut child| {
                thread::scope(|scope| {
                    if let Some(mut stdin) = child.stdin.take() {
                        scope.spawn(move || stdin.write_all(input));
                    }
                    child.wait_with_output()
                })
            });
        output.map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                self.failure("git is not installed; install it with `apt install git`")
            }
            _ => self.failure(error.to_string()),
        })
    }

    pub fn feed(mut self, input: &[u8]) -> Result<Vec<u8>> {
        let output = self.output(input)?;
        if output.status.success() { Ok(output.stdout) } else { Err(self.failure(output.stderr)) }
    }

    pub fn run(self) -> Result<Vec<u8>> {
        self.feed(b"")
    }

    /// For queries whose exit status 1 means "none".
    fn query(mut self) -> Result<String> {
        let output = self.output(b"")?;
        match output.status.code() {
            Some(0 | 1) => Ok(String::from_utf8_lossy(&output.stdout).into()),
            _ => Err(self.failure(output.stderr)),
        }
    }
}

/// The records of output made with `-z`.
fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}

fn read_if_any(file: &Path) -> Result<Vec<u8>> {
    match fs::read(file) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        read => Ok(read.at(file)?),
    }
}

/// A work tree and its repository.
#[derive(Clone, Debug)]
pub(super) struct Repository {
    pub root: PathBuf,
    pub git_dir: PathBuf,
    /// Differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
    index_file: PathBuf,
    sha256: bool,
    config: Config,
}

impl Repository {
    /// The repository whose work tree holds `directory`.
    pub fn discover(directory: &Path) -> Result<Option<Self>> {
        if !directory.ancestors().any(|above| above.join(".git").exists()) {
            return Ok(None);
        }
        let places = [
            "--show-object-format",
            "--path-format=absolute",
            "--show-toplevel",
            "--git-dir",
            "--git-common-dir",
        ];
        let (places, config) = thread::scope(|scope| {
            let config = scope.spawn(|| Config::read(directory));
            (Git::new(directory, &[], "rev-parse").args(places).run(), join(config))
        });
        let places = match places {
            Err(Error::Git { message, .. }) if message.contains("not a git repository (or any") => {
                return Ok(None);
            }
            places => places?,
        };
        let [format, root, git_dir, common_dir, _] =
            places.split(|&byte| byte == b'\n').collect::<Vec<_>>()[..]
        else {
            let message =
                "syncing needs git 2.31 or later, and a repository with no newline in its own path"
                    .into();
            return Err(Error::Git { command: "rev-parse".into(), message });
        };
        let [root, git_dir, common_dir] =
            [root, git_dir, common_dir].map(|place| path::as_os(place).to_owned());
        Ok(Some(Self {
            index_file: git_dir.join("index"),
            root,
            git_dir,
            common_dir,
            sha256: format == b"sha256",
            config: config?,
        }))
    }

    /// The repository whose work tree is exactly `directory`.
    pub fn nested_at(directory: &Path) -> Result<Option<Self>> {
        if !directory.join(".git").exists() {
            return Ok(None);
        }
        Ok(Self::discover(directory)?.filter(|repository| repository.root == directory))
    }

    fn git_with(&self, settings: &[&str], name: &'static str) -> Git {
        let mut git = Git::new(&self.root, settings, name);
        git.command.envs([
            ("GIT_DIR", &self.git_dir),
            ("GIT_WORK_TREE", &self.root),
            ("GIT_INDEX_FILE", &self.index_file),
        ]);
        git
    }

    fn git(&self, name: &'static str) -> Git {
        self.git_with(&[], name)
    }

    /// The ref that HEAD names; `None` if it is detached.
    pub fn branch(&self) -> Result<Option<String>> {
        let head = String::from_utf8_lossy(&read_if_any(&self.git_dir.join("HEAD"))?).into_owned();
        let branch = match head.trim_end().strip_prefix("ref: ") {
            // With reftable the file is a decoy.
            Some("refs/heads/.invalid") => {
                self.git("symbolic-ref").args(["-q", "HEAD"]).query()?.trim_end().to_owned()
            }
            branch => branch.unwrap_or_default().to_owned(),
        };
        Ok(Some(branch).filter(|branch| !branch.is_empty()))
    }

    pub fn has_branch(&self, name: &str) -> Result<bool> {
        let asked = ["--quiet", "--verify", &format!("refs/heads/{name}")];
        Ok(!self.git("rev-parse").args(asked).query()?.is_empty())
    }

    /// Checks HEAD out below `scratch`, with an index of its own; `None` if there is no commit.
    pub fn check_out_head(&self, scratch: &Path) -> Result<Option<Self>> {
        let Some(commit) = Head::read(self)?.commit else { return Ok(None) };
        let checkout =
            Self { root: scratch.join("tree"), index_file: scratch.join("index"), ..self.clone() };
        fs::create_dir(&checkout.root).at(&checkout.root)?;
        let settings =
            ["core.sparseCheckout=false", "index.sparse=false", "submodule.recurse=false"];
        checkout.git_with(&settings, "read-tree").args(["--reset", "-u", &commit]).run()?;
        Ok(Some(checkout))
    }

    /// The paths with staged changes; `None` if there is no commit to compare with.
    pub fn staged(&self) -> Option<HashSet<Vec<u8>>> {
        let options =
            ["--cached", "--name-only", "--no-renames", "--ignore-submodules", "-z", "HEAD", "--"];
        Some(
            records(&self.git("diff-index").args(options).run().ok()?)
                .map(<[u8]>::to_vec)
                .collect(),
        )
    }

    /// The content of a blob, if the repository has it.
    pub fn blob(&self, object_id: &[u8]) -> Option<Vec<u8>> {
        self.git("cat-file").args(["blob", &hex::encode(object_id)]).run().ok()
    }
}
