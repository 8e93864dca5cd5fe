//! The agent's own subtree of cgroup v2, which holds one cgroup per command.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process,
};

use nix::{
    sys::statfs::{CGROUP2_SUPER_MAGIC, statfs},
    unistd::{AccessFlags, access},
};

use super::cgroup::Cgroup;
use crate::machine;

/// A cgroup with controllers for its children may hold no process, so the agent moves in here.
const AGENT_LEAF: &str = "guestd-agent";
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];

/// What commands together must leave for the agent and the rest of the guest.
const MEMORY_RESERVE: u64 = 48 << 20;

pub struct CgroupRoot {
    path: PathBuf,
    pub(super) directory: File,
    controllers: Vec<&'static str>,
    /// One command's default share of processes, so that its fork bomb leaves room for others.
    pub(super) default_pids: Option<u64>,
}

impl CgroupRoot {
    /// Makes the subtree `name`, or finds it again after a restart.
    pub fn open(name: &str) -> io::Result<Self> {
        let own = Self::own_cgroup()?;
        let base = if own.ends_with(AGENT_LEAF) { own.parent().unwrap_or(&own) } else { &own };
        // Moving a process takes write access to the common ancestor's list.
        access(&base.join("cgroup.procs"), AccessFlags::W_OK)?;
        let path = base.join(name);
        make_directory(&path)?;

        let others = fs::read_to_string(base.join("cgroup.procs"))?;
        let is_top = !base.join("cgroup.type").exists();
        if !is_top && others.trim() == process::id().to_string() {
            make_directory(&base.join(AGENT_LEAF))?;
            fs::write(base.join(AGENT_LEAF).join("cgroup.procs"), "0")?;
        }
        // Where other processes share the cgroup, enabling cpu or pids would succeed but make it
        // threaded, and useless to us.
        if is_top || fs::read_to_string(base.join("cgroup.procs"))?.is_empty() {
            enable_controllers(base);
        }
        let (controllers, directory) = (enable_controllers(&path), File::open(&path)?);
        let mut root = Self { path, directory, controllers, default_pids: None };
        root.reserve_room_for_agent();
        Ok(root)
    }

    /// The directory of the agent's cgroup, on a plain or a hybrid mount.
    pub fn own_cgroup() -> io::Result<PathBuf> {
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let own = memberships.lines().find_map(|line| line.strip_prefix("0::"));
        let mounts = fs::read_to_string("/proc/self/mountinfo")?;
        let found = mounts.lines().filter(|line| line.contains(" - cgroup2 ")).find_map(|line| {
            let mut fields = line.split(' ').skip(3);
            let (mounted_part, mount_point) = (fields.next()?, fields.next()?);
            let path =
                Path::new(mount_point).join(Path::new(own?).strip_prefix(mounted_part).ok()?);
            (statfs(&path).ok()?.filesystem_type() == CGROUP2_SUPER_MAGIC).then_some(path)
        });
        found.ok_or_else(|| io::Error::other("cgroup v2 is not mounted"))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn has(&self, controller: &str) -> bool {
        self.controllers.contains(&controller)
    }

    pub fn reports_peak_memory(&self) -> bool {
        self.path.join("memory.peak").exists()
    }

    pub(super) fn child(&self, key: u64) -> Cgroup {
        Cgroup::at(self.path.join(format!("{key:016x}")), self.has("memory"))
    }

    /// The keys of the cgroups that exist.
    pub(super) fn children(&self) -> Vec<u64> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        entries
            .filter_map(|entry| u64::from_str_radix(entry.file_name().to_str()?, 16).ok())
            .collect()
    }

    /// Removes the subtree, unless something lives in it.
    pub(super) fn remove(&self) {
        Cgroup::at(self.path.clone(), false).remove();
    }

    fn reserve_room_for_agent(&mut self) {
        let set = |file, value: u64| fs::write(self.path.join(file), value.to_string()).is_ok();
        let number = |path: PathBuf| fs::read_to_string(path).ok()?.trim().parse::<u64>().ok();
        let above =
            |file| self.path.ancestors().skip(1).filter_map(move |up| number(up.join(file)));

        if let Some(memory) = above("memory.max").chain(machine::memory().total).min() {
            set("memory.max", memory - MEMORY_RESERVE.min(memory / 4));
        }
        let kernel = ["/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"];
        let ceilings = kernel.into_iter().filter_map(|path| number(path.into()));
        if let Some(pids) = ceilings.chain(above("pids.max")).min()
            && set("pids.max", pids / 8 * 7)
        {
            // A third keeps one bomb under RLIMIT_NPROC too, which is half and is per user.
            self.default_pids = Some(pids / 3);
        }
    }
}

fn make_directory(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).create(path)
}

/// Hands the controllers that `cgroup` has down to its children, and says which worked.
fn enable_controllers(cgroup: &Path) -> Vec<&'static str> {
    let available = fs::read_to_string(cgroup.join("cgroup.controllers")).unwrap_or_default();
    let control = cgroup.join("cgroup.subtree_control");
    CONTROLLERS
        .into_iter()
        .filter(|name| available.split_whitespace().any(|found| found == *name))
        .filter(|name| fs::write(&control, format!("+{name}")).is_ok())
        .collect()
}
