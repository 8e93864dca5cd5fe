//! A stream that nobody reads harms neither its connection nor other calls.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
    stream,
};
use guestd_client::{
    Command, Outcome,
    proto::{KillRequest, RunRequest, StdinChunk, exec_client::ExecClient},
};
use guestd_tests::{Agent, Transcript, eventually, shell};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tonic::{body::Body, codegen::Service};

/// Writes single bytes, with pauses so that each travels alone.
const CHATTER: &str =
    "import os, time\nfor _ in range(20000): os.write(1, b'.'); time.sleep(0.00002)";

/// hyper's client with its default settings, which are tonic's. It never redials.
#[derive(Clone)]
struct Stock(http2::SendRequest<Body>);

impl Stock {
    async fn connect(agent: &Agent, window: Option<u32>) -> ExecClient<Self> {
        let socket = tokio::net::UnixStream::connect(agent.socket()).await.unwrap();
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .initial_connection_window_size(window)
            .initial_stream_window_size(window.map(|bytes| bytes / 2));
        let (sender, connection) = builder.handshake(TokioIo::new(socket)).await.unwrap();
        tokio::spawn(connection);
        ExecClient::with_origin(Self(sender), "http://localhost".parse().unwrap())
    }
}

impl Service<http::Request<Body>> for Stock {
    type Response = http::Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        self.0.send_request(request).boxed()
    }
}

#[tokio::test]
async fn a_chatty_command_into_a_paused_reader_breaks_no_connection() {
    let agent = Agent::start();
    let client = agent.client().await;
    let chatter = |id: &str| Command::source(CHATTER).runtime("python").id(id).request().clone();
    let calls = [
        ("ours", agent.exec().await.run(chatter("ours")).await),
        ("stock", Stock::connect(&agent, None).await.run(chatter("stock")).await),
        ("small", Stock::connect(&agent, Some(65_535)).await.run(chatter("small")).await),
    ];
    for (id, call) in calls {
        client.wait(id).await.unwrap();
        assert_eq!(Transcript::of(call).await.stdout.len(), 20_000, "{id}");
    }
}

#[tokio::test]
async fn stalled_streams_delay_no_other_call_on_their_connection() {
    let agent = Agent::start();
    let client = agent.client().await;
    let floods = join_all((0..8).map(|_| client.run(Command::argv(["yes"]).open_stdin()))).await;
    let floods: Vec<_> = floods.into_iter().map(Result::unwrap).collect();
    let endless = || stream::repeat_with(|| Ok(vec![0; 1 << 16].into()));
    let writers = join_all(floods.iter().map(|flood| client.write_stdin(flood.id(), endless())));
    let others = async {
        for flood in &floods {
            let window = u64::from(guestd_proto::STREAM_WINDOW_BYTES);
            let is_full = async || client.get(flood.id()).await.unwrap().stdout_bytes > window;
            eventually("its window is full", is_full).await;
        }
        assert_eq!(shell(&client, "echo through").await, "through\n");
        for flood in &floods {
            let record = client.kill(flood.id(), None).await.unwrap().record.unwrap();
            assert_eq!(record.outcome(), Outcome::Killed);
        }
    };
    assert!(tokio::join!(writers, others).0.iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_stock_clients_keystrokes_to_a_command_that_does_not_read_break_nothing() {
    let agent = Agent::start();
    let mut stock = Stock::connect(&agent, None).await;
    let request =
        RunRequest { command: "sleep 600".into(), open_stdin: true, ..Default::default() };
    let id = stock.start(request).await.unwrap().into_inner().id;
    let filler = StdinChunk { id: id.clone(), data: vec![0; 1 << 20].into(), ..Default::default() };
    let keys = futures_util::StreamExt::then(stream::iter(0..8000), async |_| {
        tokio::task::yield_now().await;
        StdinChunk { data: "k".into(), ..Default::default() }
    });
    let _acks = stock
        .write_stdin(futures_util::StreamExt::chain(stream::iter([filler]), keys))
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let killed = stock.kill(KillRequest { id, ..Default::default() }).await.unwrap();
    assert_eq!(killed.into_inner().record.unwrap().outcome(), Outcome::Killed);
}
