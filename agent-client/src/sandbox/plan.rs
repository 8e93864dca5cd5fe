//! What a config asks for, once it has been checked against the user's ceilings.

use std::{collections::BTreeMap, fmt::Display, path::Path, str::FromStr, time::Duration};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use serde_saphyr::Spanned;

use super::{Result, config::Config, settings::Settings, tasks::Tasks};
use crate::image::DEFAULT_IMAGE;

const DEFAULT_CPUS: u32 = 2;
const DEFAULT_MEMORY: ByteSize = ByteSize::gib(2);
const DEFAULT_DISK: ByteSize = ByteSize::gib(16);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const LEAST_MEMORY: ByteSize = ByteSize::mib(256);
const LEAST_DISK: ByteSize = ByteSize::gib(1);

pub struct Plan {
    pub hardware: Hardware,
    pub idle_timeout: Duration,
    pub tasks: Tasks,
    pub apps: BTreeMap<String, String>,
}

/// What is fixed when a sandbox is made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    pub image: String,
    pub cpus: u32,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub has_network: bool,
}

impl Plan {
    pub fn read(file: &Path, repository: &Path, settings: &Settings) -> Result<Self> {
        let config = Config::read(file)?;
        let amounts = Amounts { config: &config, settings };
        let (asked, most) = (&config.resources, &settings.ceilings);
        let memory = [LEAST_MEMORY, DEFAULT_MEMORY, most.memory];
        let disk = [LEAST_DISK, DEFAULT_DISK, most.disk];
        let timeout = [Duration::from_secs(1), DEFAULT_TIMEOUT, most.timeout].map(Span);
        let hardware = Hardware {
            image: image(&config)?,
            cpus: amounts.read(
                "resources.cpus",
                &asked.cpus,
                [1, DEFAULT_CPUS, most.cpus.get()],
            )?,
            memory_bytes: amounts.read("resources.memory", &asked.memory, memory)?.as_u64(),
            disk_bytes: amounts.read("resources.disk", &asked.disk, disk)?.as_u64(),
            has_network: has_network(&config)?,
        };
        let mut apps = BTreeMap::new();
        for (name, source) in &config.apps {
            if !is_name(name) || source.value.trim().is_empty() {
                let why = format!("an app needs a command, and a name of {NAME}");
                return Err(config.mistake(source, &format!("apps.{name}"), why));
            }
            apps.insert(name.clone(), source.value.clone());
        }
        Ok(Self {
            hardware,
            idle_timeout: amounts.read("timeout", &config.timeout, timeout)?.0,
            tasks: Tasks::check(&config, repository, settings)?,
            apps,
        })
    }
}

pub const NAME: &str = "up to 64 letters, digits, '.', '_' and '-'";

pub fn is_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && !name.starts_with(['.', '-'])
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn image(config: &Config) -> Result<String> {
    match &config.base.image {
        None => Ok(DEFAULT_IMAGE.into()),
        Some(name) if is_name(&name.value) => Ok(name.value.clone()),
        Some(name) => {
            Err(config.mistake(name, "base.image", "give a name from `guestctl image list`"))
        }
    }
}

fn has_network(config: &Config) -> Result<bool> {
    let Some(network) = &config.network else { return Ok(true) };
    match &*network.value.to_ascii_lowercase() {
        "public" | "true" => Ok(true),
        "none" | "false" => Ok(false),
        _ => Err(config.mistake(network, "network", "write `none` or `public`")),
    }
}

struct Amounts<'a> {
    config: &'a Config,
    settings: &'a Settings,
}

impl Amounts<'_> {
    fn read<T>(&self, key: &str, asked: &Option<Spanned<String>>, range: [T; 3]) -> Result<T>
    where
        T: FromStr + Ord + Display,
    {
        let [least, default, most] = range;
        let Some(asked) = asked else { return Ok(default.min(most)) };
        let why = match asked.value.parse::<T>() {
            Ok(amount) if amount > most => format!(
                "{amount} is over your ceiling of {most}; ask for less, or raise `{}` under \
                 [ceilings] in {}",
                key.trim_start_matches("resources."),
                self.settings.file.display()
            ),
            Ok(amount) if amount < least => {
                format!("{amount} is too little; give at least {least}")
            }
            Ok(amount) => return Ok(amount),
            Err(_) => format!("cannot read {:?}; write it like {default}", asked.value),
        };
        Err(self.config.mistake(asked, key, why))
    }
}

/// A duration that reads and prints as `30m`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Span(Duration);

impl FromStr for Span {
    type Err = humantime::DurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        humantime::parse_duration(text).map(Self)
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}
