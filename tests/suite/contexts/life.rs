//! Making, losing, listing and removing contexts.

use futures_util::future::join_all;
use guestd_client::{
    Command, Error, Outcome,
    proto::{ResumeRequest, guest_client::GuestClient},
};
use guestd_tests::{
    processes::{descriptors, is_alive, signal},
    wait_until,
};
use nix::sys::signal::Signal;

use super::{Kernel, all};

impl Kernel {
    async fn pid(&self) -> u32 {
        self.client.contexts().await.unwrap()[0].pid.unwrap()
    }

    /// With no time and no entropy, which would change this machine.
    async fn resume(&self) {
        GuestClient::new(self.client.channel()).resume(ResumeRequest::default()).await.unwrap();
    }
}

#[tokio::test]
async fn the_next_caller_is_told_when_the_interpreter_has_died() {
    for kernel in all().await {
        kernel.ok("x = 1").await;
        signal(kernel.pid().await, Signal::SIGKILL);
        kernel.assert_told("signal 9").await;

        let die = kernel.pick(
            "x = print(1); import os; os._exit(7)",
            "x = 1; console.log(1); process.reallyExit(7)",
        );
        let (stdout, _, record) = kernel.run(die).await;
        assert_eq!((&*stdout, record.exit_code), ("1\n", Some(7)));
        kernel.assert_told("exited with code 7").await;
    }
}

#[tokio::test]
async fn the_next_caller_is_told_after_the_agent_has_stopped_or_crashed() {
    let mut kernel = Kernel::python().await;
    for has_crashed in [false, true] {
        let id = kernel.begin("import time; x = 1; print(x); time.sleep(999)").await;
        let pid = kernel.pid().await;
        if has_crashed {
            kernel.agent.crash();
        } else {
            kernel.agent.stop();
        }
        kernel.agent.restart();
        kernel.client = kernel.agent.client().await;
        wait_until("the old interpreter is gone", || !is_alive(pid));
        assert_eq!(kernel.client.get(&id).await.unwrap().outcome(), Outcome::Lost);
        kernel.assert_told("restarted").await;
    }
}

#[tokio::test]
async fn an_interpreter_that_cannot_start_says_why() {
    let kernel = Kernel::start("NODE", "", "").await;
    let (_, _, record) = kernel.output(kernel.snippet("1").env("NODE_OPTIONS", "--nonsense")).await;
    assert!(
        record.outcome() == Outcome::StartFailed && record.error.contains("--nonsense"),
        "{record:?}"
    );
    assert_eq!(kernel.ok("1").await, "1\n");
}

#[tokio::test]
async fn resume_reseeds_python_and_ends_node() {
    for kernel in all().await {
        if kernel.runtime == "NODE" {
            kernel.ok("x = 1").await;
            kernel.resume().await;
            kernel.assert_told("resumed").await;
            continue;
        }
        kernel
            .ok("import random, ssl; clone = random.Random(); clone.setstate(random.getstate())")
            .await;
        assert_eq!(kernel.ok("random.random() == clone.random()").await, "True\n");
        kernel.resume().await;
        assert_eq!(kernel.ok("random.random() == clone.random()").await, "False\n");

        let id = kernel
            .begin("old = random.getstate(); print(1)\nwhile random.getstate() == old: pass")
            .await;
        kernel.resume().await;
        assert_eq!(kernel.client.wait(&id).await.unwrap().exit_code, Some(0));
    }
}

#[tokio::test]
async fn guestctl_uses_lists_and_removes_a_limited_number_of_contexts() {
    let Kernel { agent, .. } = Kernel::start("PYTHON", "", "[limits]\ncontexts = 2").await;
    let run = |flags: &str, source| {
        let words = ["exec", "cmd", "TARGET", source, "--wait"].into_iter().chain(flags.split(' '));
        agent.guestctl(&words.collect::<Vec<_>>())
    };
    run("--runtime python --context a", "x = 41").ok();
    assert_eq!(run("--context a", "x + 1").ok(), "42\n");
    assert!(run("--runtime python", "x").stderr.contains("NameError"));
    run("--runtime javascript --context b", "1").ok();
    let refused = run("--runtime python --context c", "1");
    assert!(refused.status == 125 && refused.stderr.contains("limits.contexts"), "{refused:?}");

    let listed = agent.guestctl(&["--output", "json", "context", "list", "TARGET"]).json();
    let summary =
        ["name", "runtime", "state", "snippets"].map(|field| listed[0][field].to_string());
    assert_eq!(summary.join(" "), r#""a" "PYTHON" "idle" 2"#);
    let died = run("--context a", "import os; os._exit(0)");
    assert!(died.stderr.contains("is gone"), "{died:?}");
    assert!(
        agent.guestctl(&["context", "ls", "TARGET"]).ok().contains("lost: its interpreter exited")
    );
    let told = run("--context a", "x");
    assert!(told.status == 126 && told.stderr.contains("is gone"), "{told:?}");

    agent.guestctl(&["context", "remove", "TARGET", "b"]).ok();
    assert!(!is_alive(listed[1]["pid"].as_u64().unwrap() as u32));
    assert!(agent.guestctl(&["context", "rm", "TARGET", "b"]).stderr.contains("no context"));
    run("--runtime python --context c", "1").ok();
}

#[tokio::test]
async fn what_a_context_cannot_honour_is_refused() {
    let kernel = Kernel::python().await;
    kernel.ok("x = 1").await;
    for (command, word) in [
        (kernel.snippet("1").runtime("node"), "`runtime`"),
        (kernel.snippet("1").user("nobody"), "`user`"),
        (kernel.snippet("1").no_new_privileges(), "`no_new_privileges`"),
        (kernel.snippet("1").pids(5), "`limits`"),
        (kernel.snippet("1").cwd("missing"), "cannot enter"),
        (kernel.snippet("1").terminal(24, 80), "no terminal"),
        (kernel.snippet("1").context("a/b"), "not allowed"),
        (Command::argv(["true"]).context("c"), "source text"),
        (Command::source("true").context("new"), "PYTHON or NODE"),
    ] {
        let error: Error = kernel.client.output(command).await.unwrap_err();
        assert!(error.to_string().contains(word), "{error}");
    }
    assert_eq!(kernel.ok("x").await, "1\n");
}

#[tokio::test]
async fn callers_who_come_together_share_one_context_and_leak_nothing() {
    for runtime in ["PYTHON", "NODE"] {
        let kernel = Kernel::start(runtime, "", "").await;
        let count = kernel.pick("n = globals().get('n', 0) + 1; n", "var n = (n ?? 0) + 1; n");
        let crowd = async || join_all((0..50).map(|_| kernel.ok(count))).await;
        let mut counts: Vec<u32> =
            crowd().await.iter().map(|n| n.trim().parse().unwrap()).collect();
        counts.sort();
        assert_eq!(counts, (1..=50).collect::<Vec<_>>());

        let pid = kernel.pid().await;
        let open = || descriptors(kernel.agent.pid()) + descriptors(pid);
        let before = open();
        crowd().await;
        // Node's second thread may still be starting.
        wait_until("the descriptors are closed", || open() < before + 10);
    }
}
