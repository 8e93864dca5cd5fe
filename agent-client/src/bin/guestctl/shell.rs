//! `guestctl shell`

use clap::Args;
use guestd_client::Command;

use crate::{foreground, global::Global, start_options::StartOptions};

#[derive(Args)]
pub struct Shell {
    target: String,
    #[command(flatten)]
    options: StartOptions,
}

impl Shell {
    pub async fn perform(mut self, global: &Global) -> anyhow::Result<u8> {
        self.options.settings.tty = true;
        // An agent's default timeout is meant for commands, not for a person's session.
        let shell =
            Command::source(r#"exec "$SHELL" -l"#).timeout(Default::default()).max_output(0);
        let command = self.options.apply(shell)?;
        let client = global.connect(&self.target).await?;
        foreground::run(global, &client, command).await?.report(global)
    }
}
