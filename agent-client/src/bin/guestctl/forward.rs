//! `guestctl forward`

use std::net::Ipv4Addr;

use anyhow::Context;
use clap::Args;
use futures_util::future::join_all;
use serde_json::json;
use tokio::net::TcpListener;

use crate::global::{Global, note};

#[derive(Args)]
pub struct Forward {
    target: String,
    /// One number stands for both; a LOCAL_PORT of 0 takes any free port
    #[arg(required = true, value_name = "LOCAL_PORT:GUEST_PORT", value_parser = parse_ports)]
    ports: Vec<(u16, u16)>,
}

fn parse_ports(text: &str) -> Result<(u16, u16), &'static str> {
    let (local, guest) = text.split_once(':').unwrap_or((text, text));
    let ports = local.parse().ok().zip(guest.parse().ok()).filter(|&(_, guest)| guest != 0);
    ports.ok_or("write LOCAL_PORT:GUEST_PORT, such as 8080:3000")
}

impl Forward {
    pub async fn perform(self, global: &Global) -> anyhow::Result<u8> {
        let client = global.connect(&self.target).await?;
        let mut forwards = Vec::new();
        for (local, guest) in self.ports {
            let listener =
                TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await.with_context(|| {
                    format!("cannot listen on port {local}; choose another, or 0 for any free one")
                })?;
            let address = listener.local_addr()?;
            global.print(
                || json!({"event": "listening", "address": address, "local_port": address.port(), "guest_port": guest}),
                || format!("{address} -> {guest}"),
            )?;
            forwards.push(client.forward(listener, guest, |error| note(&error.to_string())));
        }
        join_all(forwards).await;
        Ok(0)
    }
}
