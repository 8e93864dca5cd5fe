//! The guestd agent: runs commands inside a sandbox VM for its host.

mod agent;
mod command;
mod config;
mod error;
mod history;
mod info;
mod init;
mod logging;
mod machine;
mod output;
mod process;
mod resume;
mod rpc;
mod runtime;
mod serve;
mod state_dir;
mod token;
mod user;

use std::process::ExitCode;

use clap::Parser;

use crate::config::{Config, Flags};

/// Runs commands inside a sandbox VM for its host, over gRPC
#[derive(Parser)]
#[command(name = "guestd", version)]
struct Arguments {
    #[command(flatten)]
    flags: Flags,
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
    logging::start(config.log_format, config.log_level);
    serve::serve(config)
}
