//! The directory of logs, and the budgets that all logs share on disk and in memory.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;

use super::Log;
use crate::machine;

/// What a file takes from the disk beyond its bytes.
const FILE_OVERHEAD: u64 = 4096;
/// Logs may take this fraction of the space that would be free without them.
const DISK_SHARE: u64 = 4;
const MEASURE_DISK_EVERY: u64 = 4 << 20;
/// Deleting more than this would hold up the event loop.
const SLOW_DELETE_BYTES: u64 = 1 << 20;
/// Shared by the windows of running commands.
const WINDOW_MEMORY: u64 = 64 << 20;
const LEAST_WINDOW: u64 = 32 << 10;
/// For finished logs that hold bytes which are not on disk.
const RETAINED_MEMORY: usize = 6 << 20;

/// The files that a log may have.
#[derive(Clone, Copy)]
pub enum Part {
    Stdout,
    Stderr,
    End,
    /// The next `End`, while it is being written.
    Draft,
    Source,
}

const EXTENSIONS: [&str; 5] = ["out", "err", "end", "new", "src"];

/// The run's key, which names the files.
pub type LogName = u64;

pub struct Store {
    directory: PathBuf,
    pub(super) per_command: u64,
    total: u64,
    disk: Mutex<Disk>,
    retained: Mutex<Queue<Arc<Log>>>,
    /// How many logs keep a window in memory.
    pub(super) windows: AtomicU64,
}

#[derive(Default)]
struct Disk {
    used: u64,
    limit: u64,
    until_measured: u64,
    finished: Queue<()>,
}

/// Sized entries, oldest first, that can also be removed by name.
struct Queue<T> {
    by_age: BTreeMap<u64, LogName>,
    by_name: HashMap<LogName, (u64, u64, T)>,
    bytes: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { by_age: BTreeMap::new(), by_name: HashMap::new(), bytes: 0 }
    }
}

impl<T> Queue<T> {
    fn push(&mut self, name: LogName, bytes: u64, value: T) {
        let age = self.by_age.last_key_value().map_or(0, |(age, _)| age + 1);
        self.by_age.insert(age, name);
        self.by_name.insert(name, (age, bytes, value));
        self.bytes += bytes;
    }

    fn oldest(&self) -> Option<LogName> {
        self.by_age.values().next().copied()
    }

    fn remove(&mut self, name: LogName) -> Option<(u64, T)> {
        let (age, bytes, value) = self.by_name.remove(&name)?;
        self.by_age.remove(&age);
        self.bytes -= bytes;
        Some((bytes, value))
    }
}

impl Store {
    pub fn new(directory: PathBuf, per_command: u64, total: u64) -> Self {
        Self {
            directory,
            per_command: per_command.min(total),
            total,
            disk: Mutex::default(),
            retained: Mutex::default(),
            windows: AtomicU64::new(0),
        }
    }

    /// Takes over the logs of an earlier agent, given oldest first with their sizes where known,
    /// and deletes every other log.
    pub fn adopt(&self, logs: impl Iterator<Item = (LogName, Option<u64>)>) {
        let files = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        let mut present: HashSet<LogName> = files
            .filter_map(|file| {
                u64::from_str_radix(file.file_name().to_str()?.split_once('.')?.0, 16).ok()
            })
            .collect();
        let mut disk = self.disk.lock();
        for (name, bytes) in logs.filter(|(name, _)| present.remove(name)) {
            let sizes = self.paths(name).into_iter().filter_map(|path| fs::metadata(path).ok());
            let bytes = bytes.unwrap_or_else(|| sizes.map(|file| file.len() + FILE_OVERHEAD).sum());
            disk.used += bytes;
            disk.finished.push(name, bytes, ());
        }
        for name in present {
            self.delete(name, 0);
        }
        self.make_room(&mut disk, 0, 0);
    }

    /// The budgets in force: for one command, and for all.
    pub fn limits(&self) -> (u64, u64) {
        (self.per_command, self.disk.lock().limit)
    }

    /// Deletes the log of a finished command.
    pub fn remove(&self, name: LogName) {
        self.evict(&mut self.disk.lock(), name);
    }

    /// Lets go of what memory holds of a finished log.
    pub fn release(&self, name: LogName) {
        let _dropped_outside_the_lock = self.retained.lock().remove(name);
    }

    /// Claims disk space, deleting the oldest finished logs if it must.
    pub(super) fn claim(&self, bytes: u64) -> bool {
        self.claim_leaving(bytes, 0)
    }

