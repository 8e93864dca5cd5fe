//! `guestctl sandbox`

use std::{
    env,
    io::{self, Write},
    path::PathBuf,
    thread,
    time::Duration,
};

use anyhow::{Context, anyhow};
use clap::{Args, Subcommand};
use guestd_client::{
    Command,
    sandbox::{self, Description, Entry, Project, SandboxError, Sandboxes, write_starter},
    sync::LocalTree,
};
use serde_json::json;

use crate::{
    foreground,
    global::{Global, note},
    progress::Spinner,
    start_options::Settings,
    synced, table,
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Sandbox {
    /// Run a program in this branch's sandbox, which is started or made as needed
    Exec(Box<Exec>),
    /// Write a config that fits this project
    Init {
        /// The config directory [default: .guestd at the top of the work tree]
        #[arg(short, long, value_name = "DIR")]
        dir: Option<PathBuf>,
    },
    /// Start a sandbox, and set it up if it is new
    Start(Start),
    /// Shut a sandbox down; it keeps its disk and history
    Stop(Which),
    /// Replace a sandbox, and run all its tasks again
    Reset(Start),
    /// List the sandboxes
    #[command(visible_alias = "ls")]
    List,
    /// Print what a sandbox's setup printed
    Logs {
        #[command(flatten)]
        which: Which,
        /// Print what its machine printed instead
        #[arg(long)]
        console: bool,
    },
    /// Stop a sandbox and delete all that it holds
    #[command(visible_alias = "rm")]
    Destroy(Which),
    /// Destroy the sandboxes that have failed, lost their branch or long been unused
    Prune {
        /// What counts as long
        #[arg(long, value_name = "TIME", default_value = "30days", value_parser = humantime::parse_duration)]
        older_than: Duration,
        /// Only say which would go
        #[arg(long)]
        dry_run: bool,
    },
    #[command(hide = true)]
    Keep { folder: PathBuf },
}

#[derive(Args)]
pub struct Which {
    /// A config file, or the name of one in the config directory [default: sandbox.yml]
    config: Option<PathBuf>,
    /// The config directory [default: the nearest .guestd on the way up]
    #[arg(short, long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// The sandbox with this id or name, instead of this branch's
    #[arg(long, conflicts_with_all = ["config", "dir", "provider"])]
    id: Option<String>,
    /// qemu, command or local [default: $GUESTD_PROVIDER, or your config's, or qemu]
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
}

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    which: Which,
    /// Return only once it is running
    #[arg(long)]
    wait: bool,
    /// This is the background process of a start that did not wait.
    #[arg(long, hide = true)]
    detach: bool,
}

#[derive(Args)]
pub struct Exec {
    #[command(flatten)]
    which: Which,
    /// Sync nothing, either way; a new sandbox gets HEAD without local changes
    #[arg(long)]
    no_sync: bool,
    /// Replace the sandbox first
    #[arg(long)]
    reset: bool,
    /// Open the web page that shows the sandbox's commands
    #[arg(long)]
    open: bool,
    #[command(flatten)]
    settings: Settings,
    /// The program and its arguments, after --
    #[arg(required = true, last = true, value_name = "PROGRAM")]
    argv: Vec<String>,
}

pub fn sandboxes() -> anyhow::Result<Sandboxes> {
    Ok(Sandboxes::open(guestd_client::home()?, env::current_exe()?)?)
}

impl Sandbox {
    pub async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        if let Self::Keep { folder } = self {
            let home = guestd_client::home()?;
            let keeper = thread::spawn(move || sandbox::keep(&home, &folder));
            return Ok(keeper.join().map_err(|_| anyhow!("the keeper failed"))?.map(|()| 0)?);
        }
        let spinner = Spinner::default();
        let all = sandboxes()?.on_progress(spinner.listener());
        let show = |it: Description| {
            spinner.clear();
            global.print(|| json!(it), || as_table(std::slice::from_ref(&it)))
        };
        match self {
            Self::Exec(exec) => return exec.perform(global, &all, &spinner).await,
            Self::Init { dir } => {
                let tree = LocalTree::find(".", guestd_client::home()?).await?;
                let file = write_starter(tree.root(), dir.as_deref())?;
                global.print(|| json!({"config": file}), || file.display())?;
                note("next: guestctl sandbox exec -- COMMAND");
            }
            Self::Start(start) => show(start.perform(&all, false).await?)?,
            Self::Reset(start) => show(Start { wait: true, ..start }.perform(&all, true).await?)?,
            Self::Stop(which) => {
                let sandbox = which.existing(&all).await?;
                sandbox.stop().await?;
                show(sandbox.describe())?;
            }
            Self::List => {
                let list: Vec<_> = all.list().iter().map(sandbox::Sandbox::describe).collect();
                global.print(|| json!(list), || as_table(&list))?;
            }
            Self::Logs { which, console } => {
                let sandbox = which.existing(&all).await?;
                let log = sandbox.logs(console)?;
                match global.is_json() {
                    true => global.print(
                        || json!({"id": sandbox.id(), "log": String::from_utf8_lossy(&log)}),
                        || "",
                    )?,
                    false => io::stdout().write_all(&log)?,
                }
            }
            Self::Destroy(which) => {
                let sandbox = which.existing(&all).await?;
                sandbox.destroy().await?;
                let (id, name) = (sandbox.id(), sandbox.name());
                global.print(|| json!({"id": id, "name": name, "destroyed": true}), || name)?;
            }
            Self::Prune { older_than, dry_run } => prune(global, &all, older_than, dry_run).await?,
            Self::Keep { .. } => {}
        }
        Ok(0)
    }
}

