//! Moves a command's output from its pipe or terminal into its log.

use bytes::Bytes;
use tokio::task::yield_now;

use super::source::Source;
use crate::output::{Channel, Log};

/// The most that is taken after the first process has exited: what a full pipe holds, and room
/// for filters such as `tee` to finish.
const LAST_BYTES: usize = 4 << 20;

/// Every method can be cancelled without losing a byte.
pub struct Pump {
    source: Source,
    channel: Channel,
    last_bytes_left: usize,
}

impl Pump {
    pub fn new(source: Source, channel: Channel) -> Self {
        Self { source, channel, last_bytes_left: LAST_BYTES }
    }

    /// Copies until the end, no faster than the command's callers read.
    pub async fn run(&mut self, log: &Log) {
        loop {
            log.room(self.channel).await;
            let Some(bytes) = self.source.read().await else { return };
            log.append(self.channel, bytes.into());
            // A command that never pauses must not starve the event loop.
            yield_now().await;
        }
    }

    /// Copies a bounded amount without waiting for callers, so that a slow one cannot use up the
    /// grace and lose what was still on its way.
    pub async fn drain(&mut self, log: &Log) {
        while self.last_bytes_left > 0
            && let Some(bytes) = self.source.read().await
        {
            self.append_last(log, bytes.into());
        }
    }

    /// Copies what is in the pipe now.
    pub fn sweep(&mut self, log: &Log) {
        while self.last_bytes_left > 0
            && let Some(bytes) = self.source.read_ready()
        {
            self.append_last(log, bytes.into());
        }
    }

    /// Keeps reading, so that a background process is not killed for writing.
    pub async fn discard(&mut self) {
        while self.source.read().await.is_some() {
            yield_now().await;
        }
    }

    fn append_last(&mut self, log: &Log, bytes: Bytes) {
        self.last_bytes_left = self.last_bytes_left.saturating_sub(bytes.len());
        log.append(self.channel, bytes);
    }
}
