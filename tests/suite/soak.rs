//! Mixed commands leave nothing behind. CI runs a short soak; `scripts/test soak` the long one.

use std::{fs, path::Path, time::Duration};

use futures_util::{StreamExt, stream};
use guestd_client::{Client, Command, Outcome};
use guestd_tests::{Agent, Seeded, eventually, processes};

/// What must not grow.
#[derive(Debug)]
struct Holdings {
    descriptors: usize,
    children: usize,
    cgroups: usize,
    memory_bytes: u64,
}

impl Holdings {
    fn of(agent: &Agent) -> Self {
        let directories = |path: &Path| {
            fs::read_dir(path).unwrap().flatten().filter(|it| it.path().is_dir()).count()
        };
        Self {
            descriptors: processes::descriptors(agent.pid()),
            children: processes::children(agent.pid()).len(),
            cgroups: agent.cgroup().map_or(0, |path| directories(&path)),
            memory_bytes: processes::memory_bytes(agent.pid(), "RssAnon"),
        }
    }
}

async fn one(agent: &Agent, client: &Client, n: u64) {
    let sleeper = Command::source("setsid sleep 600 & wait");
    let run = async |command| client.output(command).await.unwrap().record;
    let (record, expected) = match Seeded::new(n).below(20) {
        0 => (run(Command::argv(["not-installed"])).await, Outcome::StartFailed),
        1 => (run(sleeper.timeout(Duration::from_millis(5))).await, Outcome::TimedOut),
        2 => {
            let id = client.start(sleeper).await.unwrap().id;
            client.kill(&id, Some(Duration::from_millis(50))).await.unwrap();
            (client.wait(&id).await.unwrap(), Outcome::Killed)
        }
        3 => {
            let command =
                Command::argv(["yes"]).lease(Duration::from_millis(1)).max_output(1 << 16);
            let id = agent
                .client()
                .await
                .run(command.kill_on_lease_expiry())
                .await
                .unwrap()
                .id()
                .to_owned();
            (client.wait(&id).await.unwrap(), Outcome::Killed)
        }
        4 => (run(Command::source("kill -ABRT $$")).await, Outcome::Signaled),
        5 => (run(Command::argv(["tty"]).terminal(24, 80)).await, Outcome::Exited),
        6 => (run(Command::argv(["cat"]).stdin(vec![b'x'; 100_000])).await, Outcome::Exited),
        7 => return assert!(client.output(Command::argv(["true"]).cwd("/none")).await.is_err()),
        8..12 => (run(Command::source("echo out; echo err >&2; false")).await, Outcome::Exited),
        _ => (run(Command::argv(["echo", "out"])).await, Outcome::Exited),
    };
    assert_eq!(record.outcome(), expected, "{n}: {record:?}");
}

/// Longer than the agent takes to give free memory back.
const REST: Duration = Duration::from_secs(12);

/// Runs `commands` in two halves, the first of which fills the ring, and gives what the agent
/// holds a `pause` after each.
async fn soak(commands: u64, records: u64, pause: Duration) -> [Holdings; 2] {
    let config = format!("[limits]\nrecords = {records}\n[defaults]\nkill_grace = '100ms'");
    let agent = Agent::with_config(&config);
    let client = agent.client().await;
    let at_start = Holdings::of(&agent);
    let mut after = Vec::new();
    for half in [0..commands / 2, commands / 2..commands] {
        stream::iter(half).for_each_concurrent(8, |n| one(&agent, &client, n)).await;
        let is_tidy = async || {
            let now = Holdings::of(&agent);
            // The journal is open, and a few cgroups and pipes are made ahead of need.
            now.children == 0 && now.descriptors <= at_start.descriptors + 32 && now.cgroups <= 16
        };
        eventually("the agent has tidied up", is_tidy).await;
        tokio::time::sleep(pause).await;
        after.push(Holdings::of(&agent));
    }
    println!("{after:?}");
    after.try_into().unwrap()
}

#[tokio::test]
async fn a_short_soak_leaves_the_agent_as_it_was() {
    let [first, second] = soak(1500, 300, Duration::ZERO).await;
    assert!(second.memory_bytes < first.memory_bytes + (3 << 20));
}

#[tokio::test]
#[ignore = "takes minutes; run `scripts/test soak`"]
async fn a_hundred_thousand_commands_leave_the_agent_as_it_was() {
    let [first, second] = soak(100_000, 10_000, REST).await;
    assert!(second.memory_bytes < first.memory_bytes + (1 << 20));
    assert!(second.cgroups <= 1);
}
