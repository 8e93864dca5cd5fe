//! Connects the host to a port on the guest's loopback.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use futures_util::{Stream, StreamExt, stream};
use guestd_proto::{tunnel, v1::TunnelChunk};
use tokio::{net::TcpStream, time::timeout};

use crate::{
    agent::Agent,
    error::{Error, Result},
};

const CONNECT_WAIT: Duration = Duration::from_secs(10);

impl Agent {
    /// Connects to the port that `first` names, and gives what comes from there.
    pub async fn tunnel<E: Send + 'static>(
        self: Arc<Self>,
        first: TunnelChunk,
        rest: impl Stream<Item = Result<TunnelChunk, E>> + Send + 'static,
    ) -> Result<impl Stream<Item = TunnelChunk>> {
        let socket = connect(first.port).await?;
        let incoming = stream::iter([Ok(first)]).chain(rest);
        let incoming = incoming.inspect(move |_| self.registry.lock().note_activity());
        let (outgoing, chunks) = tunnel::outbox();
        tokio::spawn(tunnel::carry(socket, incoming, outgoing));
        Ok(chunks)
    }
}

/// Tries IPv6 too, where many dev servers end up when they listen on `localhost`.
async fn connect(port: u32) -> Result<TcpStream> {
    let port = u16::try_from(port)
        .ok()
        .filter(|&port| port != 0)
        .ok_or_else(|| Error::Invalid("the first message needs a `port` from 1 to 65535".into()))?;
    let connect = async {
        match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
            Err(error) => TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await.or(Err(error)),
            connected => connected,
        }
    };
    let connected = timeout(CONNECT_WAIT, connect).await.unwrap_or_else(|late| Err(late.into()));
    connected.map_err(|error| {
        Error::Unsupported(format!(
            "cannot reach port {port} in the guest: {error}; is its server running?"
        ))
    })
}
