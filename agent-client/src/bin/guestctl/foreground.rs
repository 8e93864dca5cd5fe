//! Stands in for a remote command: its output, input, terminal, signals and exit status are ours.

use std::{io, pin::pin};

use anyhow::{Context, anyhow};
use futures_util::StreamExt;
use guestd_client::{
    Attach, Client, Command, Error, Event, Execution, Outcome, Record,
    present::{self, OWN_FAILURE, exit_status, record_json},
};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    global::{Global, note, print_line},
    input,
    printer::Printer,
    signals::Signals,
    terminal::{self, DetachKeys, RawMode},
};

/// How much is replayed to someone who joins a command.
const REJOIN_BYTES: u64 = 16 << 10;

/// How a command that we watched ended.
pub struct Ending {
    pub record: Record,
    /// Output was missed that we should have had.
    lost_output: bool,
}

/// What else to connect besides output.
#[derive(Clone, Copy)]
struct Wiring {
    stdin: bool,
    terminal: bool,
}

/// Starts `command` and stays with it to its end.
pub async fn run(global: &Global, client: &Client, command: Command) -> anyhow::Result<Ending> {
    let terminal = command.request().terminal.is_some();
    let wiring = Wiring { terminal, stdin: terminal || command.request().open_stdin };
    // Caught first, so that none falls between the start and our learning of it.
    let mut signals = Signals::catch()?;
    let mut early = None;
    let mut starting = pin!(client.run(command));
    let execution = loop {
        tokio::select! {
            started = &mut starting => break started?,
            signal = signals.next() => if early.replace(signal).is_some() {
                return Err(anyhow!("interrupted before the agent answered; the command may have started"));
            },
        }
    };
    if let Some(signal) = early {
        client.signal(execution.id(), signal.as_str()).await?;
    }
    stand_in(global, client, execution, signals, wiring).await
}

/// Joins a command that is already running.
pub async fn attach(global: &Global, client: &Client, record: &Record) -> anyhow::Result<Ending> {
    let from = Attach { follow: true, tail_bytes: Some(REJOIN_BYTES), ..Attach::default() };
    let execution = client.attach(&record.id, from).await?;
    if record.terminal {
        // Two changes of size make a full-screen program draw itself again.
        let (rows, columns) = terminal::size();
        if rows > 0 {
            client.resize(&record.id, rows, columns.saturating_add(1)).await?;
            client.resize(&record.id, rows, columns).await?;
        }
    }
    let wiring = Wiring { stdin: true, terminal: record.terminal };
    let ending = stand_in(global, client, execution, Signals::catch()?, wiring).await?;
    Ok(Ending { lost_output: false, ..ending })
}

/// Prints output and touches nothing. `None` if the view ended before the command.
pub async fn watch(global: &Global, mut execution: Execution) -> anyhow::Result<Option<Ending>> {
    let ending = print(global, &mut execution).await?;
    Ok(ending.map(|ending| Ending { lost_output: false, ..ending }))
}

/// Prints a command's stored output. Gives its exit status if it was followed to its end.
pub async fn logs(global: &Global, client: &Client, id: &str, from: Attach) -> anyhow::Result<u8> {
    match watch(global, client.attach(id, from).await?).await? {
        Some(ending) if from.follow => ending.report(global),
        Some(ending) if global.is_json() => ending.report(global).map(|_| 0),
        _ => Ok(0),
    }
}

async fn stand_in(
    global: &Global,
    client: &Client,
    mut execution: Execution,
    mut signals: Signals,
    wiring: Wiring,
) -> anyhow::Result<Ending> {
    let id = execution.id().to_owned();
    let mut raw_mode = wiring.terminal.then(RawMode::enter).flatten();
    let printed = tokio::select! {
        biased;
        error = signals.forward(client, &id, wiring.terminal) => return Err(error),
        Err(error) = send_stdin(client, &id, raw_mode.is_some()), if wiring.stdin => return Err(error),
        Err(error) = follow_size(client, &id), if wiring.terminal => return Err(error.into()),
        printed = print(global, &mut execution) => printed,
    };
    if let Err(error) = &printed
        && error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        // What a local command would get.
        let _ = client.signal(&id, "PIPE").await;
    }
    let ending = printed?.context("the stream ended without a result")?;
    if let Some(raw_mode) = &mut raw_mode {
        raw_mode.is_screen_dirty = ending.record.outcome() != Outcome::Exited;
    }
    Ok(ending)
}

