//! One HTTP/2 connection to an agent, dialled again whenever a call finds it closed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use guestd_proto::{Address, CONNECTION_WINDOW_BYTES, MAX_FRAME_BYTES, STREAM_WINDOW_BYTES};
use http::{
    HeaderValue, Request, Response, Uri,
    header::AUTHORIZATION,
    uri::{Authority, Scheme},
};
use hyper::{
    body::Incoming,
    client::conn::http2::{Builder, SendRequest},
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tonic::{body::Body, codegen::StdError};

use crate::{Error, Result, dial, gather::Gathering};

/// The transport under a [`Client`](crate::Client), which any generated tonic client can use too.
/// It sends the token and redials, but repeats no call.
#[derive(Clone)]
pub struct Channel(Arc<Inner>);

struct Inner {
    address: Address,
    keepalive: Duration,
    authorization: Mutex<Option<HeaderValue>>,
    connection: Mutex<Option<SendRequest<Body>>>,
    /// Lets one caller dial for all.
    dialling: tokio::sync::Mutex<()>,
    connections_made: AtomicU64,
}

impl Channel {
    pub(crate) fn new(address: Address, keepalive: Duration) -> Self {
        Self(Arc::new(Inner {
            address,
            keepalive,
            authorization: Mutex::default(),
            connection: Mutex::default(),
            dialling: tokio::sync::Mutex::default(),
            connections_made: AtomicU64::new(0),
        }))
    }

    pub(crate) fn address(&self) -> &Address {
        &self.0.address
    }

    pub(crate) fn set_token(&self, token: &str) -> Result<()> {
        let mut header =
            HeaderValue::try_from(format!("Bearer {}", guestd_proto::bare_token(token)))
                .map_err(|_| Error::Invalid("the access token holds a control character".into()))?;
        header.set_sensitive(true);
        *self.0.authorization.lock() = Some(header);
        Ok(())
    }

    /// Tells the open connection, if there is one, from every other.
    pub(crate) fn connection_number(&self) -> Option<u64> {
        self.open_connection().map(|_| self.0.connections_made.load(Ordering::Relaxed))
    }

    fn open_connection(&self) -> Option<SendRequest<Body>> {
        self.0.connection.lock().clone().filter(|connection| !connection.is_closed())
    }

    async fn connection(&self) -> Result<SendRequest<Body>, StdError> {
        if let Some(connection) = self.open_connection() {
            return Ok(connection);
        }
        let _turn = self.0.dialling.lock().await;
        if let Some(connection) = self.open_connection() {
            return Ok(connection);
        }
        let (connection, driver) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES)
            .keep_alive_interval(self.0.keepalive)
            .keep_alive_timeout(self.0.keepalive)
            .keep_alive_while_idle(true)
            .handshake(TokioIo::new(Gathering::new(dial(&self.0.address).await?)))
            .await?;
        tokio::spawn(driver);
        self.0.connections_made.fetch_add(1, Ordering::Relaxed);
        Ok(self.0.connection.lock().insert(connection).clone())
    }

    pub(crate) async fn send(
        self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, StdError> {
        let mut uri = std::mem::take(request.uri_mut()).into_parts();
        (uri.scheme, uri.authority) =
            (Some(Scheme::HTTP), Some(Authority::from_static("localhost")));
        *request.uri_mut() = Uri::from_parts(uri)?;
        if let Some(header) = self.0.authorization.lock().clone() {
            request.headers_mut().insert(AUTHORIZATION, header);
        }
        Ok(self.connection().await?.send_request(request).await?)
    }
}

impl tower_service::Service<Request<Body>> for Channel {
    type Response = Response<Incoming>;
    type Error = StdError;
    type Future = BoxFuture<'static, Result<Self::Response, StdError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StdError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.clone().send(request))
    }
}
