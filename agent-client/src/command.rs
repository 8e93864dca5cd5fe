//! Describing a command.

use std::time::Duration;

use bytes::Bytes;
use guestd_proto::v1::{RunRequest, TerminalSize};

/// What to run, and how. Whatever is not set takes the agent's default.
#[derive(Clone)]
#[must_use]
pub struct Command(pub(crate) RunRequest);

impl Command {
    /// Source text, for SHELL unless [`runtime`](Self::runtime) says otherwise.
    pub fn source(text: impl Into<String>) -> Self {
        Self(RunRequest { command: text.into(), ..RunRequest::default() })
    }

    /// A program and its exact arguments, with no shell.
    pub fn argv(words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(RunRequest {
            argv: words.into_iter().map(Into::into).collect(),
            ..RunRequest::default()
        })
    }

    /// SHELL, PYTHON, NODE, TYPESCRIPT or a name from the agent's config, in any letter case.
    pub fn runtime(self, name: impl Into<String>) -> Self {
        self.with(|request| request.runtime = name.into())
    }

    /// Runs PYTHON or NODE source in the interpreter of this name, which keeps its variables.
    pub fn context(self, name: impl Into<String>) -> Self {
        self.with(|request| request.context = name.into())
    }

    /// The id, random by default. The same command under the same id runs once, whoever sends it.
    pub fn id(self, id: impl Into<String>) -> Self {
        self.with(|request| request.id = id.into())
    }

    /// A user name or uid.
    pub fn user(self, user: impl Into<String>) -> Self {
        self.with(|request| request.user = user.into())
    }

    /// The working directory; a relative one starts at the agent's.
    pub fn cwd(self, directory: impl Into<String>) -> Self {
        self.with(|request| request.cwd = directory.into())
    }

    /// Adds a variable. Its value is never recorded.
    pub fn env(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.with(|request| drop(request.env.insert(name.into(), value.into())))
    }

    /// Adds a note to the record.
    pub fn label(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.with(|request| drop(request.labels.insert(name.into(), value.into())))
    }

    /// Ends the process tree after this long. Zero lifts the agent's default.
    pub fn timeout(self, limit: Duration) -> Self {
        self.with(|request| request.timeout = Some(wire_duration(limit)))
    }

    /// Keeps only this much of each stream: its beginning and its end.
    pub fn max_output(self, bytes: u64) -> Self {
        self.with(|request| request.max_output_bytes = Some(bytes))
    }

    /// Whether to start from the environment of the user's login shell.
    pub fn login(self, login: bool) -> Self {
        self.with(|request| request.login = Some(login))
    }

    /// Sends stderr down stdout, in true order.
    pub fn merge_output(self) -> Self {
        self.with(|request| request.merge_output = true)
    }

    /// Up to 1 MiB of input.
    pub fn stdin(self, bytes: impl Into<Bytes>) -> Self {
        self.with(|request| request.stdin = bytes.into())
    }

    /// Keeps stdin open for [`Client::write_stdin`](crate::Client::write_stdin).
    pub fn open_stdin(self) -> Self {
        self.with(|request| request.open_stdin = true)
    }

    /// Runs on a terminal of this size.
    pub fn terminal(self, rows: u16, columns: u16) -> Self {
        self.with(|request| {
            request.terminal = Some(TerminalSize { rows: rows.into(), columns: columns.into() })
        })
    }

    /// Limits the memory of the whole tree.
    pub fn memory(self, bytes: u64) -> Self {
        self.with(|request| request.limits.get_or_insert_default().memory_bytes = bytes)
    }

    /// Limits the whole tree to this many CPUs' worth of time.
    pub fn cpus(self, cpus: f64) -> Self {
        self.with(|request| request.limits.get_or_insert_default().cpus = cpus)
    }

    /// Limits the number of processes and threads.
    pub fn pids(self, count: u64) -> Self {
        self.with(|request| request.limits.get_or_insert_default().pids = count)
    }

    /// Forbids gaining privileges, by sudo too.
    pub fn no_new_privileges(self) -> Self {
        self.with(|request| request.no_new_privileges = true)
    }

    /// How long the command waits for a disconnected caller before it runs on without it.
    pub fn lease(self, duration: Duration) -> Self {
        self.with(|request| request.lease = Some(wire_duration(duration)))
    }

    /// Kills the command if its caller stays away past the lease.
    pub fn kill_on_lease_expiry(self) -> Self {
        self.with(|request| request.kill_on_lease_expiry = true)
    }

    /// The request as it stands.
    pub fn request(&self) -> &RunRequest {
        &self.0
    }

    fn with(mut self, change: impl FnOnce(&mut RunRequest)) -> Self {
        change(&mut self.0);
        self
    }
}

impl From<RunRequest> for Command {
    fn from(request: RunRequest) -> Self {
        Self(RunRequest { text: false, retry: None, ..request })
    }
}

pub(crate) fn wire_duration(duration: Duration) -> prost_types::Duration {
    duration.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 })
}
