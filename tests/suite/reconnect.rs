//! Output resumes across broken connections, for as long as the caller's lease.

use std::time::Duration;

use guestd_client::{Client, Command, Error, Event, Outcome, Status};
use guestd_tests::{Agent, Faults, Relay, counted, read_until};
use tokio::time::sleep;

/// An agent whose logs are too small to resume from, and a client behind a relay.
async fn relayed() -> (Agent, Relay, Client) {
    let agent = Agent::with_config("[limits]\nlog_bytes_per_command = '64KiB'");
    let relay = Relay::start(agent.socket(), Faults::default());
    let builder = Client::builder(relay.address().parse().unwrap());
    let client = builder.keepalive(Duration::from_secs(1)).connect().await.unwrap();
    (agent, relay, client)
}

#[tokio::test]
async fn cuts_lose_and_repeat_no_byte_even_past_the_logs_budget() {
    let (_agent, relay, client) = relayed().await;
    let mut execution = client.run(Command::source("seq 4000000")).await.unwrap();
    let (mut read, mut next_cut) = (Vec::new(), 0);
    while let Some(event) = execution.next().await.unwrap() {
        match event {
            Event::Output { data, .. } => read.extend_from_slice(&data),
            other => assert!(matches!(other, Event::Finished(_)), "{other:?}"),
        }
        if read.len() > next_cut {
            next_cut += 3 << 20;
            relay.cut();
        }
    }
    assert!(read == counted(4_000_000) && relay.connections() > 3);
}

#[tokio::test]
async fn keepalive_notices_a_connection_that_went_silent() {
    let (_agent, relay, client) = relayed().await;
    let mut execution = client.run(Command::source("echo one; sleep .3; echo two")).await.unwrap();
    read_until(&mut execution, "one\n").await;
    relay.freeze();
    let thaw = async {
        guestd_tests::eventually("the client redials", async || relay.connections() > 1).await;
        relay.cut();
    };
    assert_eq!(tokio::join!(execution.collect(), thaw).0.unwrap().stdout, b"two\n");
}

#[tokio::test]
async fn a_lease_holds_the_command_until_its_caller_is_back() {
    let (agent, relay, client) = relayed().await;
    let command =
        Command::source("seq 4000000").lease(Duration::from_secs(120)).kill_on_lease_expiry();
    let execution = client.run(command).await.unwrap();
    relay.go_down();
    sleep(Duration::from_millis(800)).await;
    assert_eq!(
        agent.client().await.get(execution.id()).await.unwrap().status(),
        Status::Inprogress
    );
    relay.cut();
    assert!(execution.collect().await.unwrap().stdout == counted(4_000_000));
}

#[tokio::test]
async fn past_the_lease_the_command_runs_on_and_the_caller_hears_what_is_gone() {
    let (agent, relay, client) = relayed().await;
    let command = Command::source("seq 4000000").lease(Duration::from_millis(100));
    let execution = client.run(command).await.unwrap();
    relay.go_down();
    assert_eq!(agent.client().await.wait(execution.id()).await.unwrap().exit_code, Some(0));
    relay.cut();
    assert!(matches!(execution.collect().await, Err(Error::OutputLost(_))));
}

#[tokio::test]
async fn a_command_can_ask_to_die_with_its_lease() {
    let (agent, relay, client) = relayed().await;
    let command = Command::argv(["sleep", "600"]).lease(Duration::from_millis(100));
    let execution = client.run(command.kill_on_lease_expiry()).await.unwrap();
    relay.go_down();
    let record = agent.client().await.wait(execution.id()).await.unwrap();
    assert!(record.outcome() == Outcome::Killed && record.error.contains("lease"), "{record:?}");
}

#[tokio::test]
async fn a_caller_learns_that_its_command_was_lost_with_the_agent() {
    let mut agent = Agent::start();
    let client = agent.client().await;
    let mut execution = client.run(Command::source("echo up; sleep 600")).await.unwrap();
    read_until(&mut execution, "up\n").await;
    agent.crash();
    agent.restart();
    assert_eq!(execution.collect().await.unwrap().record.outcome(), Outcome::Lost);
}
