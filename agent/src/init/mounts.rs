//! What programs expect of a booted Linux, for a guest that has no other init.

use std::{
    fs, io,
    os::unix::fs::{MetadataExt, symlink},
    path::Path,
};

use nix::{
    mount::{MsFlags, mount},
    sys::statvfs::{FsFlags, statvfs},
    unistd::{sethostname, sync},
};

use super::{kernel_has_option, pid1::say, sys};

/// Mount point, file system and options, parents first.
const BASICS: [(&str, &str, &str); 7] = [
    ("/proc", "proc", ""),
    ("/sys", "sysfs", ""),
    ("/sys/fs/cgroup", "cgroup2", ""),
    ("/dev", "devtmpfs", ""),
    ("/dev/pts", "devpts", "gid=5,mode=620,ptmxmode=666"),
    ("/dev/shm", "tmpfs", "mode=1777"),
    ("/run", "tmpfs", "mode=755"),
];

/// Does what it can; each failure is printed, and the agent may work without.
pub fn prepare_guest() {
    // The kernel mounts the root read-only unless told otherwise; only a stated `ro` is a wish.
    let _ = mount_once(BASICS[0]);
    if root_is_read_only() && !kernel_has_option("ro") {
        let _ = remount("/", MsFlags::empty());
    }
    let tmp = root_is_read_only().then_some(("/tmp", "tmpfs", "mode=1777"));
    for basic in BASICS.into_iter().chain(tmp) {
        if let Err(error) = mount_once(basic) {
            say(&format!("cannot mount {}: {error}", basic.0));
        }
    }
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        let _ = symlink(format!("/proc/self/fd{target}"), format!("/dev/{name}"));
    }
    if let Some(name) = fs::read_to_string("/etc/hostname").unwrap_or_default().lines().next() {
        let _ = sethostname(name.trim());
    }
    if let Err(error) = sys::bring_up_loopback() {
        say(&format!("cannot bring up the loopback interface: {error}"));
    }
}

/// Leaves every disk clean. No process may be writing any more.
pub fn close_disks() {
    sync();
    let mounts = fs::read_to_string("/proc/mounts").unwrap_or_default();
    let on_disks = mounts.lines().rev().filter(|line| line.starts_with("/dev/"));
    for point in on_disks.filter_map(|line| line.split(' ').nth(1)) {
        let _ = remount(point, MsFlags::MS_RDONLY);
    }
}

fn root_is_read_only() -> bool {
    statvfs("/").is_ok_and(|root| root.flags().contains(FsFlags::ST_RDONLY))
}

fn remount(point: &str, flags: MsFlags) -> nix::Result<()> {
    mount(None::<&str>, point, None::<&str>, MsFlags::MS_REMOUNT | flags, None::<&str>)
}

fn mount_once((point, kind, options): (&str, &str, &str)) -> io::Result<()> {
    let point = Path::new(point);
    fs::create_dir_all(point)?;
    if point.metadata()?.dev() == point.join("..").metadata()?.dev() {
        mount(Some(kind), point, Some(kind), MsFlags::MS_NOSUID, Some(options))?;
    }
    Ok(())
}
