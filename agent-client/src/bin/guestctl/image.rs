//! `guestctl image`

use std::path::PathBuf;

use anyhow::Context;
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use guestd_client::image::{
    self, DEFAULT_IMAGE, ImageStore, Init, Installed, Installer, Recipe, find_agent,
};
use guestd_client::sandbox::Progress;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    global::{Global, note},
    progress::Spinner,
    table,
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Image {
    /// Make a Debian image with the agent, git and all four runtimes
    Build {
        #[arg(default_value = DEFAULT_IMAGE)]
        name: String,
        /// Another Debian package; repeatable
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        package: Vec<String>,
        /// A Debian mirror's URL, or an apt sources file
        #[arg(long)]
        mirror: Option<String>,
        /// The size of the disk, which is sparse
        #[arg(long, default_value_t = ByteSize(Recipe::default().disk_bytes))]
        size: ByteSize,
        /// Fetch Debian again, for its updates
        #[arg(long)]
        fresh: bool,
        #[command(flatten)]
        agent: AgentOptions,
    },
    /// Add the agent to a root directory (needs root), a raw disk or a qcow2 disk
    Install {
        path: PathBuf,
        /// What starts the agent [default: detected]
        #[arg(long, ignore_case = true)]
        init: Option<Init>,
        /// The number of the root partition [default: detected]
        #[arg(long, value_name = "NUMBER")]
        partition: Option<u32>,
        #[command(flatten)]
        agent: AgentOptions,
    },
    /// List the images that were built
    #[command(visible_alias = "ls")]
    List,
}

#[derive(Args)]
pub struct AgentOptions {
    /// The guestd to add [default: the one that came with guestctl]
    #[arg(long, value_name = "PATH")]
    agent: Option<PathBuf>,
    /// Do not let buddy use sudo
    #[arg(long)]
    no_sudo: bool,
}

impl AgentOptions {
    fn installer(self) -> anyhow::Result<Installer> {
        Ok(Installer {
            sudo: !self.no_sudo,
            ..Installer::new(self.agent.map_or_else(find_agent, Ok)?)
        })
    }
}

impl Image {
    pub fn perform(self, global: &Global) -> anyhow::Result<u8> {
        match self {
            Self::Build { name, package, mirror, size, fresh, agent } => {
                let recipe = Recipe { packages: package, mirror, disk_bytes: size.as_u64() };
                let (store, installer) = (ImageStore::open()?, agent.installer()?);
                let spinner = Spinner::default();
                let tell = spinner.listener();
                let image = store
                    .build(&name, &recipe, &installer, fresh, &|step| tell(Progress::Note(step)))?;
                spinner.clear();
                global.print(|| json!(image), || describe(&image))?;
            }
            Self::Install { path, init, partition, agent } => {
                let installer = Installer { init, partition, ..agent.installer()? };
                // Ctrl-C then ends only the tool at work, and the disk's copy is cleaned up.
                let _caught = signal(SignalKind::interrupt())?;
                let installed = (installer.install(&path))
                    .with_context(|| format!("{} is unchanged", path.display()))?;
                installed.notes.iter().for_each(|text| note(text));
                global.print(|| json!(installed), || summary(&installed))?;
            }
            Self::List => {
                let images = ImageStore::open()?.list()?;
                global.print(|| json!(images), || list(&images))?;
            }
        }
        Ok(0)
    }
}

fn describe(image: &image::Image) -> String {
    let files = [("disk", &image.disk), ("kernel", &image.kernel), ("initrd", &image.initrd)];
    table::pairs(files.map(|(name, path)| (name, path.display().to_string())).into())
}

fn summary(Installed { init, uid, sudo, changed, .. }: &Installed) -> String {
    let done = if changed.is_empty() { "was installed already" } else { "is installed" };
    let sudo = if *sudo { "with" } else { "without" };
    format!("guestd {done}: started by {init}; commands run as buddy (uid {uid}), {sudo} sudo")
}

fn list(images: &[image::Image]) -> String {
    let rows = images.iter().map(|image| {
        let disk = image.disk.display().to_string();
        [image.name.clone(), image.built.clone(), table::size(Some(image.used_bytes)), disk]
    });
    table::aligned([["NAME", "BUILT", "SIZE", "DISK"].map(String::from)].into_iter().chain(rows))
}
