//! The guestd agent: runs commands inside a sandbox VM for its host.

mod agent;
mod apps;
mod check;
mod command;
mod config;
mod context;
mod error;
mod file_state;
mod files;
mod history;
mod info;
mod init;
mod logging;
mod machine;
mod output;
mod process;
mod rest;
mod resume;
mod rpc;
mod runtime;
mod serve;
mod state_dir;
mod token;
mod tunnel;
mod user;
mod workspace;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::{Config, Flags};

/// Runs commands inside a sandbox VM for its host, over gRPC
#[derive(Parser)]
#[command(name = "guestd", version)]
struct Arguments {
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Say what this image or guest lacks, and change nothing
    Check,
}

fn main() -> ExitCode {
    init::supervise_if_pid1();
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("guestd: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Arguments) -> anyhow::Result<()> {
    let config = Config::load(arguments.flags)?;
    if let Some(Action::Check) = arguments.action {
        return check::check(&config);
    }
    logging::start(config.log_format, config.log_level);
    serve::serve(config)
}
