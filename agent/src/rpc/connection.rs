//! One HTTP/2 connection: its settings, and the checks that each of its calls passes.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use guestd_proto::{CONNECTION_WINDOW_BYTES, MAX_FRAME_BYTES, STREAM_WINDOW_BYTES, offered_token};
use http_body_util::BodyExt;
use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tonic::{Status, body::Body};

use super::{
    listener::Socket,
    router::{Request, Response},
    server::Shared,
};
use crate::error::Error;

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(10);
/// Calls on one connection, beyond the limit on streams, so that a refusal can still be sent.
const SPARE_STREAMS: u32 = 4096;

/// These end by themselves and answer at any limit, so that a full agent can be seen to.
const CONTROL_CALLS: [&str; 8] = [
    "/guestd.v1.Guest/Info",
    "/guestd.v1.Guest/Resume",
    "/guestd.v1.Guest/Shutdown",
    "/guestd.v1.Exec/Get",
    "/guestd.v1.Exec/List",
    "/guestd.v1.Exec/Kill",
    "/guestd.v1.Exec/Resize",
    "/grpc.health.v1.Health/Check",
];

pub struct Connection {
    shared: Arc<Shared>,
    needs_token: bool,
    /// Its place among the connections that may do more than control calls.
    place: Mutex<Option<OwnedSemaphorePermit>>,
}

impl Connection {
    pub fn new(shared: Arc<Shared>, needs_token: bool) -> Arc<Self> {
        let connection = Arc::new(Self { shared, needs_token, place: Mutex::new(None) });
        if !needs_token {
            connection.seek_place();
        }
        connection
    }

    pub fn is_admitted(&self) -> bool {
        self.place.lock().is_some()
    }

    pub async fn serve(self: Arc<Self>, socket: Box<dyn Socket>) {
        let mut closing = self.shared.closing.subscribe();
        let most_streams = self.shared.agent.config.limits.streams as u32 + SPARE_STREAMS;
        let this = self.clone();
        let service = service_fn(move |request| this.clone().call(request));
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES)
            .max_concurrent_streams(most_streams)
            .max_pending_accept_reset_streams(most_streams as usize)
            .keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT)
            .serve_connection(TokioIo::new(socket), service);
        let mut connection = pin!(connection);
        let ended = tokio::select! {
            ended = &mut connection => ended,
            _ = closing.changed() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = ended {
            tracing::debug!(%error, "a connection broke");
        }
        *self.place.lock() = None;
    }

    async fn call(self: Arc<Self>, request: Request) -> Result<Response, Infallible> {
        self.shared.agent.rest.disturb();
        Ok(match self.admit(&request) {
            Ok(None) => self.shared.router.route(request).await,
            Ok(Some(permit)) => {
                let stream = OpenStream { _permit: permit, shared: self.shared.clone() };
                self.shared.router.route(request).await.map(|body| hold_until_sent(body, stream))
            }
            Err(refusal) => refusal.into_http(),
        })
    }

    /// Gives the call's place among the streams, unless it is a control call.
    fn admit(&self, request: &Request) -> Result<Option<OwnedSemaphorePermit>, Status> {
        if self.needs_token && !self.has_token(request) {
            return Err(Status::unauthenticated(
                "the access token is missing or wrong; send `authorization: Bearer TOKEN` (guestctl: --access-token)",
            ));
        }
        let has_place = self.seek_place();
        let path = request.uri().path();
        // grpcurl needs reflection for even a control call.
        if CONTROL_CALLS.contains(&path) || path.starts_with("/grpc.reflection.") {
            return Ok(None);
        }
        let limits = &self.shared.agent.config.limits;
        if !has_place {
            return Err(Error::AtLimit { what: "connections", limit: limits.connections }.into());
        }
        let permit = self.shared.streams.clone().try_acquire_owned();
        permit
            .map(Some)
            .map_err(|_| Error::AtLimit { what: "streams", limit: limits.streams }.into())
    }

    fn has_token(&self, request: &Request) -> bool {
        let (token, offered) = (self.shared.agent.token.as_ref(), offered_token(request.headers()));
        token.zip(offered).is_some_and(|(token, offered)| token.accepts(offered.as_bytes()))
    }

    fn seek_place(&self) -> bool {
        let mut place = self.place.lock();
        if place.is_none() {
            *place = self.shared.connections.clone().try_acquire_owned().ok();
        }
        place.is_some()
    }
}

struct OpenStream {
    _permit: OwnedSemaphorePermit,
    shared: Arc<Shared>,
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.shared.agent.rest.disturb();
    }
}

fn hold_until_sent(body: Body, stream: OpenStream) -> Body {
    Body::new(body.map_frame(move |frame| {
        let _held = &stream;
        frame
    }))
}
