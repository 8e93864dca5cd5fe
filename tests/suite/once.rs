//! A command runs at most once, and a caller who cannot know is told so.

use std::{fs, time::Duration};

use futures_util::future::join_all;
use guestd_client::{
    Client, Command, Error, Filter,
    proto::{Checkpoint, ResumeRequest, RetryGuard, RunRequest, guest_client::GuestClient},
};
use guestd_proto::Reason;
use guestd_tests::{Agent, Faults, Relay, Transcript, eventually, ran, shell};
use tonic::Code;

fn counting(id: &str) -> Command {
    Command::source("echo >>runs; echo done").id(id)
}

fn runs(agent: &Agent) -> usize {
    fs::read(agent.workdir().join("runs")).unwrap_or_default().len()
}

async fn checkpoint(agent: &Agent) -> Checkpoint {
    agent.client().await.info().await.unwrap().checkpoint.unwrap()
}

/// Whether the agent took a repeat of `id`. If not, it must have said that it cannot tell.
async fn takes_repeat(agent: &Agent, id: &str, then: &Checkpoint, elapsed: Duration) -> bool {
    let retry =
        Some(RetryGuard { checkpoint: Some(then.clone()), elapsed: elapsed.try_into().ok() });
    match agent.exec().await.run(RunRequest { retry, ..counting(id).request().clone() }).await {
        Err(status) => {
            assert!(
                status.code() == Code::FailedPrecondition && Reason::UnknownOutcome.marks(&status)
            );
            false
        }
        call => Transcript::of(call).await.stdout == b"done\n",
    }
}

#[tokio::test]
async fn repeats_join_the_first_start_and_another_request_is_refused() {
    let mut agent = Agent::start();
    let client = agent.client().await;
    let at_once = join_all((0..20).map(|_| ran(&client, counting("job")))).await;
    assert!(at_once.into_iter().all(|ran| ran.ok() == "done\n"));
    agent.crash();
    agent.restart();
    assert_eq!(ran(&client, counting("job")).await.ok(), "done\n");
    for other in [counting("job").env("A", "1"), Command::source("echo >>runs").id("job")] {
        assert!(matches!(client.start(other).await, Err(Error::AlreadyExists(_))));
    }
    assert_eq!(runs(&agent), 1);
}

#[tokio::test]
async fn a_command_outlives_its_call_its_deadline_and_its_connection() {
    let agent = Agent::start();
    let command = Command::source("until [ -e go ]; do sleep .02; done; echo late").id("job");
    let mut request = tonic::Request::new(command.request().clone());
    request.set_timeout(Duration::from_millis(1));
    drop(agent.exec().await.run(request).await);
    let client = agent.client().await;
    shell(&client, "sleep .1; touch go").await;
    assert_eq!(client.wait("job").await.unwrap().exit_code, Some(0));
}

#[tokio::test]
async fn the_guard_lets_a_repeat_start_only_when_nothing_casts_doubt() {
    let mut agent = Agent::with_config("[limits]\nrecords = 2");
    let then = checkpoint(&agent).await;
    assert!(takes_repeat(&agent, "never-arrived", &then, Duration::ZERO).await);
    assert!(takes_repeat(&agent, "never-arrived", &then, Duration::ZERO).await);
    assert_eq!(runs(&agent), 1);

    // A guest that was rolled back knows less, or has lived less, than its caller saw.
    let now = checkpoint(&agent).await;
    let ahead = Checkpoint { next_sequence: now.next_sequence + 1, ..now.clone() };
    assert!(!takes_repeat(&agent, "rolled-back", &ahead, Duration::ZERO).await);
    assert!(!takes_repeat(&agent, "rolled-back", &now, Duration::from_secs(3600)).await);

    for _ in 0..2 {
        shell(&agent.client().await, "true").await;
    }
    assert!(!takes_repeat(&agent, "never-arrived", &then, Duration::ZERO).await, "evicted");

    let then = checkpoint(&agent).await;
    GuestClient::new(agent.client().await.channel())
        .resume(ResumeRequest::default())
        .await
        .unwrap();
    assert!(!takes_repeat(&agent, "resumed", &then, Duration::ZERO).await);
    let then = checkpoint(&agent).await;
    agent.crash();
    agent.restart();
    assert!(!takes_repeat(&agent, "restarted", &then, Duration::ZERO).await);
    assert_eq!(runs(&agent), 1);
}

/// Starts a command whose reply is lost, and heals the connection after `meanwhile`.
async fn with_reply_lost(agent: &Agent, meanwhile: impl AsyncFnOnce()) -> Result<Vec<u8>, Error> {
    let relay = Relay::start(agent.socket(), Faults::default());
    let client = Client::connect(&relay.address()).await.unwrap();
    relay.drop_replies();
    let heal = async {
        let direct = agent.client().await;
        eventually("it has run", async || runs(agent) > 0).await;
        relay.go_down();
        direct.wait(&direct.list(Filter::default()).await.unwrap()[0].id).await.unwrap();
        meanwhile().await;
        relay.cut();
    };
    tokio::join!(client.output(counting("")), heal).0.map(|output| output.stdout)
}

#[tokio::test]
async fn the_library_finds_a_command_whose_reply_was_lost() {
    let agent = Agent::start();
    assert_eq!(with_reply_lost(&agent, async || {}).await.unwrap(), b"done\n");
    assert_eq!(runs(&agent), 1);
}

#[tokio::test]
async fn the_library_says_when_it_cannot_tell_and_does_not_run_it_again() {
    let agent = Agent::with_config("[limits]\nrecords = 1");
    let evict = async || drop(shell(&agent.client().await, "true").await);
    assert!(matches!(with_reply_lost(&agent, evict).await, Err(Error::UnknownOutcome(_))));
    assert_eq!(runs(&agent), 1);
}
