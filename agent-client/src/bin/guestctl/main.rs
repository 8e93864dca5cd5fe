//! The guestctl command. It only parses, calls the library and prints.
#![cfg_attr(all(target_env = "gnu", not(test)), no_main)]

mod app;
mod completions;
mod context;
mod cp;
#[cfg(all(target_env = "gnu", not(test)))]
mod entry;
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

use std::{env, ffi::OsString, io::ErrorKind, mem, process};

use clap::{Args, Parser, Subcommand};
use futures_util::{FutureExt, future::LocalBoxFuture};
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
struct Arguments {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Action {
    /// Start, list, read and kill commands
    #[command(subcommand)]
    Exec(exec::Exec),
    /// Run a program with exact arguments, and wait for it
    Run(run::Run),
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
    /// Gives the exit status. Boxed, so that none pays for the size of the largest.
    fn perform(self, global: &Global) -> LocalBoxFuture<'_, anyhow::Result<u8>> {
        match self {
            Self::Exec(exec) => exec.perform(global).boxed_local(),
            Self::Run(run) => run.perform(global).boxed_local(),
            Self::Sandbox(sandbox) => sandbox.perform(global).boxed_local(),
            Self::Context(context) => context.perform(global).boxed_local(),
            Self::Shell(shell) => shell.perform(global).boxed_local(),
            Self::Cp(cp) => cp.perform(global).boxed_local(),
            Self::Sync(sync) => sync.perform(global).boxed_local(),
            Self::App(app) => app.perform(global).boxed_local(),
            Self::Forward(forward) => forward.perform(global).boxed_local(),
            Self::Ui(ui) => ui.perform(global).boxed_local(),
            Self::Info(info) => info.perform(global).boxed_local(),
            Self::Resume(resume) => resume.perform(global).boxed_local(),
            Self::Shutdown(shutdown) => shutdown.perform(global).boxed_local(),
            Self::Proxy(proxy) => proxy.perform(global).boxed_local(),
            Self::Image(image) => async { image.perform(global) }.boxed_local(),
            Self::Completions(completions) => async { completions.perform() }.boxed_local(),
        }
    }
}

/// Scripts start these two by the thousand, so they are parsed without setting up all the others.
/// Help and errors are left to the whole parser.
fn parse_frequent() -> Option<Arguments> {
    #[derive(Parser)]
    struct Alone<A: Args> {
        #[command(flatten)]
        global: Global,
        #[command(flatten)]
        own: A,
    }
    /// The first word stands in for the program's name.
    fn alone<A: Args>(words: &[OsString], action: fn(A) -> Action) -> Option<Arguments> {
        let Alone { global, own } = Alone::try_parse_from(words).ok()?;
        Some(Arguments { global, action: action(own) })
    }

    let words: Vec<_> = env::args_os().skip(1).collect();
    match (words.first()?.to_str()?, words.get(1)?.to_str()?) {
        ("run", _) => alone(&words, Action::Run),
        ("exec", "command" | "cmd") => {
            alone(&words[1..], |start| Action::Exec(exec::Exec::Command(start)))
        }
        _ => None,
    }
}

fn main() {
    process::exit(parse_and_perform().into())
}

fn parse_and_perform() -> u8 {
    let Arguments { global, action } = match parse_frequent().map_or_else(Arguments::try_parse, Ok)
    {
        Ok(arguments) => arguments,
        Err(usage) => {
            let _ = usage.print();
            // clap's own status, 2, could be taken for the command's.
            return if usage.use_stderr() { OWN_FAILURE } else { 0 };
        }
    };
    let perform = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let status = runtime.block_on(action.perform(&global));
        // Its tasks hold only sockets, which the exit closes sooner.
        mem::forget(runtime);
        status
    };
    perform().unwrap_or_else(|error| report(&error, &global))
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
