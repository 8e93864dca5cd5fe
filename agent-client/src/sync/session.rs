//! One turn on a directory of the guest.

use std::{path::Path, sync::Arc};

use guestd_proto::v1::{OpenWorkspace, Opened};
use guestd_worktree::Manifest;
use parking_lot::Mutex;

use super::{Listing, LocalTree, Push, Report, Result, link::Link, unblock};
use crate::{Client, Command};

/// Is told the label of the session ahead, made safe for a terminal, whenever ours has to wait.
pub type OnWait = Arc<dyn Fn(&str) + Send + Sync>;

/// How to open a [`Session`].
#[derive(Clone, Default)]
pub struct Options {
    /// The guest's directory, made if missing; by default the agent's working directory.
    pub directory: Option<String>,
    /// Who owns the files and runs the commands; by default the agent's default user.
    pub user: Option<String>,
    /// What others who wait for the turn are told, and what backups are listed under.
    pub label: String,
    /// Called when the session has to wait.
    pub on_wait: Option<OnWait>,
    /// Bring back the guest's unpulled changes even if this tree has no record of them or has had
    /// them already, as when the guest's disk is a copy of another's.
    pub adopt: bool,
}

/// The turn on one directory of the guest: push, run commands, pull. Other sessions on that
/// directory wait. Dropping it loses nothing: the next push first brings back what is due.
pub struct Session {
    client: Client,
    options: Options,
    opened: Opened,
    cwd: String,
    syncer: Arc<Mutex<Syncer>>,
}

/// What both sides hold, and the ticket under which the guest's changes to it are due.
#[derive(Clone)]
pub(super) struct Agreed {
    pub ticket: String,
    pub base: Manifest,
    pub digest: [u8; 32],
}

/// The blocking half of a session.
pub(super) struct Syncer {
    pub local: LocalTree,
    pub link: Link,
    pub label: String,
    pub adopt: bool,
    pub agreed: Option<Agreed>,
    /// The local files that the last push covered.
    pub pushed: Manifest,
    pub report: Report,
}

async fn take_turn(client: &Client, options: &Options) -> Result<(Link, Opened)> {
    let Options { directory, user, label, .. } = options.clone();
    let open = OpenWorkspace {
        directory: directory.unwrap_or_default(),
        user: user.unwrap_or_default(),
        description: label,
    };
    client.backoff().retry(|| Link::open(client, open.clone(), options.on_wait.as_ref())).await
}

impl Session {
    /// Waits for the turn.
    pub async fn open(client: &Client, tree: LocalTree, options: Options) -> Result<Self> {
        let (link, opened) = take_turn(client, &options).await?;
        let cwd = Path::new(&opened.directory)
            .join(&tree.subdirectory)
            .components()
            .as_path()
            .to_string_lossy()
            .into();
        let (label, adopt) = (options.label.clone(), options.adopt);
        let syncer = Syncer {
            local: tree,
            link,
            label,
            adopt,
            agreed: None,
            pushed: Manifest::default(),
            report: Report::default(),
        };
        Ok(Self {
            client: client.clone(),
            options,
            opened,
            cwd,
            syncer: Arc::new(Mutex::new(syncer)),
        })
    }

    /// The guest's directory.
    pub fn directory(&self) -> &str {
        &self.opened.directory
    }

    /// Makes `command` a synced one. It holds the turn while it runs, is killed if this client is
    /// gone for good, and starts in the guest's match for the local subdirectory, from which a
    /// relative working directory also starts.
    pub fn command(&self, command: Command) -> Command {
        let mut request =
            command.label(&self.opened.label, self.directory()).kill_on_lease_expiry().0;
        let cwd = Path::new(&self.cwd).join(&request.cwd);
        request.cwd = cwd.components().as_path().to_string_lossy().into();
        if request.user.is_empty() {
            request.user = self.options.user.clone().unwrap_or_default();
        }
        Command(request)
    }

    /// Brings back what earlier synced commands left, then makes the guest's directory match.
    pub async fn push(&mut self, push: Push) -> Result<()> {
        self.step(move |syncer| syncer.push(&push)).await
    }

    /// Brings back what changed since the last push or pull, and keeps the turn.
    pub async fn pull(&mut self) -> Result<()> {
        self.step(|syncer| syncer.pull(false)).await
    }

    /// Brings back what changed, and ends the turn.
    pub async fn finish(mut self) -> Result<Report> {
        self.pull_last().await.map(|()| self.take_report())
    }

    /// [`Session::finish`] for callers who want [`Session::take_report`] even if it fails. Run no
    /// more commands before another push.
    pub async fn pull_last(&mut self) -> Result<()> {
        self.step(|syncer| syncer.pull(true)).await
    }

    /// Ends the turn without a pull, once the guest's disk holds everything. The next push from
    /// this tree brings the changes so far back, even after a restart.
    pub async fn leave(mut self) -> Result<Report> {
        self.step(Syncer::leave).await?;
        Ok(self.take_report())
    }

    /// The local files that the last push covered.
    pub fn pushed(&self) -> Listing {
        Listing(self.syncer.lock().pushed.clone())
    }

    /// The same, as they will be once the guest's changes have come back.
    pub async fn changed(&mut self) -> Result<Listing> {
        self.step(Syncer::changed).await.map(Listing)
    }

    /// What has been done so far.
    pub fn report(&self) -> Report {
        self.syncer.lock().report.clone()
    }

    /// What has been done so far; the session starts a new report.
    pub fn take_report(&mut self) -> Report {
        std::mem::take(&mut self.syncer.lock().report)
    }

    /// Every step can be begun again, so a broken connection costs only time.
    async fn step<T: Send + 'static>(
        &mut self,
        work: impl Fn(&mut Syncer) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let (work, mut backoff) = (Arc::new(work), self.client.backoff());
        loop {
            let (work, syncer) = (work.clone(), self.syncer.clone());
            match unblock(move || work(&mut syncer.lock())).await {
                Err(error) if error.is_transient() => {
                    backoff.pause_after(error).await?;
                    let (link, _) = take_turn(&self.client, &self.options).await?;
                    self.syncer.lock().link = link;
                }
                done => return done,
            }
        }
    }
}
