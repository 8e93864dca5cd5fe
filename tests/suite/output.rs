//! Output is exact, prompt and in order, for the caller and for everyone else.

use std::{fs, time::Duration};

use guestd_client::{
    Attach, Command, Event, Status, Stream,
    proto::{AttachRequest, RunRequest},
};
use guestd_tests::{Agent, Seeded, Transcript, counted, eventually, ran, read_until, shell};
use tokio::time::sleep;

#[tokio::test]
async fn every_byte_value_arrives_on_its_own_stream() {
    let agent = Agent::start();
    let [out, err] = [1, 2].map(|seed| Seeded::new(seed).bytes(3_000_001));
    fs::write(agent.workdir().join("out"), &out).unwrap();
    fs::write(agent.workdir().join("err"), &err).unwrap();
    let command = "cat out & cat err >&2; wait".into();
    let mut exec = agent.exec().await;
    let live = Transcript::of(exec.run(RunRequest { command, ..Default::default() }).await).await;
    let id = live.started.id.clone();
    let stored =
        Transcript::of(exec.attach(AttachRequest { id, ..Default::default() }).await).await;
    for seen in [live, stored] {
        assert!(seen.stdout == out && seen.stderr == err && seen.result.is_some());
    }
}

#[tokio::test]
async fn merged_output_keeps_its_true_order() {
    let agent = Agent::start();
    let source = "for n in $(seq 1 2 999); do echo $n; echo $((n + 1)) >&2; done";
    let output = agent.client().await.output(Command::source(source).merge_output()).await.unwrap();
    assert_eq!((output.stdout, output.stderr), (counted(1000), Vec::new()));
}

#[tokio::test]
async fn text_is_never_split_inside_a_character() {
    let agent = Agent::start();
    let text = "aé€🦀".repeat(200_000);
    fs::write(agent.workdir().join("text"), &text).unwrap();
    let mut exec = agent.exec().await;
    for (command, expected) in [
        ("cat text", &*text),
        (r"for byte in 360 237 246 200; do printf \\$byte; sleep .02; done", "🦀"),
        (r"printf 'a\377b\342\202'", "a\u{fffd}b\u{fffd}"),
    ] {
        let request = RunRequest { command: command.into(), text: true, ..Default::default() };
        assert!(Transcript::of(exec.run(request).await).await.stdout == expected.as_bytes());
    }
    let id = agent.client().await.output(Command::source("cat text")).await.unwrap().record.id;
    let tail = AttachRequest { id, text: true, tail_bytes: Some(6), ..Default::default() };
    assert_eq!(Transcript::of(exec.attach(tail).await).await.stdout, "🦀".as_bytes());
}

#[tokio::test]
async fn a_background_child_neither_delays_the_result_nor_dies_of_it() {
    let agent = Agent::start();
    let client = agent.client().await;
    let source = "(until [ -e go ]; do sleep .02; done; seq 500000 && touch wrote) & printf mine";
    assert_eq!(shell(&client, source).await, "mine");
    fs::write(agent.workdir().join("go"), "").unwrap();
    eventually("the child has written", async || agent.workdir().join("wrote").exists()).await;

    let chatty = client.output(Command::source("yes & sleep .05")).await.unwrap();
    assert_eq!(chatty.record.status(), Status::Successful);
    client.kill(&chatty.record.id, None).await.unwrap();
}

#[tokio::test]
async fn a_slow_caller_holds_the_command_back_and_misses_nothing() {
    let agent = Agent::with_config("[limits]\nlog_bytes_per_command = '256KiB'");
    let client = agent.client().await;
    let execution = client.run(Command::source("seq 3000000")).await.unwrap();
    sleep(Duration::from_millis(700)).await;
    let held = client.get(execution.id()).await.unwrap();
    assert!(held.status() == Status::Inprogress && held.stdout_bytes < 8 << 20, "{held:?}");
    assert!(execution.collect().await.unwrap().stdout == counted(3_000_000));
}

#[tokio::test]
async fn another_reader_never_stalls_the_command_and_is_told_what_it_missed() {
    let agent = Agent::with_config("[limits]\nlog_bytes_per_command = '1MiB'");
    let client = agent.client().await;
    let command = Command::source("echo ready; read -r _; seq 3000000").open_stdin();
    let id = client.start(command).await.unwrap().id;
    let mut reader =
        client.attach(&id, Attach { follow: true, ..Attach::default() }).await.unwrap();
    read_until(&mut reader, "ready\n").await;
    client.write_stdin(&id, futures_util::stream::empty()).await.unwrap();
    client.wait(&id).await.unwrap();

    let (all, mut missed) = ([b"ready\n", &counted(3_000_000)[..]].concat(), 0);
    while let Some(event) = reader.next().await.unwrap() {
        match event {
            Event::Output { offset, data, .. } => {
                assert!(all[offset as usize..].starts_with(&data))
            }
            Event::Gap(gap) => missed += gap.length,
            Event::Finished(record) => assert_eq!(record.stdout_bytes, all.len() as u64),
        }
    }
    assert!(missed > 0);
}

#[tokio::test]
async fn a_log_is_read_from_offsets_or_by_its_tail() {
    let agent = Agent::start();
    let client = agent.client().await;
    ran(&client, Command::source("seq 5; printf 'x\\ny' >&2").id("log")).await.ok();
    for (from, stdout, stderr) in [
        (Attach { stdout_offset: 6, stderr_offset: 3, ..Attach::default() }, "4\n5\n", ""),
        (Attach { tail_lines: Some(1), ..Attach::default() }, "5\n", "y"),
        (Attach { tail_lines: Some(9), ..Attach::default() }, "1\n2\n3\n4\n5\n", "x\ny"),
        (Attach { tail_bytes: Some(3), ..Attach::default() }, "\n5\n", "x\ny"),
    ] {
        let log = client.attach("log", from).await.unwrap().collect().await.unwrap();
        assert_eq!((&log.stdout[..], &log.stderr[..]), (stdout.as_bytes(), stderr.as_bytes()));
    }
    assert_eq!(fs::read_dir(agent.workdir()).unwrap().count(), 0, "logs stay out of the workspace");
}

#[tokio::test]
async fn a_cap_keeps_the_beginning_and_the_end() {
    let agent = Agent::start();
    let command = Command::source("seq 100000; echo short >&2").max_output(1000);
    let (output, all) = (agent.client().await.output(command).await.unwrap(), counted(100_000));
    assert_eq!(output.stdout, [&all[..750], &all[all.len() - 250..]].concat());
    assert_eq!((&output.stderr[..], output.record.exit_code), (&b"short\n"[..], Some(0)));
    let [gap] = output.gaps[..] else { panic!("{:?}", output.gaps) };
    assert_eq!(
        (gap.stream(), gap.offset, gap.length),
        (Stream::Stdout, 750, all.len() as u64 - 1000)
    );
}
