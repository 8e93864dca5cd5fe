//! A web page, served from the host, that shows an agent's commands and their output.

mod api;
mod page;

use std::{
    convert::Infallible,
    fs, io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::unistd::geteuid;
use tokio::{net::TcpListener, sync::Semaphore, time::sleep};

use crate::Client;

const MOST_CONNECTIONS: usize = 256;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// On every response. Even if hostile text became markup, it could run nothing and reach no one.
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
         img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

/// The page's server. It listens on loopback, and answers only those who know its URL.
pub struct Ui {
    listener: TcpListener,
    site: Arc<Site>,
}

struct Site {
    client: Client,
    title: String,
    address: SocketAddr,
    token: String,
}

impl Ui {
    /// Listens on `port`, or on any free one if that is 0. The page shows `title`. Give `client` a
    /// short reconnect timeout: the page says when the agent is away, and asks again by itself.
    pub async fn bind(client: Client, title: &str, port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let token = [(); 2].map(|()| format!("{:016x}", guestd_proto::random_u64())).concat();
        let site = Site { client, title: title.into(), address: listener.local_addr()?, token };
        Ok(Self { listener, site: Arc::new(site) })
    }

    /// The page's address, which holds its token.
    pub fn url(&self) -> String {
        format!("http://{}/{}/", self.site.address, self.site.token)
    }

    /// Serves until dropped.
    pub async fn serve(self) {
        let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((socket, peer)) = self.listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            if is_another_users(peer, self.site.address) {
                continue;
            }
            let _ = socket.set_nodelay(true);
            let site = self.site.clone();
            let service = service_fn(move |request| site.clone().answer(request));
            tokio::spawn(async move {
                let mut http = http1::Builder::new();
                let _ = http
                    .timer(TokioTimer::new())
                    .serve_connection(TokioIo::new(socket), service)
                    .await;
                drop(place);
            });
        }
    }
}

impl Site {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Reply, Infallible> {
        let mut reply = match self.admit(&request) {
            Err(why) => whole(StatusCode::FORBIDDEN, "text/plain", why),
            Ok(path) => match path.strip_prefix("api/") {
                Some(call) => {
                    self.call(request.method(), call, request.uri().query().unwrap_or_default())
                        .await
                }
                None => page::file(path),
            },
        };
        for (name, value) in HEADERS {
            reply.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        Ok(reply)
    }

    /// Gives the path after the token.
    fn admit<'r>(&self, request: &'r Request<Incoming>) -> Result<&'r str, &'static str> {
        let text = |name| request.headers().get(name).map(|it| it.to_str().unwrap_or_default());
        let host = text(header::HOST).unwrap_or_default();
        // Any port, for a page that is reached through `ssh -L`.
        let name = host.rsplit_once(':').map_or(host, |(name, _)| name);
        if !["127.0.0.1", "localhost"].contains(&name) {
            return Err("this page is served only as 127.0.0.1 or localhost\n");
        }
        if text(header::ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
            return Err("this page takes no requests from other sites\n");
        }
        let path = request.uri().path().trim_start_matches('/');
        // Hashes compare in constant time.
        let is_token =
            |text: &str| blake3::hash(text.as_bytes()) == blake3::hash(self.token.as_bytes());
        let rest = path.split_once('/').filter(|(token, _)| is_token(token));
        rest.map(|(_, rest)| rest).ok_or("open the whole URL that `guestctl ui` printed\n")
    }
}

/// Other users can read the token off the command line of a browser that `--open` has started.
fn is_another_users(peer: SocketAddr, ours: SocketAddr) -> bool {
    let spelled = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => format!("{:08X}:{:04X}", u32::from_ne_bytes(ip.octets()), address.port()),
        IpAddr::V6(_) => String::new(),
    };
    let (peer, ours, user) = (spelled(peer), spelled(ours), geteuid().to_string());
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|it| fs::read_to_string(it).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).any(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        matches!(fields[..], [_, from, to, _, _, _, _, owner, ..]
            if from.ends_with(&peer) && to.ends_with(&ours) && owner != user && owner != "0")
    })
}

fn whole(status: StatusCode, media_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply =
        Response::new(Full::new(body.into()).map_err(|never| match never {}).boxed_unsync());
    *reply.status_mut() = status;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    reply
}
