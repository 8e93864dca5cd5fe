//! What every subcommand shares: its global flags, reaching a target, and the two output streams.

use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use clap::{Args, ValueEnum};
use guestd_client::{Client, ClientBuilder, present::printable};
use serde_json::Value;

pub const TARGET_HELP: &str = "TARGET is a sandbox's name or id, unix:PATH, vsock:CID:PORT, hvsock:PATH:PORT or tcp:HOST:PORT.";

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The form of stdout
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: Format,
    /// The agent's access token
    #[arg(
        long,
        global = true,
        value_name = "TOKEN",
        env = "GUESTD_ACCESS_TOKEN",
        hide_env_values = true
    )]
    pub access_token: Option<String>,
    /// Wait this long for a guest that is still booting
    #[arg(long, global = true, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
    connect_timeout: Duration,
    /// Keep redialling for this long when the connection breaks
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    reconnect_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Global {
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }

    pub async fn connect(&self, target: &str) -> anyhow::Result<Client> {
        Ok(self.client(target)?.connect().await?)
    }

    pub fn client(&self, target: &str) -> anyhow::Result<ClientBuilder> {
        let builder = match target.contains([':', '/']) {
            true => Client::builder(target.parse().map_err(guestd_client::Error::from)?),
            false => crate::sandbox::sandboxes()?.get(target)?.client()?,
        };
        let mut builder =
            builder.wait_for_agent(self.connect_timeout).reconnect_timeout(self.reconnect_timeout);
        if let Some(token) = &self.access_token {
            builder = builder.token(token);
        }
        Ok(builder)
    }

    /// Prints one result, in whichever form was asked for.
    pub fn print<T: Display>(
        &self,
        json: impl FnOnce() -> Value,
        text: impl FnOnce() -> T,
    ) -> io::Result<()> {
        if self.is_json() { print_line(json()) } else { print_line(text()) }
    }
}

/// Unlike `println!`, this does not panic when the reader has gone.
pub fn print_line(line: impl Display) -> io::Result<()> {
    io::stdout().write_all(format!("{line}\n").as_bytes())
}

/// Says something on stderr. The text may hold the guest's words, so it is escaped.
pub fn note(text: &str) {
    let _ = io::stderr().write_all(note_line(text).as_bytes());
}

pub fn note_line(text: &str) -> String {
    format!("guestctl: {}\n", text.lines().map(printable).collect::<Vec<_>>().join("\n  "))
}
