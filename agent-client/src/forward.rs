//! Carries TCP connections from the host to a port of the guest, over the gRPC connection.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use guestd_proto::{tunnel, v1::TunnelChunk};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::sleep,
};

use crate::{Client, Error, Result};

/// On one listener. More wait to be accepted.
const MOST_CONNECTIONS: usize = 512;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

impl Client {
    /// Joins `socket` to `port` on the guest's loopback, until both directions have ended. If the
    /// connection to the agent breaks, `socket` is reset.
    pub async fn tunnel(&self, socket: TcpStream, port: u16) -> Result<()> {
        let open = || async {
            let (outgoing, chunks) = tunnel::outbox();
            let first = TunnelChunk { port: port.into(), ..TunnelChunk::default() };
            let reply = self.guest().tunnel(stream::iter([first]).chain(chunks)).await?;
            Ok::<_, tonic::Status>((reply.into_inner(), outgoing))
        };
        let (mut incoming, outgoing) =
            self.backoff().retry(open).await.inspect_err(|_| drop(socket.set_zero_linger()))?;
        tunnel::carry(socket, &mut incoming, outgoing).await;
        // Dropping the call before the agent has ended it would discard what is still on its way.
        while let Ok(Some(_)) = incoming.message().await {}
        Ok(())
    }

    /// Tunnels every connection that `listener` accepts, for ever. `failed` hears of those that
    /// could not be made.
    pub async fn forward(
        &self,
        listener: TcpListener,
        port: u16,
        failed: impl Fn(Error) + Clone + Send + 'static,
    ) {
        let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let (client, failed) = (self.clone(), failed.clone());
            tokio::spawn(async move {
                client.tunnel(socket, port).await.unwrap_or_else(failed);
                drop(place);
            });
        }
    }
}
