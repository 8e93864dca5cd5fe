//! The agent's settings: the TOML file, and the flags that beat it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::ValueEnum;
use guestd_proto::Address;
use serde::{Deserialize, Deserializer, de::Error as _};

use crate::logging::{LogFormat, LogLevel};

const DEFAULT_FILE: &str = "/etc/guestd/config.toml";
const HOST_CID: u32 = 2;

#[derive(Debug, Default, clap::Args)]
pub struct Flags {
    /// The config file [default: /etc/guestd/config.toml, if it exists]
    #[arg(long, value_name = "FILE", global = true)]
    pub config: Option<PathBuf>,
    /// unix:PATH, vsock:PORT or tcp:HOST:PORT; repeatable [default: unix:/run/guestd/guestd.sock]
    #[arg(long, value_name = "ADDR", global = true)]
    pub listen: Vec<Address>,
    /// Where history and logs are kept [default: /var/lib/guestd]
    #[arg(long, value_name = "DIR", global = true)]
    pub state_dir: Option<PathBuf>,
    /// Who runs commands [default: buddy]
    #[arg(long, value_name = "NAME", global = true)]
    pub user: Option<String>,
    /// Where commands start [default: /buddy, or the home of another user]
    #[arg(long, value_name = "DIR", global = true)]
    pub workdir: Option<PathBuf>,
    /// A file that holds the access token
    #[arg(long, value_name = "FILE", global = true)]
    pub token_file: Option<PathBuf>,
    /// [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<LogFormat>,
    /// [default: info]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    pub log_level: Option<LogLevel>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "addresses")]
    pub listen: Vec<Address>,
    pub state_dir: PathBuf,
    pub user: Option<String>,
    pub workdir: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    /// The context ids that may connect over vsock.
    pub vsock_peers: Vec<u32>,
    pub cgroups: bool,
    /// Off by default: an agent that is tried out on a real machine must not power it off.
    pub allow_shutdown: bool,
    #[serde(deserialize_with = "choice")]
    pub log_format: LogFormat,
    #[serde(deserialize_with = "choice")]
    pub log_level: LogLevel,
    pub defaults: Defaults,
    pub limits: Limits,
    pub runtimes: BTreeMap<String, RuntimeConfig>,
}

/// What a request gets where it says nothing.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Defaults {
    pub env: BTreeMap<String, String>,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    pub max_output: ByteSize,
    pub login: bool,
    #[serde(with = "humantime_serde")]
    pub kill_grace: Duration,
    #[serde(with = "humantime_serde")]
    pub lease: Duration,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub records: usize,
    pub record_bytes: ByteSize,
    pub log_bytes_per_command: ByteSize,
    pub log_bytes_total: ByteSize,
    pub commands: usize,
    pub streams: usize,
    pub connections: usize,
    pub contexts: usize,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuntimeConfig {
    pub command: Vec<String>,
    #[serde(default)]
    pub extension: String,
    #[serde(default)]
    pub aliases: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: vec![Address::Unix("/run/guestd/guestd.sock".into())],
            state_dir: "/var/lib/guestd".into(),
            user: None,
            workdir: None,
            token_file: None,
            vsock_peers: vec![HOST_CID],
            cgroups: true,
            allow_shutdown: false,
            log_format: LogFormat::Text,
            log_level: LogLevel::Info,
            defaults: Defaults::default(),
            limits: Limits::default(),
            runtimes: BTreeMap::new(),
        }
    }
}

impl Default for Defaults {
    fn default() -> Self {
        Self {
            env: BTreeMap::new(),
            timeout: Duration::ZERO,
            max_output: ByteSize(0),
            login: false,
            kill_grace: Duration::from_secs(2),
            lease: Duration::from_secs(10),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            records: 10_000,
            record_bytes: ByteSize::mib(12),
            log_bytes_per_command: ByteSize::mib(64),
            log_bytes_total: ByteSize::gib(1),
            commands: 2048,
            streams: 4096,
            connections: 2048,
            contexts: 32,
        }
    }
}

impl Config {
    pub fn load(flags: Flags) -> anyhow::Result<Self> {
        let default_file = Some(Path::new(DEFAULT_FILE)).filter(|file| file.exists());
        let mut config = match flags.config.as_deref().or(default_file) {
            Some(file) => Self::read(file)
                .with_context(|| format!("cannot use the config file {}", file.display()))?,
            None => Self::default(),
        };
        if !flags.listen.is_empty() {
            config.listen = flags.listen;
        }
        config.state_dir = std::path::absolute(flags.state_dir.unwrap_or(config.state_dir))?;
        config.user = flags.user.or(config.user);
        config.workdir = flags.workdir.or(config.workdir).map(std::path::absolute).transpose()?;
        config.token_file = flags.token_file.or(config.token_file);
        config.log_format = flags.log_format.unwrap_or(config.log_format);
        config.log_level = flags.log_level.unwrap_or(config.log_level);
        Ok(config)
    }

    fn read(file: &Path) -> anyhow::Result<Self> {
        let text = String::from_utf8(fs::read(file)?).context("save it as UTF-8")?;
        let config: Self = toml::from_str(&text)?;
        ensure!(!config.listen.is_empty(), "`listen` is empty; give it an address");
        let Limits { records, commands, streams, connections, .. } = config.limits;
        for (key, count) in [
            ("records", records),
            ("commands", commands),
            ("streams", streams),
            ("connections", connections),
        ] {
            ensure!((1..=10_000_000).contains(&count), "limits.{key} must be 1 to 10000000");
        }
        for (name, runtime) in &config.runtimes {
            ensure!(
                runtime.command.first().is_some_and(|program| !program.is_empty()),
                "runtimes.{name}.command is empty; write it like [\"ruby\", \"{{script}}\"]"
            );
            ensure!(!runtime.extension.contains('/'), "runtimes.{name}.extension holds a '/'");
        }
        let runtime_variables = config.runtimes.values().flat_map(|runtime| &runtime.env);
        for (name, value) in config.defaults.env.iter().chain(runtime_variables) {
            crate::command::check_variable(name, value)?;
        }
        Ok(config)
    }
}

fn addresses<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Address>, D::Error> {
    Vec::<String>::deserialize(input)?
        .iter()
        .map(|text| text.parse().map_err(D::Error::custom))
        .collect()
}

/// Reads the same words as the matching flag, in any letter case.
fn choice<'de, D: Deserializer<'de>, T: ValueEnum>(input: D) -> Result<T, D::Error> {
    let text = String::deserialize(input)?;
    T::from_str(&text, true).map_err(|_| {
        let words = T::value_variants().iter().filter_map(T::to_possible_value);
        let words: Vec<_> = words.map(|word| word.get_name().to_owned()).collect();
        D::Error::custom(format!("expected one of: {}", words.join(", ")))
    })
}
