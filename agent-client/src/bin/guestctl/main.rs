//! The guestctl command. It only parses, calls the library and prints.

mod app;
mod completions;
mod context;
mod cp;
mod exec;
mod foreground;
mod forward;
mod global;
mod image;
mod info;
mod input;
mod printer;
mod progress;
mod proxy;
mod resume;
mod run;
mod sandbox;
mod shell;
mod shutdown;
mod signals;
mod start_options;
mod sync;
mod synced;
mod table;
mod terminal;
mod ui;

use std::{env, io::ErrorKind, mem, process::ExitCode};

use clap::{Parser, Subcommand};
use guestd_client::{
    Error,
    present::{NOT_FOUND, OWN_FAILURE},
    sandbox::SandboxError,
};
use serde_json::json;

use crate::global::{Global, note};

/// As if ended by SIGPIPE.
const BROKEN_PIPE: u8 = 141;

/// Runs commands in sandbox VMs through guestd
#[derive(Parser)]
#[command(name = "guestctl", version, after_help = global::TARGET_HELP)]
struct Arguments<A: Subcommand = Action> {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    action: A,
}

// Scripts start these by the thousand, so they are parsed without setting up all the others.
#[derive(Subcommand)]
#[command(defer = true)]
enum Frequent {
    /// Start, list, read and kill commands
    #[command(subcommand)]
    Exec(exec::Exec),
    /// Run a program with exact arguments, and wait for it
    Run(run::Run),
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Action {
    #[command(flatten)]
    Frequent(Frequent),
    /// Run commands in a VM that has this project set up, and manage such sandboxes
    #[command(subcommand, visible_alias = "sb")]
    Sandbox(sandbox::Sandbox),
    /// List and remove the interpreters that --context keeps alive
    #[command(subcommand)]
    Context(context::Context),
    /// Open an interactive shell
    Shell(shell::Shell),
    /// Copy files to or from a guest
    Cp(cp::Cp),
    /// Restore what a sync replaced or deleted here
    #[command(subcommand)]
    Sync(sync::Sync),
    /// Keep servers running in a guest
    #[command(subcommand)]
    App(app::Apps),
    /// Carry a local port to a port of the guest
    Forward(forward::Forward),
    /// Serve a web page that shows every command and its output
    Ui(ui::Ui),
    /// Describe the agent and the guest's health
    Info(info::Info),
    /// Refresh a guest that was restored from a snapshot
    Resume(resume::Resume),
    /// Power a guest off cleanly
    Shutdown(shutdown::Shutdown),
    /// Let any gRPC client reach a guest, through a local socket
    Proxy(proxy::Proxy),
    /// Build VM images, or add the agent to one
    #[command(subcommand)]
    Image(image::Image),
    /// Print the completion script for a shell
    Completions(completions::Completions),
}

impl Action {
    /// Gives the exit status.
    async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        match self {
            Self::Frequent(Frequent::Exec(exec)) => exec.perform(global).await,
            Self::Frequent(Frequent::Run(run)) => run.perform(global).await,
            Self::Sandbox(sandbox) => sandbox.perform(global).await,
            Self::Context(context) => context.perform(global).await,
            Self::Shell(shell) => shell.perform(global).await,
            Self::Cp(cp) => cp.perform(global).await,
            Self::Sync(sync) => sync.perform(global).await,
            Self::App(app) => app.perform(global).await,
            Self::Forward(forward) => forward.perform(global).await,
            Self::Ui(ui) => ui.perform(global).await,
            Self::Info(info) => info.perform(global).await,
            Self::Resume(resume) => resume.perform(global).await,
            Self::Shutdown(shutdown) => shutdown.perform(global).await,
            Self::Proxy(proxy) => proxy.perform(global).await,
            Self::Image(image) => image.perform(global),
            Self::Completions(completions) => completions.perform(),
        }
    }
}

fn parse() -> Result<Arguments, clap::Error> {
    let first = env::args_os().nth(1).unwrap_or_default();
    if !first.to_str().is_some_and(Frequent::has_subcommand) {
        return Arguments::try_parse();
    }
    let Arguments { global, action } = Arguments::try_parse()?;
    Ok(Arguments { global, action: Action::Frequent(action) })
}

fn main() -> ExitCode {
    let Arguments { global, action } = match parse() {
        Ok(arguments) => arguments,
        Err(usage) => {
            let _ = usage.print();
            // clap's own status, 2, could be taken for the command's.
            return if usage.use_stderr() { OWN_FAILURE.into() } else { ExitCode::SUCCESS };
        }
    };
    let perform = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let status = runtime.block_on(action.perform(&global));
        // Its tasks hold only sockets, which the exit closes sooner.
        mem::forget(runtime);
        status
    };
    perform().unwrap_or_else(|error| report(&error, &global)).into()
}

fn report(error: &anyhow::Error, global: &Global) -> u8 {
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return BROKEN_PIPE;
    }
    let (cause, of_sandbox) = (error.downcast_ref::<Error>(), error.downcast_ref::<SandboxError>());
    let kind = cause.map(Error::kind).or(of_sandbox.map(SandboxError::kind)).unwrap_or("local");
    let mut message = format!("{error:#}");
    let mut event = json!({"event": "error", "kind": kind, "error": message});
    if let Some(SandboxError::Task(failure)) = of_sandbox {
        let retry = sandbox::retry_command();
        message += &format!("\nafter the repair, run: {retry}");
        (event["setup"], event["retry"]) = (json!(failure), retry.into());
    }
    note(&message);
    if global.is_json() {
        let _ = global::print_line(event);
    }
    if matches!(cause, Some(Error::MissingInterpreter(_))) { NOT_FOUND } else { OWN_FAILURE }
}
