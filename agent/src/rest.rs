//! Gives memory back to the guest once nothing has happened for a while.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::{sync::Notify, time::sleep};

use crate::process::{Trees, sys};

/// The next call pays to map its code again, so calls that come closer than this never do.
const QUIET: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Rest(Notify);

impl Rest {
    /// Notes some work, after which there is memory to give back.
    pub fn disturb(&self) {
        self.0.notify_one();
    }

    /// Never ends. An agent at rest sets no timer.
    pub async fn seek(&self, trees: &Trees) {
        loop {
            self.0.notified().await;
            sleep(QUIET).await;
            while self.0.notified().now_or_never().is_some() {
                sleep(QUIET).await;
            }
            trees.drop_spares(1);
            sys::release_heap();
            sys::release_code();
        }
    }
}
