//! Work that makes more work, shared among threads once there proves to be enough.

use std::{num::NonZero, thread};

use parking_lot::{Condvar, Mutex};

use crate::{Error, Result};

/// A tree with fewer directories is done sooner than threads can start.
const TASKS_BEFORE_HELPERS: usize = 16;
const MAX_THREADS: usize = 8;

struct State<T> {
    /// A stack: going deep first keeps few directories open.
    tasks: Vec<T>,
    busy: usize,
    failure: Option<Error>,
}

/// Runs `work` on `first` and on every task that it adds to its third argument. Each thread
/// gathers results in an `H` of its own.
pub(super) fn drain<T: Send, H: Default + Send>(
    first: T,
    work: impl Fn(T, &mut H, &mut Vec<T>) -> Result<()> + Sync,
) -> Result<Vec<H>> {
    let state = Mutex::new(State { tasks: vec![first], busy: 0, failure: None });
    let wake = Condvar::new();
    let serve = |after_task: &mut dyn FnMut(usize)| {
        let (mut harvest, mut spawned) = (H::default(), Vec::new());
        let mut shared = state.lock();
        while shared.failure.is_none() && (shared.busy > 0 || !shared.tasks.is_empty()) {
            let Some(task) = shared.tasks.pop() else {
                wake.wait(&mut shared);
                continue;
            };
            shared.busy += 1;
            drop(shared);
            let outcome = work(task, &mut harvest, &mut spawned);
            after_task(spawned.len());
            shared = state.lock();
            shared.busy -= 1;
            shared.tasks.append(&mut spawned);
            shared.failure = shared.failure.take().or(outcome.err());
            wake.notify_all();
        }
        harvest
    };
    let harvests = thread::scope(|scope| {
        let (mut helpers, mut seen) = (Vec::new(), 0);
        let own = serve(&mut |spawned| {
            if seen < TASKS_BEFORE_HELPERS && seen + spawned >= TASKS_BEFORE_HELPERS {
                let threads =
                    thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
                let start =
                    |_| thread::Builder::new().spawn_scoped(scope, || serve(&mut |_| {})).ok();
                helpers.extend((1..threads).filter_map(start));
            }
            seen += spawned;
        });
        helpers
            .into_iter()
            .map(|helper| helper.join().expect("a scan does not panic"))
            .chain([own])
            .collect()
    });
    state.into_inner().failure.map_or(Ok(harvests), Err)
}
