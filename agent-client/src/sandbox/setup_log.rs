//! The host's log of a sandbox's setup, with the tasks' secrets taken out.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{ErrorKind, Write},
    mem,
};

use guestd_worktree::At;

use super::{Progress, Result, Sandbox, Sandboxes, tasks::Step};

const FILE: &str = "setup.log";
/// Past this, the log moves aside and a new one begins.
const MOST_BYTES: u64 = 16 << 20;
/// A longer line is cut off there.
const LONGEST_LINE: usize = 64 << 10;
const SUMMARY_LINES: usize = 40;
const SUMMARY_LINE_BYTES: usize = 1000;

pub struct SetupLog {
    all: Sandboxes,
    path: std::path::PathBuf,
    file: File,
    bytes: u64,
    /// Each line of each secret, the longest first.
    secrets: Vec<String>,
    unfinished: Vec<u8>,
    last_lines: VecDeque<String>,
}

impl Sandbox {
    /// What its tasks have printed. With `console`, what its machine printed at the last boot.
    pub fn logs(&self, console: bool) -> Result<Vec<u8>> {
        let names = if console { ["keeper.log", "console.log"] } else { ["setup.old", FILE] };
        let read = |name| match fs::read(self.folder.file(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            read => read.at(self.folder.file(name)),
        };
        Ok([read(names[0])?, read(names[1])?].concat())
    }
}

impl SetupLog {
    pub fn open(sandbox: &Sandbox) -> Result<Self> {
        let path = sandbox.folder.file(FILE);
        let file = File::options().create(true).append(true).open(&path).at(&path)?;
        let bytes = file.metadata().at(&path)?.len();
        let (secrets, unfinished, last_lines) = Default::default();
        Ok(Self { all: sandbox.all.clone(), path, file, bytes, secrets, unfinished, last_lines })
    }

    /// Tells the user too.
    pub fn note(&mut self, text: &str) {
        self.all.note(text);
        self.line(&format!("== {text}"));
    }

    pub fn line(&mut self, text: &str) {
        if self.bytes > MOST_BYTES
            && fs::rename(&self.path, self.path.with_extension("old")).is_ok()
            && let Ok(file) = File::create(&self.path)
        {
            (self.file, self.bytes) = (file, 0);
        }
        self.bytes += text.len() as u64 + 1;
        // A full disk shows in the sandbox itself, with a better message.
        let _ = self.file.write_all(format!("{text}\n").as_bytes());
    }

    pub fn begin_task(&mut self, step: &Step, source: &str) {
        for (_, value) in step.variables.secret_values() {
            self.secrets
                .extend(value.lines().map(str::trim).filter(|it| !it.is_empty()).map(Into::into));
        }
        self.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let mut lines = source.trim().lines();
        let (first, more) = (lines.next().unwrap_or_default(), lines.next().map_or("", |_| " …"));
        self.note(&format!("task {}: {first}{more}", step.key));
    }

    pub fn output(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n' || byte == b'\r') {
            let room = LONGEST_LINE - self.unfinished.len();
            self.unfinished.extend(&piece[..piece.len().min(room)]);
            if matches!(piece.last(), Some(b'\n' | b'\r')) {
                self.end_line();
            }
        }
    }

    /// Gives the end of the task's output.
    pub fn end_task(&mut self) -> String {
        self.end_line();
        Vec::from(mem::take(&mut self.last_lines)).join("\n")
    }

    fn end_line(&mut self) {
        let bytes = mem::take(&mut self.unfinished);
        let line = String::from_utf8_lossy(&bytes).trim_end().to_owned();
        let mut line = self.secrets.iter().fold(line, |line, secret| line.replace(secret, "***"));
        if bytes.len() == LONGEST_LINE {
            // The cut may have left the beginning of a secret.
            let longest = self.secrets.first().map_or(0, String::len);
            line.truncate(line.floor_char_boundary(line.len().saturating_sub(longest)));
        }
        if line.is_empty() {
            return;
        }
        self.line(&line);
        line.truncate(line.floor_char_boundary(SUMMARY_LINE_BYTES));
        (self.all.on_progress)(Progress::Output(&line));
        if self.last_lines.len() == SUMMARY_LINES {
            self.last_lines.pop_front();
        }
        self.last_lines.push_back(line);
    }
}
