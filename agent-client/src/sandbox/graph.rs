//! Which task uses which.

use std::collections::BTreeMap;

use super::{
    Result,
    config::{self, Config, words, wrong},
    plan::{NAME, is_name},
};

const ENTRY_POINT: &str = "guestd-sandbox";
const MOST_TASKS: usize = 256;

pub fn entry_point(config: &Config) -> Result<&config::Task> {
    let is_entry = |task: &&config::Task| {
        task.run.as_ref().is_some_and(|run| run.value.trim().eq_ignore_ascii_case(ENTRY_POINT))
    };
    match config.tasks.iter().filter(is_entry).collect::<Vec<_>>()[..] {
        [entry] => Ok(entry),
        [_, second, ..] => Err(wrong(config, second, "run", "there is an entry point already")),
        [] => {
            let line = config.tasks.last().map_or(1, |last| last.key.referenced.line());
            let why = format!("there is no entry point; add a task with `run: {ENTRY_POINT}`");
            Err(config.mistake_on(line, "tasks", why))
        }
    }
}

pub struct Graph<'a> {
    config: &'a Config,
    by_key: BTreeMap<&'a str, &'a config::Task>,
}

impl<'a> Graph<'a> {
    pub fn of(config: &'a Config) -> Result<Self> {
        let mut by_key = BTreeMap::new();
        for task in &config.tasks {
            let refuse = |field, why: &str| Err(wrong(config, task, field, why));
            if !is_name(&task.key.value) {
                return refuse("key", &format!("use {NAME}"));
            } else if by_key.insert(&*task.key.value, task).is_some() {
                return refuse("key", "another task has this key; rename one");
            } else if by_key.len() > MOST_TASKS {
                return refuse("key", &format!("there are over {MOST_TASKS} tasks; merge some"));
            } else if task.run.as_ref().is_some_and(|run| !run.value.trim().is_empty())
                == task.call.is_some()
            {
                return refuse("run", "give the task either `run` or `call`");
            } else if task.with.is_some() && task.call.is_none() {
                return refuse("with", "only a task with `call` takes this");
            }
        }
        let graph = Self { config, by_key };
        let mut all = Vec::new();
        config.tasks.iter().try_for_each(|task| graph.visit(task, &mut Vec::new(), &mut all))?;
        Ok(graph)
    }

    /// All that `entry` uses, each after what it uses itself.
    pub fn order_for(&self, entry: &'a config::Task) -> Result<Vec<&'a config::Task>> {
        let mut order = Vec::new();
        self.visit(entry, &mut Vec::new(), &mut order)?;
        order.pop();
        Ok(order)
    }

    fn visit(
        &self,
        task: &'a config::Task,
        trail: &mut Vec<&'a str>,
        order: &mut Vec<&'a config::Task>,
    ) -> Result<()> {
        if order.iter().any(|done| std::ptr::eq(*done, task)) {
            return Ok(());
        }
        trail.push(&task.key.value);
        for key in words(&task.uses) {
            if let Some(start) = trail.iter().position(|earlier| earlier == key) {
                let why =
                    format!("{} -> {key} is a cycle; drop one `use`", trail[start..].join(" -> "));
                return Err(wrong(self.config, task, "use", why));
            }
            let used = self.by_key.get(&**key).ok_or_else(|| {
                let keys = self.by_key.keys().copied().collect::<Vec<_>>().join(", ");
                wrong(
                    self.config,
                    task,
                    "use",
                    format!("no task has the key {key:?}; there are {keys}"),
                )
            })?;
            self.visit(used, trail, order)?;
        }
        trail.pop();
        order.push(task);
        Ok(())
    }
}