    /// The same, if running commands could still claim `spare` bytes after it.
    pub(super) fn claim_leaving(&self, bytes: u64, spare: u64) -> bool {
        let mut disk = self.disk.lock();
        let fits = self.make_room(&mut disk, bytes, spare);
        if fits {
            disk.used += bytes;
        }
        fits
    }

    /// Creates a file, adding what that claims to `claimed`.
    pub(super) fn create(&self, name: LogName, part: Part, claimed: &mut u64) -> Option<File> {
        self.claim(FILE_OVERHEAD).then(|| *claimed += FILE_OVERHEAD)?;
        self.create_unclaimed(name, part).ok()
    }

    /// Writes a whole file or leaves it as it was. `held` is what earlier versions have claimed.
    pub(super) fn replace(&self, name: LogName, part: Part, bytes: &[u8], held: &mut u64) -> bool {
        let more = (bytes.len() as u64 + FILE_OVERHEAD).saturating_sub(*held);
        if !self.claim(more) {
            return false;
        }
        *held += more;
        let draft = self.path(name, Part::Draft);
        let written =
            self.create_unclaimed(name, Part::Draft).and_then(|mut file| file.write_all(bytes));
        let replaced = written.and_then(|()| fs::rename(&draft, self.path(name, part)));
        replaced.inspect_err(|_| drop(fs::remove_file(&draft))).is_ok()
    }

    pub(super) fn path(&self, name: LogName, part: Part) -> PathBuf {
        self.directory.join(format!("{name:016x}.{}", EXTENSIONS[part as usize]))
    }

    /// From now on this log may be deleted to make room.
    pub(super) fn finish(&self, name: LogName, disk_bytes: u64) {
        if disk_bytes > 0 {
            self.disk.lock().finished.push(name, disk_bytes, ());
        }
    }

    /// Keeps a finished log in memory until newer ones need the room.
    pub(super) fn retain(&self, name: LogName, memory_bytes: usize, log: Arc<Log>) {
        let mut retained = self.retained.lock();
        while retained.bytes as usize + memory_bytes > RETAINED_MEMORY
            && let Some(oldest) = retained.oldest()
        {
            retained.remove(oldest);
        }
        retained.push(name, memory_bytes as u64, log);
    }

    pub(super) fn retained(&self, name: LogName) -> Option<Arc<Log>> {
        self.retained.lock().by_name.get(&name).map(|(_, _, log)| log.clone())
    }

    /// The most that one stream may keep in memory just now.
    pub(super) fn window_share(&self) -> u64 {
        (WINDOW_MEMORY / self.windows.load(Ordering::Relaxed).max(1)).max(LEAST_WINDOW)
    }

    fn create_unclaimed(&self, name: LogName, part: Part) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(true).mode(0o600);
        options.open(self.path(name, part))
    }

    fn make_room(&self, disk: &mut Disk, bytes: u64, spare: u64) -> bool {
        if bytes >= disk.until_measured {
            let free = machine::disk(&self.directory).available.unwrap_or(0);
            disk.limit = self.total.min((free + disk.used) / DISK_SHARE);
            disk.until_measured = MEASURE_DISK_EVERY.min(disk.limit / 16);
        } else {
            disk.until_measured -= bytes;
        }
        // Delete nothing for a claim that would fail anyway.
        if disk.used - disk.finished.bytes + bytes + spare.min(disk.limit * 3 / 4) > disk.limit {
            return false;
        }
        while disk.used + bytes > disk.limit
            && let Some(oldest) = disk.finished.oldest()
        {
            self.evict(disk, oldest);
        }
        true
    }

    fn evict(&self, disk: &mut Disk, name: LogName) {
        // A log in memory keeps its files open, and so their space in use.
        self.release(name);
        if let Some((bytes, ())) = disk.finished.remove(name) {
            disk.used -= bytes;
            self.delete(name, bytes);
        }
    }

    fn delete(&self, name: LogName, bytes: u64) {
        let paths = self.paths(name);
        let delete = move || paths.into_iter().for_each(|path| drop(fs::remove_file(path)));
        if bytes > SLOW_DELETE_BYTES {
            tokio::task::spawn_blocking(delete);
        } else {
            delete();
        }
    }

    fn paths(&self, name: LogName) -> [PathBuf; 5] {
        [Part::Stdout, Part::Stderr, Part::End, Part::Draft, Part::Source]
            .map(|part| self.path(name, part))
    }
}
