//! The flags of every subcommand that starts a command.

use std::{env, time::Duration};

use anyhow::Context;
use bytesize::ByteSize;
use clap::Args;
use guestd_client::Command;

use crate::terminal;

#[derive(Args)]
pub struct StartOptions {
    /// Choose the id; repeating the same command under it joins the first
    #[arg(long)]
    pub id: Option<String>,
    #[command(flatten)]
    pub settings: Settings,
}

// All but the id, for a subcommand whose `--id` means something else. As a doc comment, this would
// replace the subcommand's description.
#[derive(Args)]
pub struct Settings {
    /// The working directory in the guest
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Who runs it
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// Set a variable; NAME alone passes on the local value
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// End it after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Send stdin
    #[arg(short, long)]
    interactive: bool,
    /// Run it on a terminal, and send stdin; Ctrl-] then d detaches
    #[arg(short, long)]
    pub tty: bool,
    /// Start from the environment of the user's login shell
    #[arg(long)]
    login: bool,
    /// Send stderr down stdout, in true order
    #[arg(long)]
    merge_output: bool,
    /// Keep only this much of each stream: its beginning and its end
    #[arg(long, value_name = "SIZE")]
    max_output: Option<ByteSize>,
    /// Limit its memory, such as 512MiB
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// Limit its CPU time to this many CPUs
    #[arg(long, value_name = "N")]
    cpus: Option<f64>,
    /// Limit its processes and threads
    #[arg(long, value_name = "N")]
    pids: Option<u64>,
    /// Forbid gaining privileges, by sudo too
    #[arg(long)]
    no_new_privileges: bool,
    /// How long it waits for guestctl to reconnect [agent's default: 10s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    lease: Option<Duration>,
    /// Kill it if guestctl stays away past the lease
    #[arg(long)]
    kill_on_lease_expiry: bool,
    /// Add a note to its record
    #[arg(long, value_name = "NAME=VALUE")]
    label: Vec<String>,
}

impl StartOptions {
    pub fn apply(self, command: Command) -> anyhow::Result<Command> {
        self.settings.apply(maybe(command, self.id, Command::id))
    }
}

impl Settings {
    pub fn apply(self, mut command: Command) -> anyhow::Result<Command> {
        if self.tty {
            let (rows, columns) = terminal::size();
            command = command.terminal(rows, columns);
            command =
                maybe(command, env::var("TERM").ok().filter(|name| name != "dumb"), |c, name| {
                    c.env("TERM", name)
                });
        }
        for variable in &self.env {
            command = match variable.split_once('=') {
                Some((name, value)) => command.env(name, value),
                None => {
                    let value = env::var(variable).ok();
                    command.env(
                        variable,
                        value.with_context(|| {
                            format!("{variable} is not set here; write -e {variable}=VALUE")
                        })?,
                    )
                }
            };
        }
        for label in &self.label {
            let (name, value) = label.split_once('=').unwrap_or((label, ""));
            command = command.label(name, value);
        }
        command = maybe(command, self.cwd, Command::cwd);
        command = maybe(command, self.user, Command::user);
        command = maybe(command, self.timeout, Command::timeout);
        command = maybe(command, self.login.then_some(true), Command::login);
        command = maybe(command, self.max_output.map(|size| size.as_u64()), Command::max_output);
        command = maybe(command, self.memory.map(|size| size.as_u64()), Command::memory);
        command = maybe(command, self.cpus, Command::cpus);
        command = maybe(command, self.pids, Command::pids);
        command = maybe(command, self.lease, Command::lease);
        let switches = [
            (self.interactive, Command::open_stdin as fn(_) -> _),
            (self.merge_output, Command::merge_output),
            (self.no_new_privileges, Command::no_new_privileges),
            (self.kill_on_lease_expiry, Command::kill_on_lease_expiry),
        ];
        Ok(switches
            .into_iter()
            .filter(|&(is_on, _)| is_on)
            .fold(command, |command, (_, set)| set(command)))
    }
}

fn maybe<T>(
    command: Command,
    value: Option<T>,
    set: impl FnOnce(Command, T) -> Command,
) -> Command {
    match value {
        Some(value) => set(command, value),
        None => command,
    }
}
