//! `sandbox.yml` as it is written. The guest can write to it, so nothing here is trusted.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use guestd_worktree::At;
use serde::Deserialize;
use serde_saphyr::{MessageFormatter, Spanned, UserMessageFormatter};

use super::{Result, SandboxError};

const MOST_BYTES: u64 = 256 << 10;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(skip)]
    pub file: PathBuf,
    pub base: Base,
    pub timeout: Option<Spanned<String>>,
    pub resources: Resources,
    pub network: Option<Spanned<String>>,
    pub tasks: Vec<Task>,
    pub apps: BTreeMap<String, Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Base {
    pub image: Option<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    pub cpus: Option<Spanned<String>>,
    pub memory: Option<Spanned<String>>,
    pub disk: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub key: Spanned<String>,
    #[serde(rename = "use")]
    pub uses: Option<Spanned<Words>>,
    pub run: Option<Spanned<String>>,
    pub call: Option<Spanned<String>>,
    pub with: Option<Spanned<With>>,
    pub filter: Option<Spanned<Words>>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub secrets: Option<Spanned<Words>>,
}

/// The arguments of `git/clone`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct With {
    pub path: Option<String>,
    pub preserve_git_dir: Option<bool>,
    pub repository: Option<String>,
    #[serde(rename = "ref")]
    pub reference: Option<String>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "write a name, or a list of names; quote any that looks like a number"
)]
pub enum Words {
    One(String),
    Many(Vec<String>),
}

pub fn words(field: &Option<Spanned<Words>>) -> &[String] {
    match field.as_ref().map(|field| &field.value) {
        Some(Words::One(word)) => std::slice::from_ref(word),
        Some(Words::Many(words)) => words,
        None => &[],
    }
}

impl Config {
    pub fn read(file: &Path) -> Result<Self> {
        let blank = Self { file: file.into(), ..Self::default() };
        let metadata = fs::metadata(file).at(file)?;
        if !metadata.is_file() || metadata.len() > MOST_BYTES {
            let why = format!("it must be a plain file of at most {} KiB", MOST_BYTES >> 10);
            return Err(blank.mistake_on(1, "", why));
        }
        let mut bytes = Vec::new();
        File::open(file).and_then(|it| it.take(MOST_BYTES).read_to_end(&mut bytes)).at(file)?;
        let text =
            String::from_utf8(bytes).map_err(|_| blank.mistake_on(1, "", "save it as UTF-8"))?;

        let mut key = String::new();
        let parsed = serde_saphyr::with_deserializer_from_str(&text, |yaml| {
            serde_path_to_error::deserialize(yaml).map_err(|error| {
                key = error.path().to_string();
                error.into_inner()
            })
        });
        match parsed {
            Ok(config) => Ok(Self { file: blank.file, ..config }),
            Err(error) => {
                let line = error.location().map_or(1, |location| location.line());
                let why = UserMessageFormatter.format_message(error.without_snippet());
                // The parser's own wrapper for a value with a position shows up in the path.
                let key = key.trim_end_matches(['.', '?']).replace(".value", "");
                Err(blank.mistake_on(line, &key, why))
            }
        }
    }

    /// An error about `key`, which was written at `place`.
    pub fn mistake<T>(&self, place: &Spanned<T>, key: &str, why: impl Display) -> SandboxError {
        self.mistake_on(place.referenced.line(), key, why)
    }

    pub fn mistake_on(&self, line: u64, key: &str, why: impl Display) -> SandboxError {
        let separator = if key.is_empty() { "" } else { ": " };
        SandboxError::Config(format!("{}:{line}: {key}{separator}{why}", self.file.display()))
    }
}

/// An error about one field of `task`.
pub fn wrong(config: &Config, task: &Task, field: &str, why: impl ToString) -> SandboxError {
    let place = match field {
        "use" => task.uses.as_ref().map(|it| it.referenced),
        "run" => task.run.as_ref().map(|it| it.referenced),
        "call" => task.call.as_ref().map(|it| it.referenced),
        "with" => task.with.as_ref().map(|it| it.referenced),
        "filter" => task.filter.as_ref().map(|it| it.referenced),
        "secrets" => task.secrets.as_ref().map(|it| it.referenced),
        _ => None,
    };
    let key = format!("tasks.{}.{field}", task.key.value);
    config.mistake_on(place.unwrap_or(task.key.referenced).line(), &key, why.to_string())
}
