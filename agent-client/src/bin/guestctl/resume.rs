//! `guestctl resume`

use std::{fs, path::PathBuf};

use anyhow::Context;
use clap::Args;
use guestd_client::present::printable;
use serde_json::json;

use crate::global::Global;

#[derive(Args)]
pub struct Resume {
    target: String,
    /// Forget the finished commands and their logs
    #[arg(long)]
    clear_history: bool,
    /// Replace the access token with the one in this file
    #[arg(long, value_name = "FILE")]
    new_token_file: Option<PathBuf>,
}

impl Resume {
    pub async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        let read = |file: PathBuf| {
            fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))
        };
        let new_token = self.new_token_file.map(read).transpose()?;
        let resume = guestd_client::Resume { clear_history: self.clear_history, new_token };
        let instance_id = global.connect(&self.target).await?.resume(resume).await?;
        global.print(|| json!({"instance_id": instance_id}), || printable(&instance_id))?;
        Ok(0)
    }
}
