//! At a limit the agent refuses quickly, and can still be asked and told to kill.

use futures_util::future::join_all;
use guestd_client::{Attach, Client, Command, Error, Filter, Outcome};
use guestd_tests::{Agent, eventually, shell};

fn sleeper() -> Command {
    Command::argv(["sleep", "600"])
}

async fn assert_full_but_in_control(client: &Client, limit: &str, running: &str) {
    let refusal = client.run(sleeper()).await.err().unwrap();
    assert!(matches!(&refusal, Error::Exhausted(why) if why.contains(limit)), "{refusal:?}");
    assert!(client.info().await.unwrap().running_commands > 0);
    assert!(!client.list(Filter::default()).await.unwrap().is_empty());
    assert_eq!(
        client.kill(running, None).await.unwrap().record.unwrap().outcome(),
        Outcome::Killed
    );
}

async fn assert_recovers(client: &Client) {
    eventually("there is room", async || client.output(Command::argv(["true"])).await.is_ok())
        .await;
}

#[tokio::test]
async fn commands_are_limited() {
    let agent = Agent::with_config("[limits]\ncommands = 3");
    let client = agent.client().await;
    let started = join_all((0..10).map(|_| client.start(sleeper()))).await;
    let started: Vec<_> = started.into_iter().flatten().collect();
    assert_eq!(started.len(), 3);
    assert_full_but_in_control(&client, "limits.commands", &started[0].id).await;
    assert_recovers(&client).await;
}

#[tokio::test]
async fn streams_are_limited() {
    let agent = Agent::with_config("[limits]\nstreams = 2");
    let client = agent.client().await;
    let running = client.run(sleeper()).await.unwrap();
    let _reader =
        client.attach(running.id(), Attach { follow: true, ..Attach::default() }).await.unwrap();
    assert_full_but_in_control(&client, "limits.streams", running.id()).await;
    assert_recovers(&client).await;
}

#[tokio::test]
async fn connections_are_limited() {
    let agent = Agent::with_config("[limits]\nconnections = 1");
    let first = agent.client().await;
    let id = first.start(sleeper()).await.unwrap().id;
    let second = agent.client().await;
    assert_full_but_in_control(&second, "limits.connections", &id).await;
    drop(first);
    assert_recovers(&second).await;
}

#[tokio::test]
async fn by_default_over_a_thousand_commands_run_each_with_its_own_connection() {
    let (_, most) =
        nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE).unwrap();
    nix::sys::resource::setrlimit(
        nix::sys::resource::Resource::RLIMIT_NOFILE,
        most.min(16_384),
        most,
    )
    .unwrap();
    let agent = Agent::start();
    let mut running = Vec::new();
    for _ in 0..1100 {
        running.push(agent.client().await.run(sleeper()).await.unwrap());
    }
    let client = agent.client().await;
    assert_eq!(client.info().await.unwrap().running_commands, 1100);
    assert_eq!(shell(&client, "echo more").await, "more\n");
    // With this many descriptors open, a child gets its own by another way.
    let script = "cat; echo $0 >&2; ls /proc/$$/fd; :";
    let look = |name: u8| {
        client.output(Command::argv(["sh", "-c", script, &name.to_string()]).stdin(vec![name]))
    };
    for (name, output) in (0..).zip(join_all((0..50).map(look)).await) {
        let output = output.unwrap();
        assert_eq!(output.stdout, [&[name][..], b"0\n1\n2\n"].concat());
        assert_eq!(output.stderr, format!("{name}\n").as_bytes());
    }
    let killed = join_all(running.iter().map(|execution| client.kill(execution.id(), None))).await;
    assert!(killed.into_iter().all(|reply| reply.unwrap().survivors.is_empty()));
}
