//! Apps: commands that are kept running. Each run goes through the ordinary spawn path.

mod definition;
mod keeper;

use std::{collections::BTreeMap, sync::Arc};

use guestd_proto::v1::{AddAppRequest, App, ListRequest, app::State};
use parking_lot::Mutex;

use self::{definition::Definition, keeper::Keeper};
use crate::{
    agent::Agent,
    error::{Error, Result, excerpt},
};

const MOST_APPS: usize = 256;

#[derive(Default)]
pub struct Apps {
    by_name: Mutex<BTreeMap<String, Entry>>,
    /// Changes take turns, since each may wait for a process tree to end.
    changing: tokio::sync::Mutex<()>,
}

struct Entry {
    definition: Definition,
    /// `None` while the app is stopped.
    keeper: Option<Keeper>,
}

/// Whether the command with this id is a run of an app.
pub fn is_app_run(id: &str) -> bool {
    id.starts_with("app:")
}

/// What the ids of an app's runs begin with.
fn id_prefix(name: &str) -> String {
    format!("app:{name}:")
}

impl Agent {
    /// Starts the stored apps.
    pub fn start_apps(self: &Arc<Self>) {
        for definition in Definition::load_all(&self.config.state_dir) {
            self.keep(definition);
        }
    }

    pub fn apps(&self) -> Vec<App> {
        self.apps.by_name.lock().values().map(|entry| self.describe(entry)).collect()
    }

    pub fn app(&self, name: &str) -> Result<App> {
        self.with_app(name, |entry| self.describe(entry))
    }

    pub async fn add_app(self: Arc<Self>, request: AddAppRequest) -> Result<App> {
        let replace = request.replace;
        let new = Definition::check(request, &self.config.defaults)?;
        let _turn = self.apps.changing.lock().await;
        match self.with_app(&new.name, |old| old.definition.clone()) {
            Ok(old) if old == new => return self.app(&new.name),
            Ok(old) if old.command != new.command && !replace => {
                return Err(Error::AppExists(new.name));
            }
            Err(_) if self.apps.by_name.lock().len() >= MOST_APPS => {
                return Err(Error::Unsupported(format!("there are {MOST_APPS} apps; remove one")));
            }
            _ => {}
        }
        self.redefine(new).await
    }

    pub async fn switch_app(self: Arc<Self>, name: String, is_enabled: bool) -> Result<App> {
        let _turn = self.apps.changing.lock().await;
        let (old, app) =
            self.with_app(&name, |entry| (entry.definition.clone(), self.describe(entry)))?;
        if is_enabled && app.state() == State::Running {
            return Ok(app);
        }
        self.redefine(Definition { is_enabled, ..old }).await
    }

    pub async fn remove_app(self: Arc<Self>, name: String) -> Result<App> {
        let _turn = self.apps.changing.lock().await;
        self.with_app(&name, |entry| entry.definition.delete(&self.config.state_dir))??;
        self.dismiss_keeper(&name).await;
        let app = self.app(&name);
        self.apps.by_name.lock().remove(&name);
        app
    }

    /// Returns once the app's first run, if it is to have one, has been tried.
    async fn redefine(self: &Arc<Self>, definition: Definition) -> Result<App> {
        let name = definition.name.clone();
        definition.save(&self.config.state_dir)?;
        self.dismiss_keeper(&name).await;
        self.keep(definition);
        if let Some(tried) = self.with_app(&name, |app| app.keeper.as_ref().map(Keeper::tried))? {
            tried.await;
        }
        self.app(&name)
    }

    fn keep(self: &Arc<Self>, definition: Definition) {
        let keeper = definition.is_enabled.then(|| Keeper::start(self.clone(), definition.clone()));
        self.apps.by_name.lock().insert(definition.name.clone(), Entry { definition, keeper });
    }

    async fn dismiss_keeper(&self, name: &str) {
        if let Ok(Some(keeper)) = self.with_app(name, |entry| entry.keeper.take()) {
            keeper.stop().await;
        }
    }

    fn with_app<T>(&self, name: &str, look: impl FnOnce(&mut Entry) -> T) -> Result<T> {
        let mut apps = self.apps.by_name.lock();
        apps.get_mut(name).map(look).ok_or_else(|| Error::UnknownApp(excerpt(name).into()))
    }

    fn describe(&self, Entry { definition, keeper }: &Entry) -> App {
        let name = definition.name.clone();
        let newest =
            ListRequest { id_prefix: id_prefix(&name), page_size: 1, ..Default::default() };
        let stopped = || App { state: State::Stopped.into(), ..App::default() };
        App {
            name,
            command: definition.preview(),
            run: self.list(&newest).ok().and_then(|mut page| page.records.pop()),
            ..keeper.as_ref().map_or_else(stopped, Keeper::progress)
        }
    }
}
