//! Many commands through a relay that cuts, stalls and delays at random.

use std::{collections::BTreeSet, fs, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use guestd_client::{Client, Command};
use guestd_tests::{Agent, Faults, Relay, Seeded};

const COMMANDS: u64 = 1000;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_of_a_thousand_commands_runs_once_with_the_right_bytes() {
    let agent = Agent::start();
    let relay = Relay::start(agent.socket(), Faults { cut: 40, stall: 700, delay: 25 });
    let connect = || {
        let builder = Client::builder(relay.address().parse().unwrap());
        let builder = builder.keepalive(Duration::from_millis(500));
        builder.reconnect_timeout(guestd_tests::PATIENCE).connect_lazily().unwrap()
    };
    let clients = [(); 8].map(|()| connect());
    let one = async |n: u64| {
        let (client, mut random) = (&clients[n as usize % clients.len()], Seeded::new(n));
        let most = if n.is_multiple_of(50) { 2 << 20 } else { 20 << 10 };
        let size = random.below(most) as usize;
        let input = Bytes::from(random.bytes(size));
        let source = format!("echo {n} >>runs; cat; echo {n} >&2; exit {}", n % 5);
        let execution = client.run(Command::source(source).open_stdin()).await.unwrap();
        let id = execution.id().to_owned();
        let write = client.write_stdin(&id, stream::iter([Ok(input.clone())]));
        let (written, output) = tokio::join!(write, execution.collect());
        let output = written.and(output).unwrap();
        assert_eq!(blake3::hash(&output.stdout), blake3::hash(&input), "{n}");
        assert_eq!(output.stderr, format!("{n}\n").as_bytes());
        assert_eq!(output.record.exit_code, Some(n as i32 % 5));
    };
    stream::iter(0..COMMANDS).for_each_concurrent(24, one).await;

    let runs = fs::read_to_string(agent.workdir().join("runs")).unwrap();
    let distinct: BTreeSet<_> = runs.lines().collect();
    assert_eq!([runs.lines().count(), distinct.len()], [COMMANDS as usize; 2]);
    assert!(relay.connections() > 50, "only {} connections", relay.connections());
}
