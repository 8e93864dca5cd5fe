//! The user's own config: everything that a repository must not choose.

use std::{
    collections::BTreeMap,
    env, fs,
    io::ErrorKind,
    num::NonZero,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use bytesize::ByteSize;
use serde::Deserialize;

use super::{Result, SandboxError};
use crate::qemu::{Accelerator, NetworkAccess};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip)]
    pub file: PathBuf,
    pub provider: String,
    /// Without one, the best that works.
    pub accelerator: Option<Accelerator>,
    pub cache_size: ByteSize,
    pub ceilings: Ceilings,
    pub network: NetworkAccess,
    /// By repository, the host variables that its tasks may have.
    pub secrets: BTreeMap<PathBuf, Vec<String>>,
    pub command: Option<Programs>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ceilings {
    pub cpus: NonZero<u32>,
    pub memory: ByteSize,
    pub disk: ByteSize,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

/// The `command` provider's programs, each with its arguments.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Programs {
    pub start: Vec<String>,
    pub stop: Vec<String>,
    pub destroy: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            file: PathBuf::new(),
            provider: "qemu".into(),
            accelerator: None,
            cache_size: ByteSize::gib(20),
            ceilings: Ceilings::default(),
            network: NetworkAccess::default(),
            secrets: BTreeMap::new(),
            command: None,
        }
    }
}

impl Default for Ceilings {
    fn default() -> Self {
        let cpus = thread::available_parallelism().ok().and_then(|cpus| cpus.try_into().ok());
        Self {
            cpus: cpus.unwrap_or(NonZero::<u32>::MIN),
            memory: ByteSize::gib(8),
            disk: ByteSize::gib(64),
            timeout: Duration::from_secs(24 * 3600),
        }
    }
}

impl Settings {
    pub fn load(home: &Path) -> Result<Self> {
        let file = location(home);
        let wrong = |why: String| SandboxError::Config(format!("{}: {why}", file.display()));
        let text = match fs::read_to_string(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read.map_err(|error| wrong(error.to_string()))?,
        };
        let settings = toml::from_str(&text).map_err(|error| wrong(error.to_string()))?;
        Ok(Self { file, ..settings })
    }

    pub fn grants(&self, repository: &Path, variable: &str) -> bool {
        let expand = |path: &Path| match (path.strip_prefix("~"), env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.to_owned(),
        };
        self.secrets.iter().any(|(path, names)| {
            // A relative path would mean whichever repository the user is in.
            let path = Some(expand(path)).filter(|path| path.is_absolute());
            names.iter().any(|name| name == variable)
                && path.is_some_and(|path| path.canonicalize().is_ok_and(|path| path == repository))
        })
    }
}

/// In guestd's XDG config directory, unless the user has chosen a home.
fn location(home: &Path) -> PathBuf {
    let is_default = crate::home::xdg("XDG_DATA_HOME", ".local/share").is_some_and(|it| it == home);
    let directory = crate::home::xdg("XDG_CONFIG_HOME", ".config").filter(|_| is_default);
    directory.unwrap_or_else(|| home.into()).join("config.toml")
}
