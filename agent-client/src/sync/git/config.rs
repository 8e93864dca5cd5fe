//! What the user's git settings mean for a sync.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use guestd_proto::v1::IgnoreRules;
use guestd_worktree::path;

use super::{Git, INHERITED, Repository, read_if_any, records};
use crate::sync::{Result, store::entries};

/// The only settings that reach the guest: those that decide what `git status` shows, and an author.
const SHARED: [&str; 7] = [
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.symlinks",
    "user.name",
    "user.email",
];

/// The last parts of the keys whose values git runs.
const COMMANDS: [&str; 18] = [
    "fsmonitor",
    "editor",
    "pager",
    "sshcommand",
    "askpass",
    "gitproxy",
    "external",
    "command",
    "cmd",
    "textconv",
    "driver",
    "clean",
    "smudge",
    "process",
    "helper",
    "program",
    "difffilter",
    "alternaterefscommand",
];

/// Every setting, lowest rank first.
#[derive(Clone)]
pub(super) struct Config(Vec<Setting>);

#[derive(Clone)]
struct Setting {
    /// From the root of the work tree; empty if it is in no file.
    file: PathBuf,
    key: String,
    value: Vec<u8>,
}

impl std::fmt::Debug for Config {
    /// Values may hold passwords.
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Config")
    }
}

impl Config {
    pub fn read(directory: &Path) -> Result<Self> {
        // Without our own settings, which would hide the user's. Listing them runs nothing.
        let mut command = Command::new("git");
        command.current_dir(directory).args(["config", "-z", "--list", "--show-origin"]);
        INHERITED.iter().for_each(|variable| _ = command.env_remove(variable));
        let output = Git { command, name: "config" }.run()?;
        let (mut records, mut settings) = (records(&output), Vec::new());
        while let (Some(origin), Some(setting)) = (records.next(), records.next()) {
            let mut parts = setting.splitn(2, |&byte| byte == b'\n');
            let key = String::from_utf8_lossy(parts.next().unwrap_or_default()).into();
            let file = path::as_os(origin.strip_prefix(b"file:").unwrap_or_default()).into();
            settings.push(Setting { file, key, value: parts.next().unwrap_or(b"true").to_vec() });
        }
        Ok(Self(settings))
    }

    fn get(&self, key: &str) -> Option<&[u8]> {
        self.0.iter().rfind(|setting| setting.key == key).map(|setting| &setting.value[..])
    }
}

fn in_home(path: impl AsRef<Path>) -> PathBuf {
    env::home_dir().unwrap_or_default().join(path)
}

fn expand(value: &[u8]) -> PathBuf {
    value
        .strip_prefix(b"~/")
        .map_or_else(|| path::as_os(value).into(), |rest| in_home(path::as_os(rest)))
}

fn user_settings_dir() -> PathBuf {
    env::var_os("XDG_CONFIG_HOME")
        .filter(|dir| !dir.is_empty())
        .map_or_else(|| in_home(".config"), PathBuf::from)
        .join("git")
}

impl Repository {
    fn excludes_file(&self) -> Option<PathBuf> {
        match self.config.get("core.excludesfile") {
            Some(b"") => None,
            Some(file) => Some(self.root.join(expand(file))),
            None => Some(user_settings_dir().join("ignore")),
        }
    }

    /// The ignore rules that apply to the whole tree from outside it.
    pub fn ignore_rules(&self) -> Result<IgnoreRules> {
        let mut global = Vec::new();
        for file in self.excludes_file().into_iter().chain([self.common_dir.join("info/exclude")]) {
            let text = read_if_any(&file)?;
            global.extend_from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text));
            global.push(b'\n');
        }
        let is_true = |value: &[u8]| {
            ["true", "yes", "on", "1"]
                .iter()
                .any(|word| value.eq_ignore_ascii_case(word.as_bytes()))
        };
        let ignore_case = self.config.get("core.ignorecase").is_some_and(is_true);
        Ok(IgnoreRules { global: global.into(), directories: Vec::new(), ignore_case })
    }

    /// A config file for the guest.
    pub(super) fn shared_settings(&self) -> String {
        let setting = |key: &&str| {
            let (section, name) = key.split_once('.')?;
            let value = String::from_utf8_lossy(self.config.get(key)?);
            let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            Some(format!("[{section}]\n\t{name} = \"{value}\"\n"))
        };
        SHARED.iter().filter_map(setting).collect()
    }

    /// The directory whose files git runs as hooks.
    pub fn hooks_dir(&self) -> PathBuf {
        self.config
            .get("core.hookspath")
            .map_or_else(|| self.common_dir.join("hooks"), |hooks| self.root.join(expand(hooks)))
    }

    /// The files and directories, existing or not, that git runs or takes settings from.
    pub fn sensitive_paths(&self) -> Vec<PathBuf> {
        let hooks = self.hooks_dir();
        let mut paths = vec![
            self.git_dir.clone(),
            self.common_dir.clone(),
            in_home(".gitconfig"),
            user_settings_dir(),
        ];
        paths
            .extend(self.excludes_file().into_iter().chain([self.common_dir.join("info/exclude")]));
        // A hook may be a link into the tree. Husky's hooks, in `_`, run the scripts beside that.
        paths.extend(
            entries(&hooks).into_iter().filter(|hook| hook.1.is_symlink()).map(|hook| hook.0),
        );
        paths.extend(hooks.parent().filter(|_| hooks.ends_with("_")).map(Path::to_owned));
        paths.push(hooks);
        for Setting { file, key, value } in &self.config.0 {
            let file = self.root.join(file);
            if key.starts_with("include") && key.ends_with(".path") {
                paths.push(file.with_file_name("").join(expand(value)));
            } else if key.rsplit('.').next().is_some_and(|name| COMMANDS.contains(&name)) {
                let words =
                    value.split(|byte| b" \t\n\"';|&()!".contains(byte)).chain([&value[..]]);
                let programs =
                    words.map(|word| (word.contains(&b'/'), self.root.join(expand(word))));
                paths.extend(
                    programs
                        .filter(|(has_slash, file)| {
                            file.is_file() || (*has_slash && !file.exists())
                        })
                        .map(|program| program.1),
                );
            }
            paths.push(file);
        }
        paths.retain(|path| *path != self.root);
        paths.sort();
        paths.dedup();
        paths
    }
}
