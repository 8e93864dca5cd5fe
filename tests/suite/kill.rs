//! Kills and timeouts end the whole tree, with a cgroup and without one.

use std::time::Duration;

use guestd_client::{Client, Command, Execution, Outcome, Status};
use guestd_tests::{Agent, ending, processes::is_alive, ran, read_until};

/// A plain child, one in a session of its own, and an orphan in another. Each prints its pid.
const FAMILY: &str = r#"sleeper='echo $$; exec sleep 600'
sh -c "$sleeper" & setsid sh -c "$sleeper" & (setsid sh -c "$sleeper" &)"#;

fn agents() -> [Agent; 2] {
    [Agent::start(), Agent::with_config("cgroups = false")]
}

async fn family(client: &Client, command: Command) -> (Execution, Vec<u32>) {
    let (mut execution, mut pids) = (client.run(command).await.unwrap(), Vec::new());
    while pids.len() < 3 {
        let lines = read_until(&mut execution, "\n").await;
        pids.extend(lines.lines().map(|pid| pid.parse::<u32>().unwrap()));
    }
    (execution, pids)
}

#[tokio::test]
async fn kill_returns_once_the_whole_tree_is_gone() {
    for agent in agents() {
        let client = agent.client().await;
        let (execution, pids) = family(&client, Command::source(format!("{FAMILY}; wait"))).await;
        let reply = client.kill(execution.id(), None).await.unwrap();
        assert!(reply.survivors.is_empty() && !pids.into_iter().any(is_alive));
        let record = reply.record.unwrap();
        assert_eq!(ending(&record), (Status::Failed, Outcome::Killed, None, Some(15)));
        assert_eq!(execution.collect().await.unwrap().record, record);
    }
}

#[tokio::test]
async fn killing_a_finished_command_ends_its_survivors_and_keeps_its_result() {
    for agent in agents() {
        let client = agent.client().await;
        let command = Command::source(format!("{FAMILY}; read -r _; true")).open_stdin();
        let (execution, pids) = family(&client, command).await;
        client.write_stdin(execution.id(), futures_util::stream::empty()).await.unwrap();
        let record = execution.collect().await.unwrap().record;
        assert!(record.status() == Status::Successful && pids.iter().copied().all(is_alive));
        for _ in 0..2 {
            assert_eq!(client.kill(&record.id, None).await.unwrap().record.unwrap(), record);
            assert!(!pids.iter().copied().any(is_alive));
        }
    }
}

#[tokio::test]
async fn term_comes_first_and_kill_after_the_grace() {
    for agent in agents() {
        let client = agent.client().await;
        let source = "trap 'echo term' TERM; echo ready; while :; do sleep 600 & wait; done";
        let mut stubborn = client.run(Command::source(source)).await.unwrap();
        read_until(&mut stubborn, "ready\n").await;
        client.kill(stubborn.id(), Some(Duration::from_secs(1))).await.unwrap();
        let output = stubborn.collect().await.unwrap();
        assert_eq!((&output.stdout[..], output.record.signal), (&b"term\n"[..], Some(9)));

        let source = "trap 'exit 0' TERM; echo ready; kill -STOP $$; sleep 600 & wait";
        let mut polite = client.run(Command::source(source)).await.unwrap();
        read_until(&mut polite, "ready\n").await;
        let record = client.kill(polite.id(), None).await.unwrap().record.unwrap();
        assert_eq!((record.status(), record.outcome()), (Status::Failed, Outcome::Killed));
    }
}

#[tokio::test]
async fn a_timeout_ends_the_tree() {
    for agent in agents() {
        let client = agent.client().await;
        let command = Command::source(format!("{FAMILY}; wait")).timeout(Duration::from_secs(2));
        let (execution, pids) = family(&client, command).await;
        let record = execution.collect().await.unwrap().record;
        assert_eq!((record.status(), record.outcome()), (Status::Failed, Outcome::TimedOut));
        assert!(record.duration_ms >= Some(2000) && !pids.into_iter().any(is_alive));
    }
}

#[tokio::test]
async fn any_signal_can_be_sent_and_reaches_only_that_command() {
    let agent = Agent::start();
    let client = agent.client().await;
    let bystander = client.start(Command::argv(["sleep", "600"])).await.unwrap().id;
    let source = "import signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, range(1, 31))\nprint(0)\n\
                  while True: print(int(signal.sigwait(range(1, 31))))";
    let mut listener = client.run(Command::source(source).runtime("python")).await.unwrap();
    read_until(&mut listener, "0\n").await;
    for (signal, number) in [("usr1", "10\n"), ("SIGHUP", "1\n"), ("2", "2\n"), ("TERM", "15\n")] {
        client.signal(listener.id(), signal).await.unwrap();
        assert_eq!(read_until(&mut listener, "\n").await, number);
    }
    client.signal(listener.id(), "40").await.unwrap();
    let record = listener.collect().await.unwrap().record;
    assert_eq!(ending(&record), (Status::Failed, Outcome::Signaled, None, Some(40)));
    assert_eq!(client.get(&bystander).await.unwrap().status(), Status::Inprogress);
    client.kill(&bystander, None).await.unwrap();
}

#[tokio::test]
async fn info_says_when_there_are_no_cgroups() {
    let agent = Agent::with_config("cgroups = false");
    let client = agent.client().await;
    let info = client.info().await.unwrap();
    assert!(
        !info.features.contains(&"cgroup".into()) && info.warnings[0].contains("process group")
    );
    assert_eq!(ran(&client, Command::argv(["true"])).await.status, 0);
}
