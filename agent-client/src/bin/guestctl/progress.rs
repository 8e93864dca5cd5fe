//! Long work on stderr: its steps, and on a terminal a running clock with its latest output.

use std::{sync::Arc, time::Duration};

use guestd_client::{present::printable, sandbox::Progress};
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use crate::global::note;

/// Appears with the first step, and goes when cleared or dropped.
#[derive(Default)]
pub struct Spinner(Arc<Mutex<Option<ProgressBar>>>);

impl Spinner {
    pub fn listener(&self) -> impl Fn(Progress<'_>) + Send + Sync + use<> {
        let shown = self.0.clone();
        move |progress| {
            let mut shown = shown.lock();
            let bar = shown.get_or_insert_with(|| {
                let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
                let bar = ProgressBar::new_spinner().with_style(style.expect("a valid template"));
                bar.enable_steady_tick(Duration::from_millis(200));
                bar
            });
            match progress {
                Progress::Output(line) => bar.set_message(printable(line).into_owned()),
                Progress::Note(step) => {
                    bar.set_message("");
                    bar.suspend(|| note(step));
                }
            }
        }
    }

    pub fn clear(&self) {
        self.0.lock().take().inspect(ProgressBar::finish_and_clear);
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        self.clear();
    }
}
