//! Runs a command between a push and a pull.

use std::{io, sync::Arc};

use anyhow::{Context, bail};
use guestd_client::{
    Client, Command,
    present::{self, OWN_FAILURE},
    sync::{LocalTree, Options, Push, Report, Session},
};
use serde_json::json;

use crate::{
    foreground,
    global::{Global, note},
    signals::Signals,
};

/// Options that suit `command`, and that tell the user of a wait.
pub fn options(command: &Command) -> Options {
    let request = command.request();
    Options {
        user: Some(request.user.clone()).filter(|user| !user.is_empty()),
        label: if request.argv.is_empty() {
            request.command.clone()
        } else {
            request.argv.join(" ")
        }
        .chars()
        .take(200)
        .collect(),
        on_wait: Some(Arc::new(|ahead| {
            note(&format!("waiting for another synced command: {ahead}"))
        })),
        ..Options::default()
    }
}

/// Prints what a person should know of a sync.
pub fn tell(report: &Report) {
    report.notes().iter().for_each(|line| note(line));
}

/// Pushes, stands in for `command`, pulls and reports. Gives the exit status.
pub async fn run(
    global: &Global,
    client: &Client,
    tree: LocalTree,
    options: Options,
    command: Command,
) -> anyhow::Result<u8> {
    let mut session = Session::open(client, tree, options)
        .await
        .context("cannot sync, so the command did not run")?;
    if let Err(error) = session.push(Push::default()).await {
        tell(&session.take_report());
        return Err(error).context("cannot sync, so the command did not run");
    }
    let command = session.command(command);
    run_pushed(global, client, session, command).await
}

/// The rest of [`run`], for a `command` that `session` has made a synced one.
pub async fn run_pushed(
    global: &Global,
    client: &Client,
    mut session: Session,
    command: Command,
) -> anyhow::Result<u8> {
    let mut report = session.take_report();
    tell(&report);

    let id = Some(command.request().id.clone())
        .filter(|id| !id.is_empty())
        .unwrap_or_else(guestd_proto::random_id);
    let ending = foreground::run(global, client, command.id(&id)).await;
    let reader_left = |error: &anyhow::Error| {
        error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    let ending = match ending {
        Err(error) if !reader_left(&error) => return Err(error),
        ending => ending,
    };
    let mut signals = Signals::catch()?;
    let pull = async {
        if ending.is_err() {
            client.wait(&id).await?;
        }
        session.pull_last().await
    };
    let pulled = tokio::select! {
        pulled = pull => pulled,
        _ = signals.next() => bail!("interrupted; the next synced command brings back what this one changed"),
    };
    let from_pull = session.take_report();
    tell(&from_pull);
    report.extend(from_pull);

    let ending = ending?;
    pulled.with_context(|| {
        format!(
            "the command ended ({}), but its changes did not come back",
            present::result(&ending.record)
        )
    })?;
    let more = if global.is_json() { json!({"sync": report}) } else { json!({}) };
    let status = ending.report_with(global, more)?;
    Ok(if report.conflicts.is_empty() { status } else { OWN_FAILURE })
}
