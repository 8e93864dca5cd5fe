//! A raw or qcow2 disk. All work is done on a copy, which then takes the disk's place.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::{MetadataExt, chown},
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::{
    Result,
    error::{IoContext, refuse},
    ext4::{Ext4, WORKING_COPY},
    plan::Plan,
};
use crate::tool::{QEMU_IMG, Tool};

const CP: Tool = Tool { name: "cp", install: "apt install coreutils" };
const PARTX: Tool = Tool { name: "partx", install: "apt install util-linux" };
const SECTOR_BYTES: u64 = 512;

pub struct Disk {
    source: PathBuf,
    destination: PathBuf,
    is_qcow2: bool,
    scratch: TempDir,
}

impl Disk {
    /// Makes a raw working copy of `source` beside `destination`. Both paths are absolute.
    pub fn open(source: &Path, destination: &Path) -> Result<Self> {
        let mut magic = Vec::new();
        let file = File::open(source).doing("read", source)?;
        file.take(4).read_to_end(&mut magic).doing("read", source)?;
        let is_qcow2 = magic == b"QFI\xfb";
        // qemu-img also notices the lock of a running QEMU or Cloud Hypervisor.
        if is_qcow2 || QEMU_IMG.path().is_ok() {
            let format = if is_qcow2 { "qcow2" } else { "raw" };
            let info = QEMU_IMG.run(|run| run.args(["info", "-f", format]).arg(source))?;
            if String::from_utf8_lossy(&info.stdout).contains("  data file: ") {
                refuse!("{source:?} has an external data file; pass that file instead");
            }
        }
        let directory = destination.parent().unwrap_or(destination);
        let scratch =
            TempDir::with_prefix_in(".guestd-", directory).doing("write in", directory)?;
        let disk =
            Self { source: source.into(), destination: destination.into(), is_qcow2, scratch };
        if is_qcow2 {
            let raw = disk.file(WORKING_COPY);
            QEMU_IMG.run(|run| run.args(["convert", "-fqcow2", "-Oraw"]).arg(source).arg(raw))?;
        } else {
            copy(source, &disk.file(WORKING_COPY))?;
        }
        Ok(disk)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Each partition's number and offset; none if there is no table.
    fn partitions(&self) -> Result<Vec<(u32, u64)>> {
        let mut partx = PARTX.command()?;
        partx.args(["--raw", "--noheadings", "--output=NR,START"]).arg(self.file(WORKING_COPY));
        let table = partx.output().map_err(PARTX.cannot_start())?.stdout;
        let parse = |row: &str| {
            let (number, start) = row.split_once(' ')?;
            Some((number.parse().ok()?, start.parse::<u64>().ok()?.checked_mul(SECTOR_BYTES)?))
        };
        Ok(String::from_utf8_lossy(&table).lines().filter_map(parse).collect())
    }

    /// The root file system: the whole disk, the partition `wanted`, or the only one that fits.
    pub fn root(&self, wanted: Option<u32>) -> Result<Ext4<'_>> {
        let source = &self.source;
        let mut roots = Vec::new();
        for (number, offset) in [(0, 0)].into_iter().chain(self.partitions()?) {
            let Some(ext4) = Ext4::at(self.scratch.path(), offset) else { continue };
            let looks_like_root = || Plan::new(&ext4).first(&["/bin", "/usr/bin", "/etc/passwd"]);
            if wanted.map_or(offset == 0, |wanted| wanted == number)
                || wanted.is_none() && looks_like_root()?.is_some()
            {
                roots.push((number, ext4));
            }
        }
        if roots.len() > 1 {
            let numbers: Vec<_> = roots.iter().map(|(number, _)| number).collect();
            refuse!("partitions {numbers:?} of {source:?} could be the root; pass --partition");
        }
        let Some((_, root)) = roots.pop() else {
            let place = wanted.map(|number| format!("partition {number} of ")).unwrap_or_default();
            refuse!(
                "{place}{source:?} holds no ext2, ext3 or ext4 root file system; for any other \
                 kind, mount it and pass the directory"
            );
        };
        if root.needs_recovery {
            refuse!("{source:?} is in use or was not shut down; stop its VM cleanly or run e2fsck");
        }
        let fstab = Plan::new(&root).read_text("/etc/fstab")?;
        let mounts = fstab.lines().filter(|line| !line.trim_start().starts_with('#'));
        if mounts.filter_map(|line| line.split_whitespace().nth(1)).any(|point| point == "/usr") {
            refuse!("{source:?} has a separate /usr; mount the whole tree and pass the directory");
        }
        Ok(root)
    }

    /// Puts the changed disk at its destination, in one step.
    pub fn commit(self) -> Result<()> {
        let result = if self.is_qcow2 { self.changed_qcow2()? } else { self.file(WORKING_COPY) };
        let original = self.source.metadata().doing("examine", &self.source)?;
        // Only root may give a file away.
        let _ = chown(&result, Some(original.uid()), Some(original.gid()));
        fs::set_permissions(&result, original.permissions()).doing("write", &result)?;
        File::open(&result).and_then(|file| file.sync_all()).doing("write", &result)?;
        fs::rename(result, &self.destination).doing("replace", &self.destination)
    }

    /// Writes just the changed clusters to a copy of the original, which so keeps its snapshots,
    /// compression and backing file.
    fn changed_qcow2(&self) -> Result<PathBuf> {
        // Beside the destination, where a relative backing file is found.
        let directory = self.scratch.path().parent().unwrap_or(self.scratch.path());
        let beside = tempfile::Builder::new().prefix(".guestd-").tempfile_in(directory);
        let beside = beside.doing("write in", directory)?.into_temp_path();
        copy(&self.source, &beside)?;
        let (raw, changes) = (self.file(WORKING_COPY), self.file("changes.qcow2"));
        QEMU_IMG
            .run(|run| run.args(["create", "-fqcow2", "-Fraw", "-b"]).args([&raw, &changes]))?;
        QEMU_IMG.run(|run| run.args(["rebase", "-Fqcow2", "-b"]).arg(&beside).arg(&changes))?;
        QEMU_IMG.run(|run| run.arg("commit").arg(&changes))?;
        let result = self.file("result.qcow2");
        fs::rename(&beside, &result).doing("move", &beside)?;
        Ok(result)
    }
}

/// Copies a disk, keeping its holes.
fn copy(from: &Path, to: &Path) -> Result<()> {
    CP.run(|run| run.args(["--reflink=auto", "--no-preserve=mode", "--"]).args([from, to]))?;
    Ok(())
}
