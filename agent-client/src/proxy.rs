//! Offers an agent on a local socket, for gRPC clients that cannot dial it themselves.

use std::{
    convert::Infallible,
    error::Error as _,
    fs, io,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
    time::Duration,
};

use guestd_proto::{
    Address, CONNECTION_WINDOW_BYTES, MAX_FRAME_BYTES, STREAM_WINDOW_BYTES, bare_token,
    bind_private, offered_token,
};
use http::{Request, Response, header::AUTHORIZATION};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    net::{TcpListener, UnixListener},
    sync::Notify,
    task::JoinSet,
    time::sleep,
};
use tonic::{Status, body::Body};
use tower_service::Service;

use crate::{Channel, Client, Socket};

/// Past this many connections, a new one is closed at once.
const MOST_CONNECTIONS: usize = 1000;
const MOST_STREAMS: u32 = 8192;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// The proxy cannot listen.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}")]
pub struct ProxyError {
    address: Address,
    source: io::Error,
}

/// Passes every call on as it is, with the [`Client`]'s own token. It repeats nothing.
pub struct Proxy {
    address: Address,
    listener: Listener,
    /// Hashes compare in constant time.
    token: Option<blake3::Hash>,
}

enum Listener {
    Unix(UnixListener),
    Tcp(TcpListener),
}

impl Proxy {
    /// Listens on a Unix socket of mode 0600, or on loopback TCP. Callers must show `token`, which
    /// TCP cannot do without.
    pub async fn bind(address: &Address, token: Option<&str>) -> Result<Self, ProxyError> {
        let token = token.map(bare_token);
        let refuse = |why: &str| Err(io::Error::other(why));
        let bind = async {
            match address {
                _ if token
                    .is_some_and(|t| t.is_empty() || !t.bytes().all(|b| b.is_ascii_graphic())) =>
                {
                    refuse("the token must be one word of visible ASCII characters")
                }
                Address::Unix(path) => Ok((
                    Listener::Unix(UnixListener::from_std(bind_private(path)?)?),
                    address.clone(),
                )),
                Address::Tcp { .. } if token.is_none() => refuse(
                    "any user of this machine can reach TCP; add --token-file, or use unix:PATH",
                ),
                Address::Tcp { host, port } => {
                    let Some(ip) = loopback(host) else {
                        return refuse(
                            "the proxy has no TLS, so it takes loopback only; use 127.0.0.1",
                        );
                    };
                    let listener = TcpListener::bind((ip, *port)).await?;
                    let port = listener.local_addr()?.port();
                    Ok((Listener::Tcp(listener), Address::Tcp { host: ip.to_string(), port }))
                }
                _ => refuse("a proxy listens on unix:PATH or tcp:127.0.0.1:PORT"),
            }
        };
        let (listener, address) =
            bind.await.map_err(|source| ProxyError { address: address.clone(), source })?;
        Ok(Self { address, listener, token: token.map(|token| blake3::hash(token.as_bytes())) })
    }

    /// Where it listens, with the port that the kernel chose if it was given 0.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Serves until dropped, which closes every connection.
    pub async fn serve(self, client: &Client) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            let Ok(socket) = self.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            if connections.len() < MOST_CONNECTIONS {
                connections.spawn(relay(socket, client.channel(), self.token));
            }
        }
    }

    async fn accept(&self) -> io::Result<Box<dyn Socket>> {
        Ok(match &self.listener {
            Listener::Unix(listener) => Box::new(listener.accept().await?.0),
            Listener::Tcp(listener) => {
                let (socket, _) = listener.accept().await?;
                socket.set_nodelay(true)?;
                Box::new(socket)
            }
        })
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            let _ = fs::remove_file(path);
        }
    }
}

fn loopback(host: &str) -> Option<IpAddr> {
    let ip = if host == "localhost" { Ipv4Addr::LOCALHOST.into() } else { host.parse().ok()? };
    Some(ip).filter(IpAddr::is_loopback)
}

/// Serves one caller. It hangs up if the link to the agent breaks under a stream, so that the
/// caller sees UNAVAILABLE, as it would without a proxy.
async fn relay(socket: Box<dyn Socket>, channel: Channel, token: Option<blake3::Hash>) {
    let broken = Arc::new(Notify::new());
    let service = service_fn(|request| {
        let call = forward(request, channel.clone(), token, broken.clone());
        async { Ok::<_, Infallible>(call.await.unwrap_or_else(Status::into_http)) }
    });
    let connection = http2::Builder::new(TokioExecutor::new())
        .auto_date_header(false)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_concurrent_streams(MOST_STREAMS)
        .serve_connection(TokioIo::new(socket), service);
    tokio::select! {
        biased;
        () = broken.notified() => {}
        _ = connection => {}
    }
}

async fn forward(
    mut request: Request<Incoming>,
    mut channel: Channel,
    token: Option<blake3::Hash>,
    broken: Arc<Notify>,
) -> Result<Response<Body>, Status> {
    if let Some(token) = token {
        let offered = offered_token(request.headers()).unwrap_or_default();
        if blake3::hash(offered.as_bytes()) != token {
            return Err(Status::unauthenticated(
                "the proxy's token is missing or wrong; send `authorization: Bearer TOKEN`",
            ));
        }
        // The guest has no business knowing it.
        request.headers_mut().remove(AUTHORIZATION);
    }
    let response = channel.call(request.map(Body::new)).await.map_err(|error| {
        let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
        Status::unavailable(format!("{error}{cause}"))
    })?;
    Ok(response.map(|body| {
        Body::new(body.map_err(move |error: hyper::Error| {
            let h2_error = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
            if !h2_error.is_some_and(h2::Error::is_reset) {
                broken.notify_one();
            }
            error
        }))
    }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_loopback_is_accepted() {
        for host in ["localhost", "127.0.0.1", "::1"] {
            assert!(super::loopback(host).is_some(), "{host}");
        }
        for host in ["0.0.0.0", "::", "192.0.2.1", "example.com", ""] {
            assert!(super::loopback(host).is_none(), "{host}");
        }
    }
}
