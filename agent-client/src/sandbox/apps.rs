//! Keeps the guest's apps in step with the config. Those added by hand are left alone.

use std::collections::BTreeMap;

use super::{Result, enter::workspace, plan::Plan, record::Record, tasks::Variables};
use crate::{Client, Command, Error};

fn definitions(plan: &Plan) -> BTreeMap<String, String> {
    let hash = |source| {
        let all = serde_json::json!([source, plan.tasks.variables.env, plan.tasks.directory]);
        blake3::hash(all.to_string().as_bytes()).to_hex().to_string()
    };
    plan.apps.iter().map(|(name, source)| (name.clone(), hash(source))).collect()
}

pub fn are_current(record: &Record, plan: &Plan) -> bool {
    record.apps == definitions(plan)
}

pub async fn update(client: &Client, record: &mut Record, plan: &Plan) -> Result<()> {
    let wanted = definitions(plan);
    remove(client, record.apps.keys().filter(|&name| !wanted.contains_key(name))).await?;
    // The guest stores an app's variables, so it gets no secrets.
    let variables = Variables { secrets: Vec::new(), ..plan.tasks.variables.clone() };
    let workspace = workspace(client, plan).await?;
    for (name, source) in &plan.apps {
        if record.apps.get(name) != wanted.get(name) {
            let command = variables.apply(Command::source(source).cwd(&workspace), &workspace);
            client.add_app(name, command, true).await?;
        }
    }
    record.apps = wanted;
    Ok(())
}

pub async fn remove(client: &Client, names: impl Iterator<Item = &String>) -> Result<()> {
    for name in names {
        match client.remove_app(name).await {
            Ok(_) | Err(Error::NotFound(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
