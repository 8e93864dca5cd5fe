//! The process that owns a running sandbox, and stops it when it is idle or told to.

use std::{
    fs,
    io::{self, Write},
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use guestd_worktree::At;
use nix::{
    libc::O_CLOEXEC,
    unistd::{close, setsid},
};
use serde::{Deserialize, Serialize};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use super::{
    Progress, Result, Sandbox, SandboxError, Sandboxes,
    folder::{Endpoint, Folder, Phase},
    provider::{self, Provider},
};
use crate::Client;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const ASK_EVERY: Duration = Duration::from_secs(10);
const AGENT_WAIT: Duration = Duration::from_secs(120);
/// A busy guest can miss a question or two. One that is silent for this long is dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

/// What a keeper tells the process that started it, a line each.
#[derive(Serialize, Deserialize)]
pub(super) enum Word {
    Note(String),
    Up,
    Failed(String),
}

fn say(word: &Word) {
    let _ = writeln!(io::stdout(), "{}", serde_json::json!(word));
}

/// Leaves the caller's session, and closes what it left open: whoever waits for such a pipe to
/// end would otherwise wait for us.
pub fn detach() {
    let _ = setsid();
    for entry in fs::read_dir("/proc/self/fdinfo").into_iter().flatten().flatten() {
        let info = fs::read_to_string(entry.path()).unwrap_or_default();
        let flags = info
            .lines()
            .find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
        // All that we have opened ourselves closes at exec.
        if let (Ok(fd @ 3..), Some(0)) = (
            entry.file_name().to_string_lossy().parse::<i32>(),
            flags.map(|flags| flags & O_CLOEXEC),
        ) {
            let _ = close(fd);
        }
    }
}

/// Runs the sandbox in `folder` until it stops. This is `guestctl sandbox keep`: it blocks, needs
/// a thread without a runtime, and takes over the process.
pub fn keep(home: &Path, folder: &Path) -> Result<()> {
    detach();
    let run = || {
        let all = Sandboxes::open(home, std::env::current_exe().at("/proc/self/exe")?)?;
        let all = all.on_progress(|(Progress::Note(text) | Progress::Output(text))| {
            say(&Word::Note(text.into()));
        });
        let folder = Folder(folder.into());
        Sandbox { all, record: folder.load()?, folder }.keep()
    };
    run().inspect_err(|error| say(&Word::Failed(error.explained())))
}

impl Sandbox {
    fn keep(&self) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.at(&self.folder.0)?;
        let mut terminate =
            runtime.block_on(async { signal(SignalKind::terminate()) }).at(&self.folder.0)?;
        let Some(_claim) = self.folder.claim()? else { return Ok(()) };
        let mut provider = provider::named(&self.record.provider, &self.all)?;
        if self.folder.last_report().is_some() {
            let _ = provider.stop(self);
        }
        self.folder.report(Phase::Booting)?;
        let kept = provider.start(self).and_then(|endpoint| {
            runtime.block_on(async {
                let client = endpoint.client()?.wait_for_agent(AGENT_WAIT);
                tokio::select! {
                    kept = async {
                        let client = client.reconnect_timeout(Duration::ZERO).connect().await?;
                        self.watch(&client, &endpoint, &mut *provider).await
                    } => kept,
                    _ = terminate.recv() => Ok(()),
                }
            })
        });
        // This closes our connection, which a stopping agent would wait for.
        drop(runtime);
        let _ = self.folder.report(Phase::Stopping);
        let stopped = provider.stop(self).map(|()| self.folder.report_clean_end());
        self.folder.remove_sockets();
        kept.and(stopped)
    }

    /// Returns when it is time to stop.
    async fn watch(
        &self,
        client: &Client,
        endpoint: &Endpoint,
        provider: &mut dyn Provider,
    ) -> Result<()> {
        self.folder.report(Phase::Up(endpoint.clone()))?;
        say(&Word::Up);
        let (mut asked, mut answered) = (Instant::now(), Instant::now());
        while provider.is_running() {
            sleep(LOOK_EVERY).await;
            let record = match self.folder.load() {
                Err(SandboxError::NotFound(_)) => return Ok(()),
                record => record?,
            };
            if self.folder.is_changing() {
                continue;
            }
            // One whose setup failed or was cut short only finishes what it is running.
            let is_usable = record.is_set_up && record.failure.is_none();
            let timeout = if is_usable { record.idle_timeout } else { Duration::ZERO };
            let is_unused = || self.folder.last_used().elapsed().is_ok_and(|time| time >= timeout);
            if !is_unused() && asked.elapsed() < ASK_EVERY {
                continue;
            }
            asked = Instant::now();
            let Ok(idle) = idle_time(client).await else {
                if answered.elapsed() > LONGEST_SILENCE {
                    return Err(SandboxError::Provider("its agent no longer answers".into()));
                }
                continue;
            };
            answered = Instant::now();
            let use_lock = self.folder.use_lock()?;
            if let Some(active) = SystemTime::now().checked_sub(idle)
                && active > self.folder.last_used()
            {
                let _ = use_lock.set_modified(active);
            }
            if idle > timeout && use_lock.try_lock().is_ok() && is_unused() {
                // From here on no one is let in. Someone may have just been.
                self.folder.report(Phase::Stopping)?;
                if idle_time(client).await.is_ok_and(|idle| idle > timeout) {
                    return Ok(());
                }
                self.folder.report(Phase::Up(endpoint.clone()))?;
            }
        }
        Ok(())
    }
}

pub(super) async fn idle_time(client: &Client) -> crate::Result<Duration> {
    Ok(Duration::from_millis(client.brief_info().await?.idle_ms))
}
