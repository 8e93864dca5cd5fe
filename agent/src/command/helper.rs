//! Short processes that the agent runs to prepare a command, under that command's own restrictions.

use std::{ffi::OsStr, fs::File, io, os::fd::AsFd, path::Path, time::Duration};

use tokio::{runtime::Handle, time::timeout};

use super::{setting::Setting, source::Source, stdio};
use crate::process::{Tree, sys};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const MOST_OUTPUT_BYTES: usize = 4 << 20;

impl Setting<'_> {
    /// Runs `program` and returns its stdout. Blocks.
    pub fn capture(&self, tree: &Tree, program: &Path, arguments: &[&str]) -> io::Result<Vec<u8>> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        let (ours, theirs) = self.user.act_as(stdio::output_pipe).map_err(io::Error::other)??;
        let mut source = Source::new(ours)?;
        let argv: Vec<_> =
            [program.as_os_str()].into_iter().chain(arguments.iter().map(OsStr::new)).collect();
        let stdio = [null.as_fd(), theirs.as_fd(), null.as_fd()];
        let child = self.spawn(tree, program, &argv, stdio, false).map_err(io::Error::other)?;
        let pid = child.pid();
        let mut exit = tokio::spawn(child.wait());

        let mut output = Vec::new();
        // We hold `theirs` open, so reading ends only at the limit. What counts is the exit.
        let read = async {
            while output.len() < MOST_OUTPUT_BYTES
                && let Some(bytes) = source.read().await
            {
                output.extend(bytes);
            }
        };
        let exited = async {
            tokio::select! {
                _ = &mut exit => true,
                () = read => false,
            }
        };
        if Handle::current().block_on(async { timeout(TIME_LIMIT, exited).await }) != Ok(true) {
            sys::send_signal(-pid, libc::SIGKILL);
            return Err(io::Error::other("it ran for 30 s or printed 4 MiB without ending"));
        }
        while output.len() < MOST_OUTPUT_BYTES
            && let Some(bytes) = source.read_ready()
        {
            output.extend(bytes);
        }
        Ok(output)
    }
}
