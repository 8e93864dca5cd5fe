//! Records and logs outlive the agent, and commands outlive the disk.

use std::{fs, path::PathBuf, time::Duration};

use guestd_client::{Attach, Client, Command, Filter, Outcome, Status, proto::AttachRequest};
use guestd_tests::{
    Agent, Ran, Transcript, counted, ending, eventually, processes::is_alive, ran, read_until,
    repository, shell, tool,
};

async fn stdout_of(client: &Client, id: &str) -> Vec<u8> {
    client.attach(id, Attach::default()).await.unwrap().collect().await.unwrap().stdout
}

fn last_segment(agent: &Agent) -> PathBuf {
    fs::read_dir(agent.path("state/history"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .max()
        .unwrap()
}

#[tokio::test]
async fn after_a_crash_or_a_stop_all_is_back_and_what_was_cut_short_is_lost() {
    for config in ["", "cgroups = false"] {
        for end in [Agent::crash, |agent: &mut Agent| assert!(agent.stop().success())] {
            let mut agent = Agent::with_config(config);
            let client = agent.client().await;
            let source = format!("seq 100000; exit 3 #{}", "-".repeat(5000));
            ran(&client, Command::source(source).id("done")).await;
            let done = client.get("done").await.unwrap();
            let cut = Command::source("setsid sleep 600 & echo $!; wait").id("cut");
            let pid = read_until(&mut client.run(cut).await.unwrap(), "\n").await;

            end(&mut agent);
            agent.restart();
            assert_eq!(client.get("done").await.unwrap(), done);
            assert!(stdout_of(&client, "done").await == counted(100_000));
            let lost = client.get("cut").await.unwrap();
            assert_eq!(ending(&lost), (Status::Failed, Outcome::Lost, None, None));
            assert_eq!(stdout_of(&client, "cut").await, pid.as_bytes());
            eventually("its leftover is killed", async || !is_alive(pid.trim().parse().unwrap()))
                .await;
            let next = client.start(Command::argv(["true"])).await.unwrap();
            assert_eq!(next.sequence, lost.sequence + 1);
        }
    }
}

#[tokio::test]
async fn the_end_of_a_long_log_survives_a_crash() {
    let mut agent = Agent::with_config("[limits]\nlog_bytes_per_command = '64KiB'");
    let client = agent.client().await;
    let mut execution =
        client.run(Command::source("seq 100000; sleep 600").id("cut")).await.unwrap();
    read_until(&mut execution, "100000\n").await;
    let is_saved = |file: fs::DirEntry| {
        file.path().extension() == Some("end".as_ref())
            && fs::read(file.path()).is_ok_and(|bytes| bytes.ends_with(b"100000\n"))
    };
    let logs = agent.path("state/logs");
    eventually("the end is saved", async || fs::read_dir(&logs).unwrap().flatten().any(is_saved))
        .await;
    agent.crash();
    agent.restart();
    let request = AttachRequest { id: "cut".into(), ..Default::default() };
    let log = Transcript::of(agent.exec().await.attach(request).await).await;
    assert!(
        log.stdout.starts_with(b"1\n2\n")
            && log.stdout.ends_with(b"\n100000\n")
            && log.gaps.len() == 1
    );
}

#[tokio::test]
async fn a_server_that_a_finished_command_left_lives_on_and_can_still_be_killed() {
    let mut agent = Agent::start();
    let client = agent.client().await;
    let command = Command::source("setsid sleep 600 >/dev/null 2>&1 & echo $!").id("server");
    let pid = ran(&client, command).await.ok().trim().parse().unwrap();
    agent.stop();
    agent.restart();
    assert!(is_alive(pid));
    client.kill("server", Some(Duration::ZERO)).await.unwrap();
    assert!(!is_alive(pid));
}

#[tokio::test]
async fn a_torn_write_costs_that_write_only() {
    let mut agent = Agent::start();
    let client = agent.client().await;
    for id in ["whole", "torn"] {
        ran(&client, Command::source("echo out").id(id)).await.ok();
    }
    agent.crash();
    let segment = fs::File::options().write(true).open(last_segment(&agent)).unwrap();
    segment.set_len(segment.metadata().unwrap().len() - 7).unwrap();
    agent.restart();
    ran(&client, Command::source("true").id("later")).await.ok();
    agent.crash();
    agent.restart();
    let records = client.list(Filter::default()).await.unwrap();
    let outcomes: Vec<_> = records.iter().map(|record| (&*record.id, record.outcome())).collect();
    assert_eq!(
        outcomes,
        [("later", Outcome::Exited), ("torn", Outcome::Lost), ("whole", Outcome::Exited)]
    );
    assert_eq!(stdout_of(&client, "torn").await, b"out\n");
}

#[tokio::test]
async fn history_in_format_1_opens_whole() {
    let mut agent = Agent::builder().prepare();
    let mut copy = std::process::Command::new("cp");
    Ran::of(
        copy.arg("-r").arg(repository().join("tests/stored/history-1")).arg(agent.path("state")),
    )
    .ok();
    agent.restart();
    let client = agent.client().await;
    let records = client.list(Filter::default()).await.unwrap();
    let seen: Vec<_> = records.iter().map(|it| (&*it.id, it.outcome(), it.exit_code)).collect();
    assert_eq!(
        seen,
        [
            ("cut", Outcome::Lost, None),
            ("long", Outcome::Exited, Some(0)),
            ("both", Outcome::Exited, Some(3))
        ]
    );
    let both = client.attach("both", Attach::default()).await.unwrap().collect().await.unwrap();
    assert_eq!((&both.stdout[..], &both.stderr[..]), (&b"out\n"[..], &b"err\n"[..]));
    let long = client.attach("long", Attach::default()).await.unwrap().collect().await.unwrap();
    assert_eq!(long.stdout, [&counted(1000)[..30], b"\n999\n1000\n"].concat());
    assert_eq!(client.get("long").await.unwrap().command, format!("seq 1000 #{:0600}", 0));
    // A repeat of a request from before an upgrade is still the same request.
    let again = Command::source("echo out; echo err >&2; exit 3").id("both").label("job", "7");
    assert_eq!(client.start(again).await.unwrap(), both.record);
}

#[tokio::test]
async fn history_in_a_newer_format_is_refused_and_left_alone() {
    let mut agent = Agent::start();
    shell(&agent.client().await, "true").await;
    agent.stop();
    fs::write(last_segment(&agent), "guestd history 2\nnew").unwrap();
    let ran = Ran::of(&mut agent.command());
    assert!(ran.status == 1 && ran.stderr.contains("newer guestd"), "{ran:?}");
    assert_eq!(fs::read_to_string(last_segment(&agent)).unwrap(), "guestd history 2\nnew");
}

#[tokio::test]
async fn no_command_waits_for_the_disk_to_sync() {
    let strace = tool("strace");
    let trace = "trace=fsync,fdatasync,sync,syncfs,sync_file_range,execve";
    let wrapper = [strace.to_str().unwrap(), "-D", "-f", "-o", "trace", "-e", trace];
    let mut agent = Agent::builder().wrapper(&wrapper).start();
    shell(&agent.client().await, &format!("/bin/echo out #{}", "-".repeat(5000))).await;
    agent.stop();
    let calls = fs::read_to_string(agent.path("trace")).unwrap();
    assert!(calls.contains("/bin/echo") && !calls.contains("sync("), "{calls}");
}

#[tokio::test]
async fn commands_run_on_a_full_or_read_only_disk() {
    let mount =
        "mkdir state; mount -t tmpfs -o size=64k none state; mount -t tmpfs -o ro none work";
    for spoil in ["cat /dev/zero >state/filler 2>/dev/null || true", "mount -o remount,ro state"] {
        let agent = Agent::builder().mounts(&format!("{mount}; {spoil}")).start();
        let client = agent.client().await;
        let source = format!(
            "print(__file__ != '')\nfor n in range(500000): print(n + 1) if n > 499998 else 0\n#{}",
            "-".repeat(2 << 20)
        );
        let large = Command::source(&source).runtime("python").id("large");
        assert_eq!(ran(&client, large).await.ok(), "True\n500000\n");
        assert!(client.get("large").await.unwrap().command == source);
        assert_eq!(stdout_of(&client, "large").await, b"True\n500000\n");
        assert!(shell(&client, "seq 1000000").await.as_bytes() == counted(1_000_000));

        let id = client.start(Command::source("seq 1000000")).await.unwrap().id;
        client.wait(&id).await.unwrap();
        let log = Transcript::of(
            agent.exec().await.attach(AttachRequest { id, ..Default::default() }).await,
        )
        .await;
        assert!(
            log.gaps.len() == 1
                && log.stdout.len() == 1 << 20
                && counted(1_000_000).ends_with(&log.stdout)
        );
        let info = client.info().await.unwrap();
        assert!(info.warnings.iter().any(|warning| warning.contains("memory only")), "{info:?}");
    }
}

#[tokio::test]
async fn records_reach_the_disk_once_it_has_room_again() {
    let fill = "[ -e state ] || { mkdir state; mount -t tmpfs -o size=1m none state; cat /dev/zero >state/filler 2>/dev/null || true; }";
    let agent = Agent::builder().mounts(fill).start();
    let client = agent.client().await;
    ran(&client, Command::source("true").id("while-full")).await.ok();
    shell(&client, "rm ../state/filler").await;
    assert_eq!(shell(&client, "grep -alr while-'full' ../state/history | wc -l").await, "1\n");
    assert!(client.info().await.unwrap().features.contains(&"stored_history".into()));
}
