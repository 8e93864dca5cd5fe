//! From a sandbox in any state to one that is ready for a command.

use std::path::Path;

use super::{
    Project, Result, Sandbox, SandboxError, State, lifecycle::InUse, plan::Plan, provider,
    tasks::Variables,
};
use crate::{
    Client, Command,
    sync::{Options, Session},
};

/// How to enter a sandbox.
#[derive(Clone, Default)]
pub struct Entry {
    /// Sync nothing. A new sandbox then gets HEAD, without local changes.
    pub no_sync: bool,
    /// For the sync; the config chooses its directory.
    pub sync: Options,
}

/// A running sandbox, which does not stop for being idle while this lives.
pub struct Entered {
    /// Its agent.
    pub client: Client,
    /// The turn on the synced tree, which has been pushed. Finish it to get the changes back.
    pub session: Option<Session>,
    variables: Variables,
    workspace: String,
    /// Where a command starts if it is not synced.
    cwd: String,
    _in_use: InUse,
}

impl Entered {
    /// Gives `command` the config's variables and directory, and makes it a synced one.
    pub fn command(&self, command: Command) -> Command {
        let command = self.variables.apply(command, &self.workspace);
        match &self.session {
            Some(session) => session.command(command),
            None => {
                let cwd = join(&self.cwd, &command.request().cwd);
                command.cwd(cwd)
            }
        }
    }
}

impl Sandbox {
    /// Starts it, sets it up if it is new, and returns once it is running.
    pub async fn start(&self, project: &Project) -> Result<()> {
        let _in_use = self.hold().await?;
        let client = self.bring_up(project, false).await?;
        self.follow_config(&client, project.plan(&self.all)?).await
    }

    /// Starts it and sets it up as needed, pushes the tree, and runs the tasks that are out of date.
    pub async fn enter(&self, project: &Project, entry: Entry) -> Result<Entered> {
        let plan = project.plan(&self.all)?;
        let in_use = self.hold().await?;
        let client = self.bring_up(project, entry.no_sync).await?;
        let session = match entry.no_sync {
            true => None,
            false => self.refresh(&client, project, entry.sync).await?,
        };
        self.follow_config(&client, plan).await?;
        let workspace = match &session {
            Some(session) => session.directory().to_owned(),
            None => workspace(&client, plan).await?,
        };
        // Without a push, the sandbox may not have the local subdirectory.
        let mut cwd = join(&workspace, &project.tree.subdirectory().to_string_lossy());
        if session.is_none() && cwd != workspace && client.files().stat(&cwd).await.is_err() {
            cwd.clone_from(&workspace);
        }
        let variables = plan.tasks.variables.clone();
        Ok(Entered { client, session, variables, workspace, cwd, _in_use: in_use })
    }

    async fn bring_up(&self, project: &Project, head_only: bool) -> Result<Client> {
        if let Some(client) = self.join().await? {
            return Ok(client);
        }
        let was_failed = self.state() == State::Failed;
        let _lock = self.lock().await?;
        let record = self.folder.load()?;
        match record.failure {
            Some(_) if was_failed => Err(self.not_running(State::Failed)),
            Some(failure) => Err(SandboxError::Provider(failure)),
            None if !record.is_set_up => self.set_up(project, head_only).await,
            None => {
                if self.state() != State::Running {
                    self.all.note(&format!("starting sandbox {}", self.name()));
                }
                self.boot().await
            }
        }
    }

    /// Applies what can change while it runs, and tells of what cannot.
    async fn follow_config(&self, client: &Client, plan: &Plan) -> Result<()> {
        let record = self.folder.load()?;
        let image_id = provider::named(&record.provider, &self.all)?.image_id(&record.hardware);
        let change = if record.hardware != plan.hardware {
            Some("the config asks for another image, size or network than")
        } else {
            (image_id.is_some() && image_id != record.image_id)
                .then_some("there is a newer image than")
        };
        if let Some(change) = change {
            self.all.note(&format!("{change} {} has; --reset replaces it", self.name()));
        }
        if record.idle_timeout != plan.idle_timeout || !super::apps::are_current(&record, plan) {
            let _lock = self.lock().await?;
            let mut record = self.folder.load()?;
            record.idle_timeout = plan.idle_timeout;
            super::apps::update(client, &mut record, plan).await?;
            self.folder.save(&record)?;
        }
        Ok(())
    }
}

/// The guest's directory in which tasks, apps and commands start.
pub(super) async fn workspace(client: &Client, plan: &Plan) -> Result<String> {
    Ok(join(&client.brief_info().await?.workdir, &plan.tasks.directory))
}

fn join(directory: &str, rest: &str) -> String {
    Path::new(directory).join(rest).components().as_path().to_string_lossy().into()
}
