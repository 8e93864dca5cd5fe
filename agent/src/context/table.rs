//! Which contexts there are.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::SystemTime,
};

use futures_util::future::join_all;
use guestd_proto::v1::{self, ListContextsResponse};
use parking_lot::Mutex;

use super::{
    interpreter::Interpreter,
    roll::{Former, Roll},
};
use crate::{
    agent::Agent,
    command::Request,
    error::{Error, Result, excerpt},
};

const RESTARTED: &str = "the agent or the guest has restarted";

pub struct Contexts {
    by_name: Mutex<BTreeMap<String, Arc<Context>>>,
    /// Held while one is made, so that callers who name it together share it.
    making: Mutex<()>,
    roll: Roll,
}

/// It stays in the table after its interpreter has died, until a caller has been told so.
pub struct Context {
    pub name: String,
    pub runtime: String,
    pub key: u64,
    /// `None` if it was an earlier agent's.
    pub interpreter: Option<Arc<Interpreter>>,
    /// How many snippets it was given.
    pub snippets: AtomicU64,
    start_date: Option<SystemTime>,
}

impl Context {
    /// Its interpreter, or why its state is gone.
    pub fn alive(&self) -> Result<&Arc<Interpreter>, String> {
        let interpreter = self.interpreter.as_ref().ok_or(RESTARTED)?;
        interpreter.loss().map_or(Ok(interpreter), Err)
    }

    fn describe(&self) -> v1::Context {
        let described = v1::Context {
            name: self.name.clone(),
            runtime: self.runtime.clone(),
            start_date: self.start_date.map(Into::into),
            snippets: self.snippets.load(Ordering::Relaxed),
            ..v1::Context::default()
        };
        match self.alive() {
            Ok(interpreter) => v1::Context {
                user: interpreter.user.name.clone(),
                pid: Some(interpreter.pid as u32),
                busy: interpreter.line.try_lock().is_err(),
                peak_memory_bytes: interpreter.tree.usage().peak_memory_bytes,
                ..described
            },
            Err(lost) => v1::Context { lost, ..described },
        }
    }
}

impl Contexts {
    pub fn new(state_dir: &Path) -> Self {
        let roll = Roll(state_dir.join("contexts"));
        Self { by_name: Mutex::default(), making: Mutex::default(), roll }
    }

    /// Kills the interpreters of an earlier agent, and keeps their names.
    pub fn recover(&self, agent: &Agent) {
        for Former { key, name, runtime } in self.roll.read() {
            agent.trees.discard(agent.trees.find(key));
            let (interpreter, snippets, start_date) = (None, AtomicU64::new(0), None);
            self.insert(Context { name, runtime, key, interpreter, snippets, start_date });
        }
    }

    /// The context that `request` names, and whether it is new. Blocks.
    pub(super) fn find_or_make(
        &self,
        agent: &Agent,
        request: &Request,
    ) -> Result<(Arc<Context>, bool)> {
        let name = &request.run.context;
        let find = || self.by_name.lock().get(name).cloned();
        if let Some(context) = find() {
            return Ok((context, false));
        }
        let _making = self.making.lock();
        if let Some(context) = find() {
            return Ok((context, false));
        }
        let limit = agent.config.limits.contexts;
        if self.by_name.lock().len() >= limit {
            return Err(Error::AtLimit { what: "contexts", limit });
        }
        let interpreter = Interpreter::start(agent, request)?;
        let (key, runtime) = (interpreter.tree.key, interpreter.driver.runtime);
        if let Err(error) = self.roll.add(key, name, runtime) {
            tracing::warn!(name, %error, "cannot store the name of a context");
        }
        let context = self.insert(Context {
            name: name.clone(),
            runtime: runtime.into(),
            key,
            interpreter: Some(interpreter),
            snippets: AtomicU64::new(0),
            start_date: Some(SystemTime::now()),
        });
        Ok((context, true))
    }

    /// Frees the name of a context that has lost its state, and gives the words that say so.
    pub(super) fn tell_loss(&self, context: &Context, cause: &str) -> String {
        self.forget(context);
        format!(
            "the state of context {} is gone: {cause}. This snippet did not run; the next one \
             starts an empty context",
            context.name
        )
    }

    pub fn list(&self) -> ListContextsResponse {
        let contexts = self.by_name.lock().values().map(|context| context.describe()).collect();
        ListContextsResponse { contexts }
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        let context = self.by_name.lock().get(name).cloned();
        let context = context.ok_or_else(|| Error::UnknownContext(excerpt(name).into()))?;
        self.forget(&context);
        if let Some(interpreter) = &context.interpreter {
            interpreter.kill("it was removed");
            interpreter.gone().await;
        }
        Ok(())
    }

    /// Keeps clones of one snapshot from drawing the same random numbers.
    pub fn diverge(&self) {
        self.interpreters().iter().for_each(|interpreter| interpreter.diverge());
    }

    /// Ends every interpreter as the agent stops. The names stay on the roll.
    pub async fn stop(&self) {
        let interpreters = self.interpreters();
        interpreters.iter().for_each(|interpreter| interpreter.kill("the agent was stopped"));
        join_all(interpreters.iter().map(|interpreter| interpreter.gone())).await;
    }

    fn interpreters(&self) -> Vec<Arc<Interpreter>> {
        self.by_name.lock().values().filter_map(|context| context.alive().ok().cloned()).collect()
    }

    fn insert(&self, context: Context) -> Arc<Context> {
        let context = Arc::new(context);
        if let Some(older) = self.by_name.lock().insert(context.name.clone(), context.clone()) {
            self.roll.remove(older.key);
        }
        context
    }

    fn forget(&self, context: &Context) {
        self.by_name.lock().retain(|_, other| other.key != context.key);
        self.roll.remove(context.key);
    }
}
