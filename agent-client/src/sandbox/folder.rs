//! A sandbox's directory, and the locks that tell its state.
//!
//! No file says that a sandbox runs: it runs while its keeper holds a lock. So neither a killed
//! process nor a reboot can leave a wrong state behind.

use std::{
    fmt,
    fs::{self, File},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use guestd_worktree::At;
use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
    unistd::{Pid, geteuid},
};
use serde::{Deserialize, Serialize};

use super::{
    Result, SandboxError,
    record::{self, Record},
};

/// A socket's path may have 107 bytes.
const LONGEST_SOCKET_DIRECTORY: usize = 85;

/// Where a sandbox is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    /// It boots, or is being set up.
    Starting,
    /// It takes commands.
    Running,
    /// It is shutting down.
    Stopping,
    /// It keeps its disk and history.
    Stopped,
    /// Its setup failed, and it is never used again.
    Failed,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_ascii_uppercase())
    }
}

impl State {
    pub(super) fn remedy(self, name: &str) -> String {
        match self {
            Self::Failed => format!(
                "`guestctl sandbox logs --id {name}` says why, and `guestctl sandbox exec` in its \
                 work tree makes a new one"
            ),
            _ => format!("run `guestctl sandbox start --id {name} --wait`"),
        }
    }
}

/// How to reach a sandbox's agent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: String,
    pub token: Option<String>,
}

/// What a keeper says of itself. The file outlives a keeper that did not end cleanly.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub pid: i32,
    pub phase: Phase,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Booting,
    Up(Endpoint),
    Stopping,
}

#[derive(Clone, Debug)]
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn load(&self) -> Result<Record> {
        let gone = || SandboxError::NotFound("the sandbox has just been destroyed".into());
        record::load(&self.file("sandbox.json"))?.ok_or_else(gone)
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        record::save(&self.file("sandbox.json"), record)
    }

    /// Held by whoever starts, sets up, stops or destroys it, and so by whoever saves its record.
    pub fn change_lock(&self) -> Result<File> {
        self.open("change.lock")
    }

    /// Shared by those who are using it. Its time is that of the last use.
    pub fn use_lock(&self) -> Result<File> {
        self.open("use.lock")
    }

    pub fn is_changing(&self) -> bool {
        self.change_lock().is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    pub fn last_used(&self) -> SystemTime {
        let time = self.file("use.lock").metadata().and_then(|file| file.modified());
        time.unwrap_or_else(|_| SystemTime::now())
    }

    /// Makes this process the keeper, unless there is one. It must not open that file again.
    pub fn claim(&self) -> Result<Option<File>> {
        let file = self.open("keeper.lock")?;
        Ok(fcntl(&file, FcntlArg::F_SETLK(&whole_file())).is_ok().then_some(file))
    }

    /// The living keeper. The kernel names it, so its pid cannot be a reused one.
    pub fn keeper(&self) -> Option<(Pid, Phase)> {
        let mut holder = whole_file();
        fcntl(File::open(self.file("keeper.lock")).ok()?, FcntlArg::F_GETLK(&mut holder)).ok()?;
        (i32::from(holder.l_type) != libc::F_UNLCK).then(|| {
            let report = self.last_report().filter(|report| report.pid == holder.l_pid);
            (Pid::from_raw(holder.l_pid), report.map_or(Phase::Booting, |report| report.phase))
        })
    }

    pub fn last_report(&self) -> Option<Report> {
        record::load(&self.file("keeper.json")).ok()?
    }

    pub fn report(&self, phase: Phase) -> Result<()> {
        record::save(&self.file("keeper.json"), &Report { pid: Pid::this().as_raw(), phase })
    }

    pub fn report_clean_end(&self) {
        let _ = fs::remove_file(self.file("keeper.json"));
    }

    pub fn state(&self, record: &Record) -> State {
        match self.keeper().map(|(_, phase)| phase) {
            _ if record.failure.is_some() => State::Failed,
            _ if !record.is_set_up && self.is_changing() => State::Starting,
            Some(Phase::Up(_)) if record.is_set_up => State::Running,
            Some(Phase::Up(_) | Phase::Booting) => State::Starting,
            Some(Phase::Stopping) => State::Stopping,
            None => State::Stopped,
        }
    }

    /// A private directory with a short path, the same at every start.
    pub fn sockets(&self) -> Result<PathBuf> {
        let Some(directory) = self.sockets_elsewhere() else { return Ok(self.0.clone()) };
        let _ = fs::DirBuilder::new().mode(0o700).create(&directory);
        let found = directory.symlink_metadata().at(&directory)?;
        if found.uid() != geteuid().as_raw() || found.mode() != libc::S_IFDIR | 0o700 {
            let directory = directory.display();
            return Err(SandboxError::Provider(format!(
                "{directory} is not yours alone; remove it"
            )));
        }
        Ok(directory)
    }

    pub fn remove_sockets(&self) {
        let _ = self.sockets_elsewhere().map(fs::remove_dir_all);
    }

    fn sockets_elsewhere(&self) -> Option<PathBuf> {
        let name = format!("/tmp/guestd-sandbox-{}", self.0.file_name()?.display());
        (self.0.as_os_str().len() > LONGEST_SOCKET_DIRECTORY).then(|| name.into())
    }

    /// The space that destroying it would free: what it shares with an image or the cache stays.
    pub fn disk_bytes(&self) -> u64 {
        let (mut bytes, mut pending) = (0, vec![self.0.clone()]);
        while let Some(directory) = pending.pop() {
            for (path, found) in crate::sync::entries(&directory) {
                if found.is_dir() {
                    pending.push(path);
                } else if found.nlink() == 1 {
                    bytes += found.blocks() * 512;
                }
            }
        }
        bytes
    }

    fn open(&self, name: &str) -> Result<File> {
        let path = self.file(name);
        Ok(File::options().create(true).append(true).open(&path).at(path)?)
    }
}

/// Also takes directories that their owner may not write to, as Go's module cache has.
pub fn remove_tree(top: &Path) -> Result<()> {
    if fs::remove_dir_all(top).is_ok() || !top.exists() {
        return Ok(());
    }
    let _ = std::process::Command::new("chmod").args(["-Rf", "u+rwx", "--"]).arg(top).status();
    Ok(fs::remove_dir_all(top).at(top)?)
}

fn whole_file() -> libc::flock {
    libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 }
}
