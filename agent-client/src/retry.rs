//! Waiting between attempts.

use std::{io::ErrorKind, time::Duration};

use guestd_proto::random_u64;
use tokio::time::{Instant, sleep};

use crate::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Lets a caller try again after transient errors, for a limited time from the first.
pub(crate) struct Backoff {
    patience: Duration,
    failing_since: Option<Instant>,
    pause: Duration,
}

impl Backoff {
    pub fn new(patience: Duration) -> Self {
        Self { patience, failing_since: None, pause: Duration::ZERO }
    }

    /// Something got through: the next failure starts a new wait.
    pub fn reset(&mut self) {
        *self = Self::new(self.patience);
    }

    /// Pauses if another attempt is due, and otherwise hands `error` back.
    pub async fn pause_after(&mut self, error: Error) -> Result<()> {
        let left = self
            .patience
            .saturating_sub(self.failing_since.get_or_insert_with(Instant::now).elapsed());
        let is_hopeless = matches!(&error, Error::Connect { source, .. } if source.kind() == ErrorKind::InvalidInput);
        if !error.is_transient() || is_hopeless || left.is_zero() {
            return Err(error);
        }
        // Jittered, so that the clients of a restarted agent do not all come at once.
        let pause = self.pause.mul_f64(0.5 + f64::from(random_u64() as u8) / 512.0);
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        if !pause.is_zero() {
            sleep(pause.min(left)).await;
        }
        Ok(())
    }

    /// Calls `attempt` until it succeeds, fails for good, or patience runs out.
    pub async fn retry<T, E, F>(mut self, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, E>>,
        E: Into<Error>,
    {
        loop {
            let error = match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => error.into(),
            };
            self.pause_after(error).await?;
        }
    }
}
