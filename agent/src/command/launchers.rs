//! The threads that launch commands. A few take turns at a queue: one for each request would cost
//! more in memory and in fights over the kernel's locks than it gains.

use std::{collections::VecDeque, sync::Arc, thread, time::Duration};

use parking_lot::Mutex;
use tokio::{task::spawn_blocking, time::sleep};

/// If no launch has begun for this long, those under way are slow, and the queue gets another thread.
const PATIENCE: Duration = Duration::from_millis(10);

type Job = Box<dyn FnOnce() + Send>;

pub struct Launchers {
    usual_threads: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// No longer than the limit on commands.
    queue: VecDeque<Job>,
    threads: usize,
    begun: u64,
    is_watched: bool,
}

impl Launchers {
    pub fn new() -> Arc<Self> {
        // Each sleeps for part of a launch, while its child gets to the exec.
        let usual_threads = 2 * thread::available_parallelism().map_or(1, usize::from);
        Arc::new(Self { usual_threads, state: Mutex::default() })
    }

    pub fn run(self: &Arc<Self>, job: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock();
        state.queue.push_back(Box::new(job));
        if state.threads < self.usual_threads {
            self.add_thread(&mut state);
        } else if !std::mem::replace(&mut state.is_watched, true) {
            tokio::spawn(self.clone().watch(state.begun));
        }
    }

    async fn watch(self: Arc<Self>, mut begun: u64) {
        loop {
            sleep(PATIENCE).await;
            let mut state = self.state.lock();
            if state.queue.is_empty() {
                state.is_watched = false;
                return;
            }
            if state.begun == begun {
                // As many again, so that a long queue of slow ones is soon all under way.
                (0..state.threads.min(state.queue.len()).max(1))
                    .for_each(|_| self.add_thread(&mut state));
            }
            begun = state.begun;
        }
    }

    fn add_thread(self: &Arc<Self>, state: &mut State) {
        state.threads += 1;
        let this = self.clone();
        spawn_blocking(move || std::iter::from_fn(|| this.next()).for_each(|job| job()));
    }

    fn next(&self) -> Option<Job> {
        let mut state = self.state.lock();
        let job = state.queue.pop_front();
        match job {
            Some(_) => state.begun += 1,
            None => state.threads -= 1,
        }
        job
    }
}
