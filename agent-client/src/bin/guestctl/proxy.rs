//! `guestctl proxy`

use std::{fs, path::PathBuf};

use anyhow::Context;
use clap::Args;
use guestd_client::Address;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::global::Global;

#[derive(Args)]
pub struct Proxy {
    target: String,
    /// unix:PATH, or tcp:127.0.0.1:PORT with --token-file (port 0 picks a free one)
    #[arg(long, value_name = "ADDR")]
    listen: Address,
    /// A file with the token that callers of the proxy must send
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl Proxy {
    pub async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        let read = |file: PathBuf| {
            fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))
        };
        let token = self.token_file.map(read).transpose()?;
        let client = global.connect(&self.target).await?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let proxy = guestd_client::Proxy::bind(&self.listen, token.as_deref()).await?;
        let address = proxy.address().to_string();
        global.print(|| json!({"address": address}), || &address)?;
        tokio::select! {
            _ = proxy.serve(&client) => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        Ok(0)
    }
}
