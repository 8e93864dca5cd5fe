//! A bad request gets the right code and a message with the cause and the fix, and harms nothing.

use guestd_client::{
    Command, Filter,
    proto::{
        AttachRequest, GetRequest, KillRequest, ListRequest, ResizeRequest, RunRequest, WaitRequest,
    },
};
use guestd_tests::{Agent, shell};
use nix::unistd::geteuid;
use tonic::{Code, Status};

#[track_caller]
fn assert_refusal(status: Status, code: Code, words: &[&str]) {
    assert_eq!(status.code(), code, "{status:?}");
    assert!(words.iter().all(|word| status.message().contains(word)), "{words:?}: {status:?}");
    assert!(status.message().len() < 600, "{status:?}");
}

#[tokio::test]
async fn a_bad_start_runs_nothing_and_records_nothing() {
    use Code::{FailedPrecondition, InvalidArgument, PermissionDenied};
    let agent = Agent::with_config("cgroups = false");
    let (client, mut exec) = (agent.client().await, agent.exec().await);
    let touch = || Command::source("touch ran");
    let raw = |change: fn(&mut RunRequest)| {
        let mut request = touch().request().clone();
        change(&mut request);
        Command::from(request)
    };
    let for_unknown_user = if geteuid().is_root() { InvalidArgument } else { PermissionDenied };
    for (command, code, words) in [
        (touch().runtime("cobol"), InvalidArgument, &["COBOL", "PYTHON", "config"][..]),
        (touch().runtime("x".repeat(1 << 20)), InvalidArgument, &["unknown runtime"]),
        (touch().user("no-one"), for_unknown_user, &["no-one"]),
        (touch().cwd("/no/where"), InvalidArgument, &["/no/where", "create it"]),
        (touch().cwd("/no/where").login(true), InvalidArgument, &["/no/where"]),
        (touch().cwd("/no/where").runtime("python").context("a"), InvalidArgument, &["/no/where"]),
        (Command::argv(["/bin/true"]).cwd("/no/where"), InvalidArgument, &["/no/where"]),
        (Command::argv(["not-installed"]).cwd("/no/where"), InvalidArgument, &["/no/where"]),
        (touch().cwd("/etc/passwd"), InvalidArgument, &["Not a directory"]),
        (touch().cwd("a\0b"), InvalidArgument, &["cwd", "NUL"]),
        (touch().runtime("node").env("PATH", "/none"), FailedPrecondition, &["install node"]),
        (Command::source("touch ran\0"), InvalidArgument, &["NUL at byte 9", "stdin"]),
        (Command::argv(["touch", "a\0"]), InvalidArgument, &["NUL"]),
        (Command::argv(["touch", &"a".repeat(200_000)]), InvalidArgument, &["131071", "stdin"]),
        (Command::argv([""]), InvalidArgument, &["argv[0]"]),
        (Command::argv(["true"]).runtime("python"), InvalidArgument, &["drop `runtime`"]),
        (Command::source(""), InvalidArgument, &["nothing to run"]),
        (raw(|request| request.argv = vec!["true".into()]), InvalidArgument, &["give one"]),
        (touch().env("A", "\0"), InvalidArgument, &["\"A\"", "NUL"]),
        (touch().env("", "x"), InvalidArgument, &["variable"]),
        (touch().id("../x"), InvalidArgument, &["../x", "letters"]),
        (touch().stdin(vec![0; (1 << 20) + 1]), InvalidArgument, &["WriteStdin"]),
        (touch().label("a", "b".repeat(5000)), InvalidArgument, &["labels", "4096"]),
        (touch().cpus(f64::NAN), InvalidArgument, &["cpus", "0.01"]),
        (touch().memory(5), InvalidArgument, &["1 MiB"]),
        (touch().memory(1 << 30), FailedPrecondition, &["memory", "drop the limit"]),
        (touch().cpus(1.0), FailedPrecondition, &["cpu"]),
        (touch().pids(9), FailedPrecondition, &["pids"]),
        (raw(|request| request.timeout = "-1s".parse().ok()), InvalidArgument, &["negative"]),
        (Command::source("#".repeat((8 << 20) + 1)), InvalidArgument, &["8388608", "as a file"]),
        (Command::source("#".repeat(20 << 20)), InvalidArgument, &["8388608", "as a file"]),
    ] {
        assert_refusal(exec.run(command.request().clone()).await.unwrap_err(), code, words);
    }
    assert_eq!(client.list(Filter::default()).await.unwrap(), []);
    assert_eq!(shell(&client, "ls").await, "");
}

#[tokio::test]
async fn a_bad_question_about_a_command_is_refused() {
    let agent = Agent::start();
    let (client, mut exec) = (agent.client().await, agent.exec().await);
    client.output(Command::source("echo hi").id("known")).await.unwrap();
    for (id, code, word) in
        [("absent", Code::NotFound, "absent"), ("", Code::InvalidArgument, "`id`")]
    {
        let id = || id.to_owned();
        for status in [
            exec.get(GetRequest { id: id() }).await.unwrap_err(),
            exec.wait(WaitRequest { id: id() }).await.unwrap_err(),
            exec.kill(KillRequest { id: id(), ..Default::default() }).await.unwrap_err(),
            exec.attach(AttachRequest { id: id(), ..Default::default() }).await.unwrap_err(),
        ] {
            assert_refusal(status, code, &[word, "List"]);
        }
    }
    let id = || "known".to_owned();
    let past = AttachRequest { id: id(), stdout_offset: 4, ..Default::default() };
    assert_refusal(exec.attach(past).await.unwrap_err(), Code::OutOfRange, &["3 bytes"]);
    let signal = KillRequest { id: id(), signal: "NOPE".into(), grace: None };
    assert_refusal(exec.kill(signal).await.unwrap_err(), Code::InvalidArgument, &["NOPE", "INT"]);
    let page = ListRequest { page_token: "x".into(), ..Default::default() };
    assert_refusal(exec.list(page).await.unwrap_err(), Code::InvalidArgument, &["page_token"]);
    let resize = exec.resize(ResizeRequest { id: id(), size: None }).await.unwrap_err();
    assert_refusal(resize, Code::FailedPrecondition, &["no terminal"]);
}

#[tokio::test]
async fn bytes_that_are_not_http_2_end_only_their_own_connection() {
    use std::io::{Read, Write};
    let agent = Agent::start();
    let mut socket = std::os::unix::net::UnixStream::connect(agent.socket()).unwrap();
    socket.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let _ = socket.read_to_end(&mut Vec::new());
    assert_eq!(shell(&agent.client().await, "echo fine").await, "fine\n");
}
