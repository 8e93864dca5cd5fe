//! Logs stay within their budgets on disk and in memory.

use std::{fs, time::Duration};

use guestd_client::{Command, proto::AttachRequest};
use guestd_tests::{Agent, Transcript, counted, eventually, processes::memory_bytes};
use tokio::time::sleep;

const MIB: u64 = 1 << 20;

async fn stored_log(agent: &Agent, source: &str) -> Transcript {
    let client = agent.client().await;
    let id = client.start(Command::source(source)).await.unwrap().id;
    client.wait(&id).await.unwrap();
    Transcript::of(agent.exec().await.attach(AttachRequest { id, ..Default::default() }).await)
        .await
}

fn log_bytes(agent: &Agent) -> u64 {
    let files = fs::read_dir(agent.path("state/logs")).unwrap();
    files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum()
}

#[tokio::test]
async fn past_its_budget_a_log_keeps_its_beginning_its_last_mib_and_stderr() {
    let agent = Agent::start();
    let log = stored_log(&agent, "seq 10000000; seq 100000 >&2").await;
    let all = counted(10_000_000);
    let [gap] = log.gaps[..] else { panic!("{:?}", log.gaps) };
    let (head, tail) = (&all[..gap.offset as usize], &all[(gap.offset + gap.length) as usize..]);
    assert!(log.stdout == [head, tail].concat() && log.stderr == counted(100_000));
    assert!(gap.offset > 60 * MIB && tail.len() as u64 == MIB, "{gap:?}");
    assert!(log_bytes(&agent) <= 64 * MIB);
}

#[tokio::test]
async fn the_oldest_logs_make_way_within_the_total() {
    let agent = Agent::with_config("[limits]\nlog_bytes_total = '8MiB'");
    let first = stored_log(&agent, "seq 300000").await;
    for _ in 0..8 {
        assert_eq!(stored_log(&agent, "seq 300000").await.gaps, []);
    }
    eventually("old logs are deleted", async || log_bytes(&agent) <= 8 * MIB).await;
    let request = AttachRequest { id: first.started.id, ..Default::default() };
    let gone = Transcript::of(agent.exec().await.attach(request).await).await;
    assert_eq!((gone.stdout.len(), gone.gaps[0].length), (0, first.stdout.len() as u64));
    assert_eq!(gone.result, first.result);
}

#[tokio::test]
async fn logs_leave_most_of_a_small_disk_free() {
    let agent =
        Agent::builder().mounts("mkdir state; mount -t tmpfs -o size=16m none state").start();
    for _ in 0..4 {
        stored_log(&agent, "seq 3000000").await;
    }
    let client = agent.client().await;
    let used = guestd_tests::shell(&client, "df --output=used -k ../state | tail -1").await;
    assert!(used.trim().parse::<u64>().unwrap() <= 8 << 10, "{used} KiB");
}

#[tokio::test]
async fn a_flood_costs_little_memory_whether_its_reader_has_stopped_or_there_is_none() {
    let agent = Agent::start();
    let client = agent.client().await;
    let at_rest = memory_bytes(agent.pid(), "RssAnon");
    let _stopped = client.run(Command::argv(["yes"])).await.unwrap();
    let unread = client.start(Command::argv(["yes"])).await.unwrap().id;
    let has_flooded = async || client.get(&unread).await.unwrap().stdout_bytes > 200 * MIB;
    eventually("the log's budget is long spent", has_flooded).await;
    sleep(Duration::from_millis(300)).await;
    let grown = memory_bytes(agent.pid(), "RssAnon") - at_rest;
    // The code of a debug build is most of the rest.
    assert!(grown < 12 * MIB && memory_bytes(agent.pid(), "VmHWM") < 32 * MIB, "{grown}");
}
