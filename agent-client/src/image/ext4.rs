//! An ext4 file system inside a file, read and changed with debugfs: no mount, so no root.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::Path,
};

use super::{
    ImageError, Result,
    error::{IoContext, refuse},
    plan::split,
    tree::{Access, Change, Content, Kind, Node, Tree},
};
use crate::tool::{Tool, last_lines};

const DEBUGFS: Tool = Tool { name: "debugfs", install: "apt install e2fsprogs" };
const E2FSCK: Tool = Tool { name: "e2fsck", ..DEBUGFS };

/// The name of the disk's working copy.
pub const WORKING_COPY: &str = "disk.raw";

pub struct Ext4<'a> {
    /// Holds the working copy. The tools run there, as they cannot take every path.
    scratch: &'a Path,
    device: String,
    /// It is mounted, or was when its VM died.
    pub needs_recovery: bool,
}

impl<'a> Ext4<'a> {
    /// The file system that starts at `offset` of the working copy, if there is one.
    pub fn at(scratch: &'a Path, offset: u64) -> Option<Self> {
        let mut superblock = [0; 128];
        let disk = File::open(scratch.join(WORKING_COPY)).ok()?;
        disk.read_exact_at(&mut superblock, offset.checked_add(1024)?).ok()?;
        let (magic, incompatible_features) = (&superblock[0x38..0x3a], superblock[0x60]);
        (magic == [0x53, 0xef]).then(|| Self {
            scratch,
            device: format!("{WORKING_COPY}?offset={offset}"),
            needs_recovery: incompatible_features & 4 != 0,
        })
    }

    /// Returns stdout and the complaints, which debugfs's exit status does not reflect.
    fn debugfs(&self, arguments: &[&str]) -> Result<(Vec<u8>, String)> {
        let output =
            DEBUGFS.run(|run| run.current_dir(self.scratch).args(arguments).arg(&self.device))?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        let complaints: Vec<_> = stderr
            .lines()
            .filter(|line| !line.starts_with("debugfs ") && !line.contains("catastrophic mode"))
            .collect();
        Ok((output.stdout, last_lines(complaints.join("\n").as_bytes())))
    }

    /// `-c` skips reading the bitmaps, which takes long on a large disk.
    fn ask(&self, request: &str, path: &str) -> Result<Option<Vec<u8>>> {
        match self.debugfs(&["-c", "-R", &format!("{request} \"{path}\"")])? {
            (answer, complaints) if complaints.is_empty() => Ok(Some(answer)),
            (_, complaints) if complaints.contains("File not found by ext2_lookup") => Ok(None),
            (_, complaints) => refuse!("cannot read {path} in the image: {complaints}"),
        }
    }

    fn parse_stat(&self, path: &str, text: &str) -> Option<Result<Node>> {
        let field = |name| text.split_once(name)?.1.split_whitespace().next();
        // debugfs prints ids as signed numbers.
        let id = |name| field(name)?.parse::<i64>().ok().map(|id| id as u32);
        let mode = u32::from_str_radix(field("Mode:")?, 8).ok()?;
        let access = Access { mode, uid: id("User:")?, gid: id("Group:")? };
        let kind = match field("Type:")? {
            "directory" => Ok(Kind::Directory),
            "regular" => Ok(Kind::File { size: field("Size:")?.parse().ok()? }),
            "symlink" => match text.split_once("Fast link dest: \"") {
                Some((_, quoted)) => Ok(quoted.strip_suffix("\"\n")?.to_owned()),
                None => self.read(path).map(|target| String::from_utf8_lossy(&target).into_owned()),
            }
            .map(|target| Kind::Link { target }),
            _ => Ok(Kind::Other),
        };
        Some(kind.map(|kind| Node { kind, access }))
    }

    /// The debugfs commands for one change; a file's bytes go by way of the scratch file `source`.
    fn commands(&self, change: &Change, source: &str) -> Result<String> {
        let (parent, name) = split(&change.path);
        let mut script = format!("cd \"{parent}/\"\n");
        if change.replaces {
            script += &format!("rm \"{name}\"\n");
        }
        let (command, file_type) = match &change.content {
            None => return Ok(script),
            Some(Content::Directory) => (format!("mkdir \"{name}\""), nix::libc::S_IFDIR),
            Some(Content::Link(to)) => (format!("symlink \"{name}\" \"{to}\""), nix::libc::S_IFLNK),
            Some(Content::File(bytes)) => {
                fs::write(self.scratch.join(source), bytes).doing("write in", self.scratch)?;
                (format!("write {source} \"{name}\""), nix::libc::S_IFREG)
            }
        };
        script += &format!("{command}\n");
        let Access { mode, uid, gid } = change.access;
        for (field, value) in [("mode", file_type | mode), ("uid", uid), ("gid", gid)] {
            script += &format!("set_inode_field \"./{name}\" {field} {value}\n");
        }
        Ok(script)
    }
}

impl Tree for Ext4<'_> {
    fn stat(&self, path: &str) -> Result<Option<Node>> {
        let Some(answer) = self.ask("stat", path)? else { return Ok(None) };
        let unreadable = || ImageError::Refused(format!("debugfs cannot describe {path}"));
        self.parse_stat(path, &String::from_utf8_lossy(&answer)).ok_or_else(unreadable)?.map(Some)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>> {
        Ok(self.ask("cat", path)?.unwrap_or_default())
    }

    fn apply(&self, changes: &[Change]) -> Result<()> {
        let script = (changes.iter().enumerate())
            .map(|(index, change)| self.commands(change, &format!("file{index}")))
            .collect::<Result<String>>()?;
        fs::write(self.scratch.join("script"), script).doing("write in", self.scratch)?;
        let (_, complaints) = self.debugfs(&["-w", "-f", "script"])?;
        if complaints.contains("Could not allocate") {
            refuse!("the image's file system is full; enlarge it with resize2fs");
        } else if !complaints.is_empty() {
            refuse!("cannot write to the image: {complaints}");
        }
        E2FSCK.run(|run| run.current_dir(self.scratch).args(["-f", "-n", &self.device]))?;
        Ok(())
    }
}
