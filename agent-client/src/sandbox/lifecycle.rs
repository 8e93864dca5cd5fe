//! Booting, stopping and destroying a sandbox.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant, SystemTime},
};

use guestd_worktree::At;
use nix::sys::signal::{Signal, kill};
use tokio::time::sleep;

use super::{
    Project, Result, Sandbox, SandboxError, State,
    folder::{Phase, remove_tree},
    keeper::Word,
    provider,
};
use crate::{Client, sync::unblock};

const POLL: Duration = Duration::from_millis(10);
/// A wait for a lock is worth a word once it is this long.
const QUIET_WAIT: Duration = Duration::from_millis(500);
/// An agent that is being upgraded is back within this.
const AGENT_WAIT: Duration = Duration::from_secs(10);

/// Holds off the idle stop until dropped.
pub(super) struct InUse(File);

impl Drop for InUse {
    fn drop(&mut self) {
        let _ = self.0.set_modified(SystemTime::now());
    }
}

impl Sandbox {
    /// Begins to start it and set it up in another process, and returns.
    pub async fn start_in_background(&self, project: &Project) -> Result<()> {
        project.plan(&self.all)?;
        match self.state() {
            State::Failed => return Err(self.not_running(State::Failed)),
            State::Running | State::Starting => return Ok(()),
            State::Stopped | State::Stopping => {}
        }
        let mut command =
            self.guestctl(["start", "--wait", "--detach", "--id", self.id()], "start.log")?;
        command.current_dir(project.tree.root()).stdout(Stdio::null());
        let mut child = command.spawn().at(&self.all.guestctl)?;
        while matches!(self.state(), State::Stopped | State::Stopping) {
            if child.try_wait().at(&self.all.guestctl)?.is_some() {
                let said = fs::read(self.folder.file("start.log")).unwrap_or_default();
                return Err(SandboxError::Provider(crate::tool::last_lines(&said)));
            }
            sleep(POLL).await;
        }
        reap_later(child);
        Ok(())
    }

    /// Shuts it down, which ends its commands and any setup. It keeps its disk and history.
    pub async fn stop(&self) -> Result<()> {
        let _lock = self.interrupt().await?;
        self.halt().await.map(drop)
    }

    /// Stops it and deletes all that it holds.
    pub async fn destroy(&self) -> Result<()> {
        let _lock = self.interrupt().await?;
        self.unmake().await?;
        let hidden = self.all.directory().join(format!(".{}", self.id()));
        fs::rename(&self.folder.0, &hidden).at(&self.folder.0)?;
        unblock(move || remove_tree(&hidden)).await?;
        self.all.trim_cache().await
    }

    /// Destroys it, and gives a stopped one in its place whose tasks will all run again.
    pub async fn reset(&self, project: &Project) -> Result<Self> {
        project.plan(&self.all)?;
        provider::named(&self.record.provider, &self.all)?.check()?;
        self.destroy().await?;
        self.all.create(project, &self.record.provider, true).await
    }

    pub(super) async fn hold(&self) -> Result<InUse> {
        let lock = self.folder.use_lock()?;
        while lock.try_lock_shared().is_err() {
            sleep(POLL).await;
        }
        let _ = lock.set_modified(SystemTime::now());
        Ok(InUse(lock))
    }

    pub(super) async fn lock(&self) -> Result<File> {
        self.lock_while(|| ()).await
    }

    /// Takes the lock from a setup that may never end by itself.
    async fn interrupt(&self) -> Result<File> {
        self.lock_while(|| self.dismiss_keeper()).await
    }

    async fn lock_while(&self, nudge: impl Fn()) -> Result<File> {
        let (lock, mut since) = (self.folder.change_lock()?, Some(Instant::now()));
        while lock.try_lock().is_err() {
            if since.take_if(|since| since.elapsed() > QUIET_WAIT).is_some() {
                self.all.note(&format!(
                    "waiting for another guestctl that is busy with {}",
                    self.name()
                ));
            }
            nudge();
            sleep(POLL).await;
        }
        Ok(lock)
    }

