//! Finding a command's processes through `/proc`, for guests without cgroup v2.

use std::{
    collections::{HashMap, HashSet},
    fs,
};

/// A pid and its start time, which together never name another process.
pub type Identity = (i32, u64);

pub struct Process {
    pub pid: i32,
    pub name: String,
    pub state: String,
    pub parent: i32,
    session: i32,
    pub start_time: u64,
    threads: u64,
}

impl Process {
    pub fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name may hold spaces and parentheses.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        Some(Self {
            pid,
            name: name.to_owned(),
            state: (*fields.first()?).to_owned(),
            parent: fields.get(1)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            threads: fields.get(17)?.parse().ok()?,
            start_time: fields.get(19)?.parse().ok()?,
        })
    }

    /// A process whose first thread has exited shows as a zombie while the others run on.
    fn is_dead(&self) -> bool {
        self.state == "Z" && self.threads <= 1
    }

    fn has_variable(&self, entry: &str) -> bool {
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|found| found == entry.as_bytes())
    }
}

/// The living processes that are in `session`, carry `marker` in their environment or were found
/// `earlier`, and all their descendants.
pub fn find(session: Option<i32>, marker: &str, earlier: &HashSet<Identity>) -> HashSet<Identity> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // An agent restarted by one of its commands carries that command's marker.
    let own_pid = std::process::id() as i32;

    let mut pending = Vec::new();
    let mut children = HashMap::<i32, Vec<Identity>>::new();
    for process in pids.filter_map(Process::read).filter(|p| !p.is_dead() && p.pid != own_pid) {
        let identity = (process.pid, process.start_time);
        children.entry(process.parent).or_default().push(identity);
        if Some(process.session) == session
            || earlier.contains(&identity)
            || process.has_variable(marker)
        {
            pending.push(identity);
        }
    }
    let mut found = HashSet::new();
    while let Some(identity) = pending.pop() {
        found.insert(identity);
        pending.extend(children.remove(&identity.0).unwrap_or_default());
    }
    found
}
