//! A relay between a client and an agent that breaks connections on demand or at random.

use std::{
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tempfile::TempDir;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::watch,
    task::{JoinHandle, JoinSet},
    time::sleep,
};

use crate::Seeded;

/// Each is the chance, as one in so many reads, of that fault. Zero means never.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    /// Pass on only a part of the read, then close both sides.
    pub cut: u64,
    /// Pass on nothing more, and close neither side.
    pub stall: u64,
    /// Pass it on up to 20 ms late.
    pub delay: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Open,
    /// Requests pass and replies vanish.
    Deaf,
    /// Nothing passes.
    Frozen,
    Down,
}

/// Stops when dropped.
pub struct Relay {
    directory: TempDir,
    mode: watch::Sender<Mode>,
    cuts: watch::Sender<()>,
    connections: Arc<AtomicU64>,
    task: JoinHandle<()>,
}

impl Relay {
    /// Relays to the Unix socket `upstream`.
    pub fn start(upstream: PathBuf, faults: Faults) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(directory.path().join("relay.sock")).unwrap();
        let (mode, modes) = watch::channel(Mode::Open);
        let cuts = watch::Sender::new(());
        let connections = Arc::new(AtomicU64::new(0));
        let (count, cut_orders) = (connections.clone(), cuts.clone());
        let task = tokio::spawn(async move {
            let mut tasks = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let is_down = *modes.borrow() == Mode::Down;
                let (false, Ok(agent)) = (is_down, UnixStream::connect(&upstream).await) else {
                    continue;
                };
                let seed = count.fetch_add(1, Ordering::Relaxed) * 2;
                let (modes, mut cut) = (modes.clone(), cut_orders.subscribe());
                tasks.spawn(async move {
                    let ((from_client, to_client), (from_agent, to_agent)) = (client.into_split(), agent.into_split());
                    tokio::select! {
                        _ = copy(from_client, to_agent, faults, seed, || *modes.borrow() == Mode::Frozen) => {}
                        _ = copy(from_agent, to_client, faults, seed + 1, || *modes.borrow() != Mode::Open) => {}
                        _ = cut.changed() => {}
                    }
                });
                while tasks.try_join_next().is_some() {}
            }
        });
        Self { directory, mode, cuts, connections, task }
    }

    /// Its socket as a TARGET.
    pub fn address(&self) -> String {
        format!("unix:{}/relay.sock", self.directory.path().display())
    }

    /// How many connections it has carried.
    pub fn connections(&self) -> u64 {
        self.connections.load(Ordering::Relaxed)
    }

    /// Closes every connection, and carries new ones.
    pub fn cut(&self) {
        self.switch(Mode::Open);
    }

    /// Closes every connection, and each new one until [`cut`](Self::cut).
    pub fn go_down(&self) {
        self.switch(Mode::Down);
    }

    /// Swallows what the agent sends, until [`cut`](Self::cut).
    pub fn drop_replies(&self) {
        self.mode.send_replace(Mode::Deaf);
    }

    /// Swallows everything, until [`cut`](Self::cut).
    pub fn freeze(&self) {
        self.mode.send_replace(Mode::Frozen);
    }

    fn switch(&self, mode: Mode) {
        self.cuts.send_replace(());
        self.mode.send_replace(mode);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    faults: Faults,
    seed: u64,
    swallows: impl Fn() -> bool,
) -> io::Result<()> {
    let mut random = Seeded::new(seed);
    let mut buffer = vec![0; 64 << 10];
    let mut is_stalled = false;
    loop {
        let count @ 1.. = from.read(&mut buffer).await? else { return Ok(()) };
        let [cut, stall, delay] = [faults.cut, faults.stall, faults.delay]
            .map(|odds| odds > 0 && random.below(odds) == 0);
        // A connection that has lost bytes never carries more.
        is_stalled |= stall || swallows();
        if is_stalled {
            continue;
        }
        if delay {
            sleep(Duration::from_millis(random.below(20))).await;
        }
        if cut {
            return to.write_all(&buffer[..random.below(count as u64) as usize]).await;
        }
        to.write_all(&buffer[..count]).await?;
    }
}
