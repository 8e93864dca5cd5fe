//! Sandboxes, with the providers that need no VM.

mod config;
mod lifecycle;
mod providers;
mod reuse;
mod setup;
mod starter;

use guestd_tests::{Ran, Sandboxed, processes, wait_until};

fn bare() -> Sandboxed {
    Sandboxed::with_tasks("", "code")
}

/// Asserts that guestctl itself failed, and said each of `words`.
#[track_caller]
fn assert_refused(ran: &Ran, words: &[&str]) {
    assert!(
        ran.status == 125 && words.iter().all(|word| ran.stderr.contains(word)),
        "{words:?}: {ran:?}"
    );
}
