//! `guestctl exec`

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand, ValueEnum, builder::NonEmptyStringValueParser};
use guestd_client::{
    Attach, Command, Filter, Outcome, Record, Status,
    present::{exit_status, printable, record_json},
};
use guestd_proto::MAX_SOURCE_BYTES;

use crate::{
    foreground,
    global::{Global, note},
    input,
    start_options::StartOptions,
    table,
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Exec {
    /// Start source text in a runtime, and print its id
    #[command(visible_alias = "cmd")]
    Command(Box<Start>),
    /// List commands, newest first
    #[command(visible_alias = "ls")]
    List(List),
    /// Show one command's record
    Status(Show),
    /// Print a command's output
    Logs(Logs),
    /// Join a running command with stdin, terminal and signals
    Attach(Named),
    /// End a command's whole process tree, or send it a signal
    Kill(Kill),
}

#[derive(Args)]
pub struct Start {
    target: String,
    /// The source text
    #[arg(required_unless_present = "file", conflicts_with = "file")]
    source: Option<String>,
    /// Read the source from this local file
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// SHELL, PYTHON, NODE, TYPESCRIPT, or a name from the agent's config [default: SHELL]
    #[arg(long)]
    runtime: Option<String>,
    /// Run it in the PYTHON or NODE interpreter of this name, which keeps its variables
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    context: Option<String>,
    /// Stream its output and exit with its status
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    options: StartOptions,
}

#[derive(Args)]
pub struct List {
    target: String,
    /// Only commands with this status
    #[arg(long, ignore_case = true)]
    status: Option<StatusName>,
    /// Only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum StatusName {
    Inprogress,
    Successful,
    Failed,
}

#[derive(Args)]
pub struct Named {
    target: String,
    /// The command's id, or an unambiguous start of it
    id: String,
}

#[derive(Args)]
pub struct Show {
    #[command(flatten)]
    command: Named,
    /// Wait until it has ended, and exit with its status
    #[arg(long)]
    wait: bool,
}

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    command: Named,
    /// Follow until it has ended, and exit with its status
    #[arg(long, short = 'f', visible_alias = "follow")]
    wait: bool,
    /// Only the last N lines of each stream
    #[arg(long, value_name = "N")]
    tail: Option<u64>,
    /// Only the last SIZE bytes of each stream
    #[arg(long, value_name = "SIZE")]
    tail_bytes: Option<ByteSize>,
}

#[derive(Args)]
pub struct Kill {
    #[command(flatten)]
    command: Named,
    /// Send just this signal, by name or number
    #[arg(short, long, conflicts_with = "grace")]
    signal: Option<String>,
    /// The time between TERM and KILL [agent's default: 2s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    grace: Option<Duration>,
}

impl Exec {
    pub async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        match self {
            Self::Command(start) => start.perform(global).await,
            Self::List(list) => list.perform(global).await,
            Self::Status(show) => show.perform(global).await,
            Self::Logs(logs) => logs.perform(global).await,
            Self::Attach(named) => {
                let (client, record) = named.find(global).await?;
                foreground::attach(global, &client, &record).await?.report(global)
            }
            Self::Kill(kill) => kill.perform(global).await,
        }
    }
}

impl Named {
    async fn find(&self, global: &Global) -> anyhow::Result<(guestd_client::Client, Record)> {
        let client = global.connect(&self.target).await?;
        let record = client.find(&self.id).await?;
        Ok((client, record))
    }
}

impl Start {
    async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        let source = match &self.file {
            Some(file) => {
                read_source(file).with_context(|| format!("cannot use {}", file.display()))?
            }
            None => self.source.unwrap_or_default(),
        };
        let command = Command::source(source).runtime(self.runtime.unwrap_or_default());
        let command = self.options.apply(command.context(self.context.unwrap_or_default()))?;
        let client = global.connect(&self.target).await?;
        if self.wait {
            return foreground::run(global, &client, command).await?.report(global);
        }
        let sends_stdin = command.request().open_stdin;
        let record = client.start(command).await?;
        global.print(|| record_json(&record), || printable(&record.id))?;
        if record.outcome() == Outcome::StartFailed {
            note(&record.error);
            return Ok(exit_status(&record));
        }
        if sends_stdin {
            client.write_stdin(&record.id, input::stdin()).await?;
        }
        Ok(0)
    }
}

impl List {
    async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        let status = self.status.map(|name| match name {
            StatusName::Inprogress => Status::Inprogress,
            StatusName::Successful => Status::Successful,
            StatusName::Failed => Status::Failed,
        });
        let filter = Filter { status, limit: self.limit, ..Filter::default() };
        let records = global.connect(&self.target).await?.list(filter).await?;
        global.print(|| records.iter().map(record_json).collect(), || table::records(&records))?;
        Ok(0)
    }
}

impl Show {
    async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        let (client, mut record) = self.command.find(global).await?;
        if self.wait {
            let Record { command, command_truncated, id, .. } = record;
            record = Record { command, command_truncated, ..client.wait(&id).await? };
        }
        global.print(|| record_json(&record), || table::record(&record))?;
        Ok(if self.wait { exit_status(&record) } else { 0 })
    }
}

impl Logs {
    async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        let (client, record) = self.command.find(global).await?;
        let tail_bytes = self.tail_bytes.map(|size| size.as_u64());
        let from =
            Attach { follow: self.wait, tail_lines: self.tail, tail_bytes, ..Attach::default() };
        foreground::logs(global, &client, &record.id, from).await
    }
}

impl Kill {
    async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        let (client, record) = self.command.find(global).await?;
        let reply = match &self.signal {
            Some(signal) => client.signal(&record.id, signal).await?,
            None => client.kill(&record.id, self.grace).await?,
        };
        let record = reply.record.unwrap_or(record);
        if !reply.survivors.is_empty() {
            let named = reply
                .survivors
                .iter()
                .map(|it| format!("{} (pid {}, state {})", it.name, it.pid, it.state));
            bail!(
                "these processes of {} would not die: {}",
                record.id,
                named.collect::<Vec<_>>().join(", ")
            );
        }
        global.print(|| record_json(&record), || table::records(std::slice::from_ref(&record)))?;
        Ok(0)
    }
}

/// Reads a script as an editor on any system saves it.
fn read_source(file: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= MAX_SOURCE_BYTES,
        "it is over the limit of {MAX_SOURCE_BYTES} bytes; send the bulk as stdin"
    );
    let text = String::from_utf8(bytes).context("save it as UTF-8")?;
    let text = text.trim_start_matches('\u{feff}');
    // Where only some lines end in CRLF, those are data.
    let is_crlf = text.matches('\n').count() == text.matches("\r\n").count();
    Ok(if is_crlf { text.replace("\r\n", "\n") } else { text.to_owned() })
}
