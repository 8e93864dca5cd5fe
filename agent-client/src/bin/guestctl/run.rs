//! `guestctl run`

use clap::Args;
use guestd_client::Command;

use crate::{foreground, global::Global, start_options::StartOptions};

#[derive(Args)]
pub struct Run {
    target: String,
    #[command(flatten)]
    options: StartOptions,
    /// The program and its arguments, after --
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    argv: Vec<String>,
}

impl Run {
    pub async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        let command = self.options.apply(Command::argv(self.argv))?;
        let client = global.connect(&self.target).await?;
        foreground::run(global, &client, command).await?.report(global)
    }
}
