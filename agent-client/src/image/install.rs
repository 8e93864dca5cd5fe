//! Adds the agent to a root directory or a disk.

use std::{
    fs,
    path::{Path, PathBuf},
};

use nix::unistd::geteuid;

use super::{
    Result, accounts, agent,
    directory::Directory,
    disk::Disk,
    error::{IoContext, refuse},
    files,
    plan::Plan,
    startup::{self, AGENT_PATH, Init},
    tree::{MAX_FILE_BYTES, Tree},
};

/// What to add to an image.
#[derive(Clone, Debug)]
pub struct Installer {
    /// The agent's binary; see [`find_agent`](super::find_agent).
    pub agent: PathBuf,
    /// Whether `buddy` may sudo.
    pub sudo: bool,
    /// What starts the agent; detected if `None`.
    pub init: Option<Init>,
    /// The number of the root partition; detected if `None`.
    pub partition: Option<u32>,
}

/// What an installation did.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Installed {
    /// What starts the agent.
    pub init: Init,
    /// The uid of `buddy`.
    pub uid: u32,
    /// Whether the image has sudo, and `buddy` the right to use it.
    pub sudo: bool,
    /// The paths in the image that were written or removed.
    pub changed: Vec<String>,
    /// What the image's owner should know.
    pub notes: Vec<String>,
}

impl Installer {
    /// Installs `agent` with sudo, and detects the rest.
    pub fn new(agent: impl Into<PathBuf>) -> Self {
        Self { agent: agent.into(), sudo: true, init: None, partition: None }
    }

    /// Changes the root directory, raw disk or qcow2 disk at `path`, wholly or not at all.
    /// Only a directory needs root.
    pub fn install(&self, path: &Path) -> Result<Installed> {
        let path = path.canonicalize().doing("find", path)?;
        if path.is_file() {
            return self.install_on_disk(&path, &path);
        } else if !path.is_dir() {
            refuse!("{path:?} is not a directory or a file; mount it and pass the directory");
        } else if !geteuid().is_root() {
            refuse!(
                "a directory needs root, to set the owners of its files; use sudo, or pass a disk"
            );
        } else if self.partition.is_some() {
            refuse!("{path:?} is a directory, which has no partitions; leave out --partition");
        }
        let tree = Directory(&path);
        if Plan::new(&tree).first(&["/etc", "/bin", "/usr/bin"])?.is_none()
            && path.read_dir().doing("read", &path)?.next().is_some()
        {
            refuse!("{path:?} has no etc or bin; pass a root file system or an empty directory");
        }
        self.change(&tree)
    }

    /// Leaves at `destination` the disk `source` with the agent added.
    pub(super) fn install_on_disk(&self, source: &Path, destination: &Path) -> Result<Installed> {
        let disk = Disk::open(source, destination)?;
        let installed = self.change(&disk.root(self.partition)?)?;
        if source != destination || !installed.changed.is_empty() {
            disk.commit()?;
        }
        Ok(installed)
    }

    pub(super) fn read_agent(&self) -> Result<Vec<u8>> {
        let metadata = self.agent.metadata().doing("read the agent", &self.agent)?;
        if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
            refuse!("the agent {:?} must be a regular file of at most 256 MiB", self.agent);
        }
        fs::read(&self.agent).doing("read the agent", &self.agent)
    }

    fn change(&self, tree: &dyn Tree) -> Result<Installed> {
        let plan = &mut Plan::new(tree);
        let binary = self.read_agent()?;
        agent::check_runs(plan, &self.agent, &binary)?;
        let init = self.init.map_or_else(|| startup::detect(plan), Ok)?;
        let uid = accounts::add_user(plan)?;
        let sudo = if self.sudo {
            accounts::grant_sudo(plan)?
        } else {
            accounts::revoke_sudo(plan).map(|()| false)?
        };
        plan.file(AGENT_PATH, binary, 0o755)?;
        plan.default_file("/etc/guestd/config.toml", files::CONFIG, 0o644)?;
        startup::enable(plan, init)?;
        if !plan.changes.is_empty() {
            relabel_at_boot(plan)?;
            tree.apply(&plan.changes)?;
        }
        let changed = plan.changes.drain(..).map(|change| change.path).collect();
        Ok(Installed { init, uid, sudo, changed, notes: std::mem::take(&mut plan.notes) })
    }
}

/// New files have no SELinux label, and an enforcing guest could not read its /etc/passwd.
fn relabel_at_boot(plan: &mut Plan) -> Result<()> {
    let config = plan.read_text("/etc/selinux/config")?;
    if config.lines().any(|line| line.trim() == "SELINUX=enforcing") {
        plan.default_file("/.autorelabel", "", 0o644)?;
        plan.notes.push("the image enforces SELinux, so its next boot relabels its files".into());
    }
    Ok(())
}
