//! `guestctl app`

use anyhow::Context;
use clap::{Args, Subcommand};
use guestd_client::{
    App, Attach, Command,
    present::{self, record_json},
};
use serde_json::{Value, json};

use crate::{
    foreground,
    global::{Global, note},
    start_options::Settings,
    table,
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Apps {
    /// Define an app and start it
    Add(Box<Add>),
    /// List the apps
    #[command(visible_alias = "ls")]
    List { target: String },
    /// Show one app
    Status(Named),
    /// Start an app, now and at every boot
    Start(Named),
    /// Stop an app, also for later boots
    Stop(Named),
    /// Stop an app and forget it
    #[command(visible_alias = "rm")]
    Remove(Named),
    /// Print the output of an app's latest run
    Logs(Logs),
}

#[derive(Args)]
pub struct Named {
    target: String,
    name: String,
}

#[derive(Args)]
pub struct Add {
    #[command(flatten)]
    app: Named,
    /// The source text
    #[arg(required_unless_present = "argv", conflicts_with = "argv")]
    source: Option<String>,
    /// What runs the source text [default: SHELL]
    #[arg(long, conflicts_with = "argv")]
    runtime: Option<String>,
    /// Take the place of a different app of this name
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    settings: Settings,
    /// Instead of source text, a program and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    argv: Vec<String>,
}

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    app: Named,
    /// Follow until this run has ended, and exit with its status
    #[arg(long, short = 'f', visible_alias = "follow")]
    wait: bool,
    /// Only the last N lines of each stream
    #[arg(long, value_name = "N")]
    tail: Option<u64>,
}

impl Apps {
    pub async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        let app = match self {
            Self::Add(add) => add.perform(global).await?,
            Self::Status(app) => global.connect(&app.target).await?.app(&app.name).await?,
            Self::Start(app) => global.connect(&app.target).await?.start_app(&app.name).await?,
            Self::Stop(app) => global.connect(&app.target).await?.stop_app(&app.name).await?,
            Self::Remove(app) => global.connect(&app.target).await?.remove_app(&app.name).await?,
            Self::Logs(logs) => return logs.perform(global).await,
            Self::List { target } => {
                let apps = global.connect(&target).await?.apps().await?;
                global.print(|| apps.iter().map(as_json).collect(), || as_table(&apps))?;
                return Ok(0);
            }
        };
        global.print(|| as_json(&app), || as_table(std::slice::from_ref(&app)))?;
        if !app.error.is_empty() {
            note(&format!("it cannot start: {}", app.error));
        }
        Ok(0)
    }
}

impl Add {
    async fn perform(self, global: &Global) -> anyhow::Result<App> {
        let command = self.settings.apply(match self.source {
            Some(source) => Command::source(source).runtime(self.runtime.unwrap_or_default()),
            None => Command::argv(self.argv),
        })?;
        let client = global.connect(&self.app.target).await?;
        Ok(client.add_app(&self.app.name, command, self.replace).await?)
    }
}

impl Logs {
    async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        let client = global.connect(&self.app.target).await?;
        let App { run, .. } = client.app(&self.app.name).await?;
        let run = run.context("the history holds no run of this app; see `guestctl app status`")?;
        let from = Attach { follow: self.wait, tail_lines: self.tail, ..Attach::default() };
        foreground::logs(global, &client, &run.id, from).await
    }
}

fn as_json(app: &App) -> Value {
    json!({
        "name": app.name,
        "command": app.command,
        "state": app.state().as_str_name(),
        "restarts": app.restarts,
        "error": Some(&app.error).filter(|error| !error.is_empty()),
        "run": app.run.as_ref().map(record_json),
    })
}

fn as_table(apps: &[App]) -> String {
    let header = ["NAME", "STATE", "RESTARTS", "RESULT", "COMMAND"].map(String::from);
    let rows = apps.iter().map(|app| {
        let result = app.run.as_ref().map_or("-".into(), present::result);
        let state = app.state().as_str_name().into();
        [app.name.clone(), state, app.restarts.to_string(), result, app.command.trim().into()]
    });
    table::aligned([header].into_iter().chain(rows))
}