async fn print(global: &Global, execution: &mut Execution) -> anyhow::Result<Option<Ending>> {
    let mut printer = Printer::new(global.is_json());
    printer.started(execution.id()).await?;
    let mut has_gap = false;
    let ended = loop {
        let event = tokio::select! {
            biased;
            event = execution.next() => event,
            Err(error) = printer.failure() => return Err(error.into()),
        };
        match event {
            Ok(Some(Event::Output { stream, offset, data })) => {
                printer.output(stream, offset, data).await?
            }
            Ok(Some(Event::Gap(gap))) => {
                has_gap = true;
                printer.gap(gap).await?;
            }
            Ok(Some(Event::Finished(record))) => break Ok(Some(*record)),
            Ok(None) => break Ok(None),
            Err(error) => break Err(error),
        }
    };
    printer.finish().await?;
    let record = ended.with_context(|| format!("command {} has no result here", execution.id()))?;
    Ok(record
        .map(|record| Ending { lost_output: has_gap && record.max_output_bytes.is_none(), record }))
}

async fn send_stdin(client: &Client, id: &str, can_detach: bool) -> anyhow::Result<()> {
    let mut keys = DetachKeys::default();
    let input = input::stdin().map(|read| match read {
        Ok(typed) if can_detach => keys.filter(&typed).ok_or(io::ErrorKind::Interrupted.into()),
        read => read,
    });
    match client.write_stdin(id, input).await {
        Err(Error::Input(error)) if error.kind() == io::ErrorKind::Interrupted => Err(anyhow!(
            "detached; it runs on, and `guestctl exec attach {} {id}` returns to it",
            client.address()
        )),
        // Our terminal hung up, or the command that we joined takes no input.
        Err(Error::Input(_)) if can_detach => Ok(()),
        Err(Error::Refused { code: tonic::Code::FailedPrecondition, .. }) => Ok(()),
        // The output tells of a lost record, after printing all that it has.
        Err(Error::NotFound(_)) => Ok(()),
        sent => Ok(sent?),
    }
}

async fn follow_size(client: &Client, id: &str) -> io::Result<()> {
    let mut changes = signal(SignalKind::window_change())?;
    while changes.recv().await.is_some() {
        let (rows, columns) = terminal::size();
        let _ = client.resize(id, rows, columns).await;
    }
    Ok(())
}

impl Ending {
    /// Prints the result and gives the exit status.
    pub fn report(&self, global: &Global) -> anyhow::Result<u8> {
        self.report_with(global, json!({}))
    }

    /// The same, with more fields in the JSON result.
    pub fn report_with(&self, global: &Global, more: Value) -> anyhow::Result<u8> {
        let record = &self.record;
        if global.is_json() {
            let parts = [json!({"event": "result"}), record_json(record), more];
            let fields = parts
                .into_iter()
                .filter_map(|part| serde_json::from_value::<serde_json::Map<_, _>>(part).ok());
            print_line(Value::Object(fields.flatten().collect()))?;
        } else if !matches!(record.outcome(), Outcome::Exited | Outcome::Signaled)
            || !record.error.is_empty()
        {
            let cause =
                if record.error.is_empty() { String::new() } else { format!(": {}", record.error) };
            note(&format!("{}{cause}", present::result(record)));
        }
        if self.lost_output {
            note(&format!(
                "some output was lost; the command's own result: {}",
                present::result(record)
            ));
            return Ok(OWN_FAILURE);
        }
        Ok(exit_status(record))
    }
}
