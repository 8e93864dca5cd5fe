//! The guest's memory, disk and load, read without starting anything.

use std::{fs, path::Path, thread};

use guestd_proto::v1::GuestHealth;
use nix::sys::{statvfs::statvfs, utsname::uname};

#[derive(Default)]
pub struct Capacity {
    pub total: Option<u64>,
    pub available: Option<u64>,
}

pub fn memory() -> Capacity {
    let text = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let bytes = |label| {
        let value = text.lines().find_map(|line| line.strip_prefix(label))?;
        Some(value.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
    };
    Capacity { total: bytes("MemTotal:"), available: bytes("MemAvailable:") }
}

pub fn disk(path: &Path) -> Capacity {
    statvfs(path).map_or_else(
        |_| Capacity::default(),
        |disk| Capacity {
            total: Some(disk.blocks() * disk.fragment_size()),
            available: Some(disk.blocks_available() * disk.fragment_size()),
        },
    )
}

pub fn health(workdir: &Path) -> GuestHealth {
    let (memory, disk) = (memory(), disk(workdir));
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    GuestHealth {
        memory_total_bytes: memory.total,
        memory_available_bytes: memory.available,
        disk_total_bytes: disk.total,
        disk_available_bytes: disk.available,
        load_average: load.split(' ').take(3).filter_map(|figure| figure.parse().ok()).collect(),
        cpus: thread::available_parallelism().map_or(0, |count| count.get() as u32),
        kernel: uname().map(|name| name.release().to_string_lossy().into()).unwrap_or_default(),
    }
}
