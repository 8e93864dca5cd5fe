//! Input: in the request, or streamed with back-pressure.

use std::{fs, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use guestd_client::{Client, Command, proto::StdinChunk};
use guestd_tests::{Agent, Faults, Relay, Seeded, ran};
use tonic::Code;

#[tokio::test]
async fn a_small_input_rides_in_the_request() {
    let agent = Agent::start();
    let client = agent.client().await;
    let input = Seeded::new(1).bytes(1 << 20);
    assert!(
        client.output(Command::argv(["cat"]).stdin(input.clone())).await.unwrap().stdout == input
    );
    assert_eq!(ran(&client, Command::argv(["true"]).stdin(input)).await.status, 0);
}

#[test]
fn guestctl_streams_both_ways_at_once() {
    let agent = Agent::start();
    let input = Seeded::new(2).bytes(40 << 20);
    fs::write(agent.path("input"), &input).unwrap();
    let run = |argv: &[&str]| {
        let mut guestctl = agent.guestctl_command(&["run", "TARGET", "-i", "--"]);
        guestctl.args(argv).stdin(fs::File::open(agent.path("input")).unwrap()).output().unwrap()
    };
    let echoed = run(&["cat"]);
    assert!(echoed.status.success() && echoed.stdout == input);
    let early = run(&["head", "-c", "5"]);
    assert!(early.status.success() && early.stdout == input[..5]);
}

#[tokio::test]
async fn a_command_that_does_not_read_holds_its_writer_back() {
    let agent = Agent::start();
    let client = agent.client().await;
    let id = client.start(Command::argv(["sleep", "600"]).open_stdin()).await.unwrap().id;
    let mut blocks = 0;
    let endless = stream::repeat_with(|| {
        blocks += 1;
        Ok(Bytes::from_static(&[0; 64 << 10]))
    });
    let kill = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        client.kill(&id, None).await.unwrap();
    };
    tokio::join!(client.write_stdin(&id, endless), kill).0.unwrap();
    assert!(blocks < 128, "{blocks}");
}

#[tokio::test]
async fn cuts_lose_and_repeat_no_byte_of_input() {
    let agent = Agent::start();
    let relay = Relay::start(agent.socket(), Faults { cut: 60, ..Faults::default() });
    let builder = Client::builder(relay.address().parse().unwrap());
    let client = builder.connect_lazily().unwrap();
    let input = Bytes::from(Seeded::new(3).bytes(16 << 20));
    let execution = client.run(Command::argv(["cat"]).open_stdin()).await.unwrap();
    let id = execution.id().to_owned();
    let write = client.write_stdin(&id, stream::iter([Ok(input.clone())]));
    let (written, output) = tokio::join!(write, execution.collect());
    assert!(written.is_ok() && output.unwrap().stdout == input && relay.connections() > 3);
}

#[tokio::test]
async fn offsets_make_resending_safe_and_only_eof_closes_stdin() {
    let agent = Agent::start();
    let (client, exec) = (agent.client().await, agent.exec().await);
    let execution = client.run(Command::argv(["cat"]).stdin("first ").open_stdin()).await.unwrap();
    let write = async |id: &str, offset, data: &'static str, eof| {
        let chunk = StdinChunk {
            id: id.into(),
            offset: Some(offset),
            data: data.into(),
            eof,
            ..Default::default()
        };
        let acks = exec.clone().write_stdin(stream::iter([chunk])).await?.into_inner();
        acks.map_ok(|ack| (ack.offset, ack.closed)).next().await.unwrap()
    };
    assert_eq!(write(execution.id(), 0, "abc", false).await.unwrap(), (3, false));
    assert_eq!(write(execution.id(), 9, "x", false).await.unwrap_err().code(), Code::OutOfRange);
    assert_eq!(write(execution.id(), 1, "bcde", true).await.unwrap(), (5, true));
    assert_eq!(execution.collect().await.unwrap().stdout, b"first abcde");

    let closed = client.start(Command::argv(["sleep", "600"])).await.unwrap().id;
    assert_eq!(write(&closed, 0, "x", false).await.unwrap_err().code(), Code::FailedPrecondition);
}
