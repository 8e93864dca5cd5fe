//! Turns, kills and timeouts.

use std::time::Duration;

use guestd_client::{Outcome, Status};
use guestd_tests::{PATIENCE, processes::is_alive, wait_until};

use super::{Kernel, all};

#[tokio::test]
async fn a_kill_interrupts_the_snippet_and_keeps_the_state() {
    for kernel in all().await {
        kernel
            .ok(kernel
                .pick("import asyncio, subprocess, time\nx = 1", "x = 1; print = console.log"))
            .await;
        for (python, node) in [
            ("print(1)\nwhile True: pass", "print(1); for (;;);"),
            ("while True: print(1)", "for (;;) print(1)"),
            ("print(1); time.sleep(999); x = 0", "print(1); await new Promise(() => {}); x = 0"),
            (
                "await asyncio.sleep(0); print(1)\nwhile True: pass",
                "await new Promise((go) => setTimeout(go)); print(1); for (;;);",
            ),
            (
                "while True: print(1); await asyncio.sleep(0.001)",
                "for (;;) { print(1); await require('fs').promises.stat('.') }",
            ),
            (
                "print(1); await asyncio.sleep(999)",
                "setTimeout(() => { print(1); for (;;); }); await new Promise(() => {})",
            ),
            (
                "subprocess.run('echo; exec sleep 999', shell=True)",
                "setInterval(print, 1, 1); await new Promise(() => {})",
            ),
        ] {
            let source = kernel.pick(python, node);
            let id = kernel.begin(source).await;
            let record = kernel.client.kill(&id, Some(PATIENCE)).await.unwrap().record.unwrap();
            assert_eq!((record.outcome(), &*record.error), (Outcome::Killed, ""), "{source}");
            // Nothing of it goes on.
            let pause = kernel.pick(
                "await asyncio.sleep(0.02); x",
                "await new Promise((go) => setTimeout(go, 20)); x",
            );
            assert_eq!(kernel.ok(pause).await, "1\n", "{source}");
        }
        let id =
            kernel.begin(kernel.pick("print(1); time.sleep(999)", "print(1); for (;;);")).await;
        kernel.client.signal(&id, "INT").await.unwrap();
        assert_eq!(kernel.client.wait(&id).await.unwrap().exit_code, Some(130));
        assert_eq!(kernel.ok("x").await, "1\n");
    }
}

#[tokio::test]
async fn a_kill_ends_the_snippets_own_children_and_no_others() {
    for (runtime, config) in [("PYTHON", ""), ("NODE", ""), ("PYTHON", "cgroups = false")] {
        let kernel = Kernel::start(runtime, "", config).await;
        let spawn = kernel.pick(
            "import subprocess; print(subprocess.Popen(['sleep', '999'], stdout=-3, stderr=-3).pid)",
            "console.log(require('child_process').spawn('sleep', ['999'], {detached: true}).pid)",
        );
        let earlier = kernel.ok(spawn).await.trim().parse().unwrap();
        let wait = kernel.pick("import time; time.sleep(999)", "await new Promise(() => {})");
        let id = kernel.begin(&format!("{spawn}; {wait}")).await;
        kernel.client.kill(&id, Some(PATIENCE)).await.unwrap();
        let own =
            kernel.agent.guestctl(&["exec", "logs", "TARGET", &id]).ok().trim().parse().unwrap();
        assert_eq!((is_alive(earlier), is_alive(own)), (true, false));

        kernel.client.remove_context("c").await.unwrap();
        wait_until("the earlier child is gone", || !is_alive(earlier));
    }
}

#[tokio::test]
async fn snippets_take_turns_and_one_that_waits_can_be_withdrawn() {
    let kernel = Kernel::start("PYTHON", "", "[defaults]\nkill_grace = '90s'").await;
    let first = kernel.begin("import time; x = []; print(1); time.sleep(999)").await;
    let mut queued = Vec::new();
    for number in 0..5 {
        queued.push(
            kernel.client.start(kernel.snippet(&format!("x += [{number}]"))).await.unwrap().id,
        );
    }
    let killed = kernel.client.kill(&queued[2], None).await.unwrap().record.unwrap();
    assert_eq!((killed.outcome(), killed.exit_code, killed.signal), (Outcome::Killed, None, None));
    let (_, _, late) =
        kernel.output(kernel.snippet("x += [9]").timeout(Duration::from_millis(50))).await;
    assert_eq!(late.outcome(), Outcome::TimedOut);
    assert_eq!(kernel.output(kernel.snippet("2").context("other")).await.0, "2\n");
    assert_eq!(kernel.client.get(&first).await.unwrap().status(), Status::Inprogress);

    kernel.client.kill(&first, None).await.unwrap();
    assert_eq!(kernel.ok("x").await, "[0, 1, 3, 4]\n");
    let (_, _, slow) =
        kernel.output(kernel.snippet("time.sleep(999)").timeout(Duration::from_millis(50))).await;
    assert_eq!(slow.outcome(), Outcome::TimedOut);
    assert_eq!(kernel.ok("len(x)").await, "4\n");
}

#[tokio::test]
async fn a_snippet_that_will_not_stop_costs_the_state_and_all_are_told() {
    let kernel = Kernel::python().await;
    let id = kernel
        .begin("import signal; x = signal.signal(2, signal.SIG_IGN); print(1)\nwhile True: pass")
        .await;
    let record = kernel.client.kill(&id, Some(Duration::ZERO)).await.unwrap().record.unwrap();
    assert_eq!((record.outcome(), record.signal), (Outcome::Killed, Some(9)));
    assert!(record.error.contains("state of context c is gone"), "{record:?}");
    kernel.assert_told("would not stop").await;
}
