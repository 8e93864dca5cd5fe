//! One command's cgroup: its members, its limits and what it used.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::Duration,
};

use guestd_proto::v1::ResourceLimits;
use nix::{
    fcntl::{OFlag, openat},
    sys::stat::{Mode, mkdirat},
    unistd::{UnlinkatFlags, unlinkat},
};
use parking_lot::Mutex;

const CPU_LABEL: &str = "usage_usec ";
const CPU_PERIOD_MICROS: f64 = 100_000.0;
/// The kernel takes no larger `pids.max`.
const MOST_PIDS: u64 = 1 << 22;

pub struct Cgroup {
    path: PathBuf,
    counts_memory: bool,
    /// Opened ahead of need: the first look into a new cgroup is slow.
    directory: Mutex<Option<File>>,
    cpu_counter: Mutex<Option<File>>,
}

#[derive(Default)]
pub struct Usage {
    pub cpu: Option<Duration>,
    pub peak_memory_bytes: Option<u64>,
}

impl Cgroup {
    pub fn at(path: PathBuf, counts_memory: bool) -> Self {
        Self { path, counts_memory, directory: Mutex::default(), cpu_counter: Mutex::default() }
    }

    /// `parent` is the directory above, which saves a walk through the kernel's slow paths.
    pub fn create(&self, parent: &File) -> io::Result<()> {
        let open = |above: &File, name: &OsStr| {
            openat(above, name, OFlag::O_CLOEXEC, Mode::empty()).ok().map(File::from)
        };
        mkdirat(parent, self.name(), Mode::from_bits_truncate(0o755))?;
        let directory = open(parent, self.name());
        *self.cpu_counter.lock() = directory.as_ref().and_then(|it| open(it, "cpu.stat".as_ref()));
        *self.directory.lock() = directory;
        Ok(())
    }

    pub fn open(&self) -> io::Result<File> {
        self.directory.lock().take().map_or_else(|| File::open(&self.path), Ok)
    }

    pub fn limit(&self, limits: &ResourceLimits) -> io::Result<()> {
        if limits.memory_bytes > 0 {
            self.write("memory.max", &limits.memory_bytes.to_string())?;
            self.write("memory.oom.group", "1")?;
            match self.write("memory.swap.max", "0") {
                // A kernel without swap has no such file.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                result => result?,
            }
        }
        if limits.cpus > 0.0 {
            let quota = (limits.cpus * CPU_PERIOD_MICROS).round();
            self.write("cpu.max", &format!("{quota} {CPU_PERIOD_MICROS}"))?;
        }
        if limits.pids > 0 {
            self.write("pids.max", &limits.pids.min(MOST_PIDS).to_string())?;
        }
        Ok(())
    }

    pub fn usage(&self) -> Usage {
        Usage {
            cpu: self.cpu(),
            peak_memory_bytes: self.counts_memory.then(|| self.number("memory.peak", "")).flatten(),
        }
    }

    pub fn cpu(&self) -> Option<Duration> {
        let micros = match &*self.cpu_counter.lock() {
            Some(file) => number_in(file, CPU_LABEL),
            None => self.number("cpu.stat", CPU_LABEL),
        };
        micros.map(Duration::from_micros)
    }

    pub fn close_counter(&self) {
        *self.cpu_counter.lock() = None;
    }

    pub fn had_oom_kill(&self) -> bool {
        self.counts_memory && self.number("memory.events", "oom_kill ") > Some(0)
    }

    pub fn is_populated(&self) -> bool {
        self.number("cgroup.events", "populated ") == Some(1)
    }

    /// Its processes, with those in cgroups that a root workload made below it.
    pub fn members(&self) -> Vec<i32> {
        let lists = subtree(&self.path).into_iter();
        let lists = lists.filter_map(|path| fs::read_to_string(path.join("cgroup.procs")).ok());
        let pids =
            |list: String| list.lines().filter_map(|pid| pid.parse().ok()).collect::<Vec<_>>();
        // A process outside our pid namespace shows as 0, which to `kill` means our own group.
        lists.flat_map(pids).filter(|&pid| pid > 0).collect()
    }

    /// Kills every member at once, where the kernel can (5.14). Elsewhere it stops them from
    /// forking, so that killing them one by one ends.
    pub fn kill_all(&self) -> bool {
        let killed = self.write("cgroup.kill", "1").is_ok();
        if !killed {
            let _ = self.write("pids.max", "0");
        }
        killed
    }

    /// Removes it unless it has members, and says whether it is gone.
    pub fn remove(&self) -> bool {
        let remove = |path: &Path| match fs::remove_dir(path) {
            Err(error) => error.kind() == ErrorKind::NotFound,
            Ok(()) => true,
        };
        remove(&self.path)
            || (!self.is_populated() && subtree(&self.path).iter().rev().all(|path| remove(path)))
    }

    /// [`Self::remove`], given the directory above.
    pub fn remove_from(&self, parent: &File) -> bool {
        unlinkat(parent, self.name(), UnlinkatFlags::RemoveDir).is_ok() || self.remove()
    }

    fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    fn write(&self, file: &str, value: &str) -> io::Result<()> {
        File::options().write(true).open(self.path.join(file))?.write_all(value.as_bytes())
    }

    fn number(&self, file: &str, label: &str) -> Option<u64> {
        number_in(&File::open(self.path.join(file)).ok()?, label)
    }
}

/// The number on the line of `file` that starts with `label`.
fn number_in(file: &File, label: &str) -> Option<u64> {
    let mut text = [0; 512];
    let length = file.read_at(&mut text, 0).ok()?;
    str::from_utf8(&text[..length])
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix(label)?.parse().ok())
}

/// `top` and the directories below it, parents first.
fn subtree(top: &Path) -> Vec<PathBuf> {
    let mut found = vec![top.to_owned()];
    let mut next = 0;
    while let Some(directory) = found.get(next) {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        found.extend(below.map(|entry| entry.path()));
        next += 1;
    }
    found
}
