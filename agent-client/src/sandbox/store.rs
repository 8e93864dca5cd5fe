//! The user's sandboxes: listing, finding and adding them.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use guestd_worktree::At;
use serde::Serialize;

use super::{
    Project, Result, SandboxError, State,
    folder::{Endpoint, Folder, Phase},
    provider,
    record::Record,
    settings::Settings,
};
use crate::{
    Client, ClientBuilder,
    sync::{entries, make_private, unblock},
};

const ID_CHARACTERS: usize = 12;
const NAME_CHARACTERS: usize = 48;

/// What is going on while a sandbox is made ready. The text may be the guest's.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// A step, or something that the user should know.
    Note(&'a str),
    /// A line of a task's output.
    Output(&'a str),
}

/// The sandboxes under one home.
#[derive(Clone)]
pub struct Sandboxes {
    home: PathBuf,
    pub(super) guestctl: PathBuf,
    settings: Arc<Settings>,
    pub(super) on_progress: Arc<dyn Fn(Progress<'_>) + Send + Sync>,
}

/// One sandbox, in any state.
#[derive(Clone)]
pub struct Sandbox {
    pub(super) all: Sandboxes,
    pub(super) folder: Folder,
    /// As it was when found. Only what never changes may be taken from here.
    pub(super) record: Record,
}

/// A sandbox as `guestctl --output json` prints it.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs)]
pub struct Description {
    pub id: String,
    pub name: String,
    pub state: State,
    pub provider: String,
    pub root: PathBuf,
    pub branch: Option<String>,
    pub config: PathBuf,
    pub created: String,
    pub last_used: String,
    /// The space that destroying it would free.
    pub disk_bytes: u64,
    /// Where its agent answers, while it runs.
    pub address: Option<String>,
    /// Why it failed.
    pub failure: Option<String>,
}

impl Sandboxes {
    /// Reads the user's config. `guestctl` is the program that keeps each sandbox running.
    pub fn open(home: impl Into<PathBuf>, guestctl: impl Into<PathBuf>) -> Result<Self> {
        let home = home.into();
        let home = std::path::absolute(&home).at(home)?;
        let settings = Arc::new(Settings::load(&home)?);
        Ok(Self { home, guestctl: guestctl.into(), settings, on_progress: Arc::new(|_| ()) })
    }

    /// Has `listener` told what is going on.
    pub fn on_progress(self, listener: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        Self { on_progress: Arc::new(listener), ..self }
    }

    /// Every sandbox, newest first.
    pub fn list(&self) -> Vec<Sandbox> {
        let open = |(path, _): (PathBuf, _)| {
            let folder = Some(Folder(path)).filter(|folder| !is_hidden(&folder.0))?;
            match folder.load() {
                Ok(record) => Some(Sandbox { all: self.clone(), folder, record }),
                Err(SandboxError::NotFound(_)) => None,
                Err(error) => {
                    self.note(&error.explained());
                    None
                }
            }
        };
        let mut all: Vec<_> = entries(&self.directory()).into_iter().filter_map(open).collect();
        all.sort_by(|left, right| right.record.created.cmp(&left.record.created));
        all
    }

    /// The sandbox with this name or id, or the only one whose id starts so.
    pub fn get(&self, name: &str) -> Result<Sandbox> {
        let all = self.list();
        let exact = all.iter().find(|it| it.record.name == name || it.record.id == name);
        let starting: Vec<_> = all.iter().filter(|it| it.record.id.starts_with(name)).collect();
        match (exact, &starting[..]) {
            (Some(found), _) | (None, &[found]) if !name.is_empty() => Ok(found.clone()),
            _ => Err(SandboxError::NotFound(format!(
                "no one sandbox has the name or id {name:?}; see `guestctl sandbox list`, or give an \
                 address such as unix:PATH"
            ))),
        }
    }

    /// The sandboxes of `project`, failed ones too: that of `provider` first, then the newest.
    pub fn find(&self, project: &Project, provider: Option<&str>) -> Vec<Sandbox> {
        let mut found = self.list();
        found.retain(|Sandbox { record, .. }| {
            (&*record.root, record.branch.as_deref(), &record.config)
                == (project.tree.root(), project.tree.branch(), &project.config)
        });
        let provider = self.provider_name(provider);
        found.sort_by_key(|it| it.record.provider != provider);
        found
    }

    /// The sandbox of `project` with `provider`, or with the user's default one. A new one is
    /// stopped, and [`Sandbox::enter`] sets it up.
    pub async fn find_or_create(
        &self,
        project: &Project,
        provider: Option<&str>,
    ) -> Result<Sandbox> {
        let provider = self.provider_name(provider);
        project.plan(self)?;
        if let Some(found) = self.usable(project, &provider) {
            return Ok(found);
        }
        provider::named(&provider, self)?.check()?;
        for failed in self.find(project, None) {
            // One that was ever in use may hold work, and stays until it is pruned.
            if failed.record.failure.is_some() && !failed.record.is_set_up {
                let _ = failed.destroy().await;
            }
        }
        self.create(project, &provider, false).await
    }

    /// Makes a record, unless another process has just made the same.
    pub(super) async fn create(
        &self,
        project: &Project,
        provider: &str,
        is_reset: bool,
    ) -> Result<Sandbox> {
        let _lock = self.lock().await?;
        if let Some(found) = self.usable(project, provider) {
            return Ok(found);
        }
        let (id, tree) = (guestd_proto::random_id()[..ID_CHARACTERS].to_owned(), &project.tree);
        let record = Record {
            name: self.free_name(project),
            provider: provider.into(),
            repository: tree.repository().into(),
            root: tree.root().into(),
            branch: tree.branch().map(Into::into),
            config: project.config.clone(),
            created: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            is_reset,
            id,
            ..Record::default()
        };
        let draft = Folder(self.directory().join(format!(".{}", record.id)));
        let folder = Folder(self.directory().join(&record.id));
        make_private(&draft.0)?;
        draft.use_lock()?;
        draft.save(&record)?;
        fs::rename(&draft.0, &folder.0).at(&folder.0)?;
        Ok(Sandbox { all: self.clone(), folder, record })
    }

    /// Keeps others from adding a sandbox or changing the cache.
    pub(super) async fn lock(&self) -> Result<File> {
        let directory = self.directory();
        make_private(&directory)?;
        let lock =
            move || File::open(&directory).and_then(|it| it.lock().map(|()| it)).at(directory);
        Ok(unblock(lock).await?)
    }

    pub(super) fn directory(&self) -> PathBuf {
        self.home.join("sandboxes")
    }

    pub(super) fn home(&self) -> &Path {
        &self.home
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(super) fn note(&self, text: &str) {
        (self.on_progress)(Progress::Note(text));
    }

    fn provider_name(&self, asked: Option<&str>) -> String {
        let by_variable = env::var("GUESTD_PROVIDER").ok().filter(|name| !name.is_empty());
        asked.or(by_variable.as_deref()).unwrap_or(&self.settings.provider).to_ascii_lowercase()
    }

    fn usable(&self, project: &Project, provider: &str) -> Option<Sandbox> {
        let mut found = self.find(project, Some(provider)).into_iter();
        found.find(|it| it.record.provider == provider && it.record.failure.is_none())
    }

    fn free_name(&self, project: &Project) -> String {
        let tree = project.tree.root().file_name().unwrap_or_default().to_string_lossy();
        let config = project.config.file_stem().unwrap_or_default().to_string_lossy();
        let parts = [
            &*tree,
            project.tree.branch().unwrap_or_default(),
            config.trim_start_matches("sandbox"),
        ];
        let words = parts.iter().flat_map(|part| part.split(|c: char| !c.is_ascii_alphanumeric()));
        let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
        name.truncate(NAME_CHARACTERS);
        let name = if name.is_empty() { "sandbox".into() } else { name };
        let taken: Vec<_> = self.list().into_iter().map(|it| it.record.name).collect();
        let mut names = [name.clone()].into_iter().chain((2..).map(|n| format!("{name}-{n}")));
        names.find(|name| !taken.contains(name)).expect("the numbers never end")
    }
}

/// A sandbox that is being made or destroyed has such a name.
pub(super) fn is_hidden(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

impl Sandbox {
    /// Its id.
    pub fn id(&self) -> &str {
        &self.record.id
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.record.name
    }

    /// Its private directory.
    pub fn directory(&self) -> &Path {
        &self.folder.0
    }

    /// Its state now.
    pub fn state(&self) -> State {
        self.folder.load().map_or(State::Stopped, |record| self.folder.state(&record))
    }

    /// All about it, now.
    pub fn describe(&self) -> Description {
        let record = self.folder.load().unwrap_or_else(|_| self.record.clone());
        let state = self.folder.state(&record);
        let Record { id, name, provider, root, branch, config, created, failure, .. } = record;
        Description {
            last_used: humantime::format_rfc3339_seconds(self.folder.last_used()).to_string(),
            disk_bytes: self.folder.disk_bytes(),
            address: self.endpoint().ok().map(|endpoint| endpoint.address),
            id,
            name,
            state,
            provider,
            root,
            branch,
            config,
            created,
            failure,
        }
    }

    /// Begins to set up a client for its agent, given that it is running.
    pub fn client(&self) -> Result<ClientBuilder> {
        self.endpoint()?.client()
    }

    fn endpoint(&self) -> Result<Endpoint> {
        match (self.state(), self.folder.keeper()) {
            (State::Running, Some((_, Phase::Up(endpoint)))) => Ok(endpoint),
            (State::Running, _) => Err(self.not_running(State::Stopping)),
            (state, _) => Err(self.not_running(state)),
        }
    }

    pub(super) fn not_running(&self, state: State) -> SandboxError {
        SandboxError::NotRunning { name: self.record.name.clone(), state }
    }
}

impl Endpoint {
    pub fn client(&self) -> Result<ClientBuilder> {
        let builder = Client::builder(self.address.parse().map_err(crate::Error::from)?);
        Ok(self.token.iter().fold(builder, |builder, token| builder.token(token)))
    }
}