    fn dismiss_keeper(&self) {
        // One in another pid namespace shows as 0, which to `kill` means our own group.
        if let Some((pid, _)) = self.folder.keeper().filter(|(pid, _)| pid.as_raw() > 0) {
            let _ = kill(pid, Signal::SIGTERM);
        }
    }

    /// With the lock held: stops it, and says whether it shut down cleanly.
    pub(super) async fn halt(&self) -> Result<bool> {
        self.dismiss_keeper();
        while self.folder.keeper().is_some() {
            sleep(POLL).await;
        }
        if self.folder.last_report().is_none() {
            return Ok(true);
        }
        self.with_provider(|provider, sandbox| provider.stop(sandbox)).await?;
        self.folder.report_clean_end();
        self.folder.remove_sockets();
        Ok(false)
    }

    /// With the lock held: leaves nothing but the record and the logs.
    pub(super) async fn unmake(&self) -> Result<()> {
        let record = self.folder.load()?;
        let halted = self.halt().await;
        if !record.is_made {
            return halted.map(drop);
        }
        self.with_provider(|provider, sandbox| provider.destroy(sandbox)).await?;
        self.folder.report_clean_end();
        Ok(())
    }

    /// With the lock held: has it run, and connects.
    pub(super) async fn boot(&self) -> Result<Client> {
        let mut has_tried = false;
        loop {
            match self.folder.keeper() {
                Some((_, Phase::Up(endpoint))) => {
                    return Ok(endpoint.client()?.wait_for_agent(AGENT_WAIT).connect().await?);
                }
                Some(_) => sleep(POLL).await,
                None if std::mem::replace(&mut has_tried, true) => {
                    return Err(SandboxError::Interrupted);
                }
                None => {
                    let sandbox = self.clone();
                    unblock(move || sandbox.start_keeper()).await?;
                }
            }
        }
    }

    /// Connects if it is running.
    pub(super) async fn join(&self) -> Result<Option<Client>> {
        let Ok(builder) = self.client() else { return Ok(None) };
        match builder.wait_for_agent(AGENT_WAIT).connect().await {
            Err(_) if self.state() != State::Running => Ok(None),
            Err(error) if error.is_transient() => Err(SandboxError::Provider(format!(
                "the agent of {0} does not answer ({error}); run `guestctl sandbox stop --id {0}` \
                 and try again",
                self.name()
            ))),
            connected => Ok(Some(connected?)),
        }
    }

    /// Runs a provider's blocking work, with the record as it is now.
    pub(super) async fn with_provider<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn provider::Provider, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let sandbox = Self { record: self.folder.load()?, ..self.clone() };
        unblock(move || {
            work(&mut *provider::named(&sandbox.record.provider, &sandbox.all)?, &sandbox)
        })
        .await
    }

    /// Blocks until the keeper has said how the boot went.
    fn start_keeper(&self) -> Result<()> {
        let arguments = [OsStr::new("keep"), self.folder.0.as_os_str()];
        let mut command = self.guestctl(arguments, "keeper.log")?;
        let mut keeper =
            command.current_dir("/").stdout(Stdio::piped()).spawn().at(&self.all.guestctl)?;
        let lines = BufReader::new(keeper.stdout.take().expect("piped")).lines();
        reap_later(keeper);
        for line in lines.map_while(std::io::Result::ok) {
            match serde_json::from_str(&line) {
                Ok(Word::Note(text)) => self.all.note(&text),
                Ok(Word::Failed(why)) => return Err(SandboxError::Provider(why)),
                Ok(Word::Up) => break,
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// `guestctl sandbox` with these arguments, and its stderr in the file `log`.
    fn guestctl(
        &self,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        log: &str,
    ) -> Result<Command> {
        let (mut command, log) = (Command::new(&self.all.guestctl), self.folder.file(log));
        command.arg("sandbox").args(arguments).env("GUESTD_HOME", self.all.home());
        command.stdin(Stdio::null()).stderr(File::create(&log).at(log)?);
        Ok(command)
    }
}

fn reap_later(mut child: Child) {
    thread::spawn(move || child.wait());
}