impl Which {
    /// A CONFIG that is no file may be a sandbox's name.
    async fn resolve(
        &self,
        all: &Sandboxes,
    ) -> Result<Result<sandbox::Sandbox, Project>, SandboxError> {
        if let Some(id) = &self.id {
            return all.get(id).map(Ok);
        }
        match all.project(".", self.config.as_deref(), self.dir.as_deref()).await {
            Ok(project) => Ok(Err(project)),
            Err(error) => {
                let named = self.config.as_ref().and_then(|name| all.get(name.to_str()?).ok());
                named.map(Ok).ok_or(error)
            }
        }
    }

    async fn existing(&self, all: &Sandboxes) -> anyhow::Result<sandbox::Sandbox> {
        Ok(self.resolve(all).await?.or_else(|project| {
            all.find(&project, self.provider.as_deref()).into_iter().next().ok_or_else(|| {
                SandboxError::NotFound(
                    "this branch has no sandbox; see `guestctl sandbox list`".into(),
                )
            })
        })?)
    }

    async fn usable(
        &self,
        all: &Sandboxes,
        reset: bool,
    ) -> Result<(sandbox::Sandbox, Project), SandboxError> {
        let (sandbox, project) = match self.resolve(all).await? {
            Ok(sandbox) => (sandbox.clone(), sandbox.project(".").await?),
            Err(project) => {
                (all.find_or_create(&project, self.provider.as_deref()).await?, project)
            }
        };
        Ok((if reset { sandbox.reset(&project).await? } else { sandbox }, project))
    }
}

impl Start {
    async fn perform(self, all: &Sandboxes, reset: bool) -> Result<Description, SandboxError> {
        if self.detach {
            sandbox::detach();
        }
        let (sandbox, project) = self.which.usable(all, reset).await?;
        match self.wait {
            true => sandbox.start(&project).await?,
            false => sandbox.start_in_background(&project).await?,
        }
        Ok(sandbox.describe())
    }
}

impl Exec {
    async fn perform(
        self,
        global: &Global,
        all: &Sandboxes,
        spinner: &Spinner,
    ) -> anyhow::Result<u8> {
        let command = self.settings.apply(Command::argv(self.argv))?;
        let (sandbox, project) = self.which.usable(all, self.reset).await?;
        // The files stay the default user's, whoever runs the command.
        let sync = guestd_client::sync::Options { user: None, ..synced::options(&command) };
        let mut entered = sandbox.enter(&project, Entry { no_sync: self.no_sync, sync }).await?;
        spinner.clear();
        if self.open {
            crate::ui::open_page(&sandbox)?;
        }
        let command = entered.command(command);
        match entered.session.take() {
            Some(session) => synced::run_pushed(global, &entered.client, session, command).await,
            None => foreground::run(global, &entered.client, command).await?.report(global),
        }
    }
}

async fn prune(
    global: &Global,
    all: &Sandboxes,
    age: Duration,
    dry_run: bool,
) -> anyhow::Result<()> {
    let mut pruned = Vec::new();
    for (sandbox, why) in all.unused(age).await? {
        let Description { id, name, disk_bytes, .. } = sandbox.describe();
        if !dry_run {
            sandbox.destroy().await.with_context(|| format!("cannot destroy {name}"))?;
        }
        pruned.push((id, name, disk_bytes, why));
    }
    if !dry_run {
        all.tidy().await?;
    }
    let as_json = |(id, name, bytes, why): &_| json!({"id": id, "name": name, "disk_bytes": bytes, "reason": why});
    let rows = pruned.iter().map(|(id, name, bytes, why)| {
        [id.clone(), name.clone(), table::size(Some(*bytes)), why.to_string()]
    });
    let header = ["ID", "NAME", "DISK", "REASON"].map(String::from);
    Ok(global.print(
        || pruned.iter().map(as_json).collect(),
        || table::aligned([header].into_iter().chain(rows)),
    )?)
}

fn as_table(sandboxes: &[Description]) -> String {
    let header = ["ID", "NAME", "STATE", "PROVIDER", "DISK", "LAST USED", "BRANCH", "TREE"]
        .map(String::from);
    let rows = sandboxes.iter().map(|it| {
        [
            it.id.clone(),
            it.name.clone(),
            format!("{}{}", it.state, if it.failure.is_some() { " ✗" } else { "" }),
            it.provider.clone(),
            table::size(Some(it.disk_bytes)),
            it.last_used.clone(),
            it.branch.clone().unwrap_or_else(|| "-".into()),
            it.root.display().to_string(),
        ]
    });
    table::aligned([header].into_iter().chain(rows))
}

/// This invocation again, for the sandbox that will take the failed one's place.
pub fn retry_command() -> String {
    let mut words: Vec<_> =
        env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let flags = words.iter().position(|word| word == "--").unwrap_or(words.len());
    if let Some(at) =
        words[..flags].iter().position(|word| word == "--id" || word.starts_with("--id="))
    {
        words.drain(at..(at + 1 + usize::from(words[at] == "--id")).min(flags));
    }
    format!("guestctl {}", shell_words::join(words))
}
