//! `guestctl shutdown`

use clap::Args;
use serde_json::json;

use crate::global::{Global, print_line};

#[derive(Args)]
pub struct Shutdown {
    target: String,
    /// Reboot instead, which is what makes Firecracker on x86-64 exit
    #[arg(long)]
    reboot: bool,
}

impl Shutdown {
    pub async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        global.connect(&self.target).await?.shutdown(self.reboot).await?;
        if global.is_json() {
            print_line(json!({"reboot": self.reboot}))?;
        }
        Ok(0)
    }
}
