//! `guestctl run`

use clap::Args;
use guestd_client::{Command, sync::LocalTree};

use crate::{foreground, global::Global, start_options::StartOptions, synced};

#[derive(Args)]
pub struct Run {
    target: String,
    /// Make the guest's work directory match this git tree first, and bring its changes back after
    #[arg(long)]
    sync: bool,
    #[command(flatten)]
    options: StartOptions,
    /// The program and its arguments, after --
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    argv: Vec<String>,
}

impl Run {
    pub async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        let command = self.options.apply(Command::argv(self.argv))?;
        if self.sync {
            let tree = LocalTree::find(".", guestd_client::home()?);
            let (tree, client) = tokio::join!(tree, global.connect(&self.target));
            return synced::run(global, &client?, tree?, synced::options(&command), command).await;
        }
        let client = global.connect(&self.target).await?;
        foreground::run(global, &client, command).await?.report(global)
    }
}
