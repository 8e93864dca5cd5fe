//! guestctl's everyday commands, in text and in JSON.

use std::fs;

use guestd_tests::{Agent, Ran, binary, repository};
use serde_json::{Value, json};

#[test]
fn a_command_is_started_listed_read_and_killed_by_id() {
    let agent = Agent::start();
    let source = "echo out; echo err >&2; touch printed; sleep 600";
    let id = agent.guestctl(&["exec", "cmd", "TARGET", source]).ok();
    let (id, prefix) = (id.trim_end(), &id[..6]);
    let status =
        || agent.guestctl(&["exec", "status", "TARGET", prefix, "--output", "json"]).json();
    guestd_tests::wait_until("it has printed", || status()["stderr_bytes"] == 4);
    let running = status();
    assert_eq!((&running["id"], &running["status"]), (&json!(id), &json!("INPROGRESS")));
    for field in ["outcome", "exit_code", "signal", "finish_date", "duration_ms"] {
        assert_eq!(running.get(field), Some(&Value::Null), "{field}");
    }
    let logs = agent.guestctl(&["exec", "logs", "TARGET", prefix]);
    assert_eq!((&*logs.stdout, &*logs.stderr, logs.status), ("out\n", "err\n", 0));

    agent.guestctl(&["exec", "kill", "TARGET", prefix]).ok();
    let killed = status();
    assert_eq!((&killed["status"], &killed["outcome"]), (&json!("FAILED"), &json!("killed")));
    assert_eq!(agent.guestctl(&["exec", "logs", "TARGET", id, "--wait"]).status, 143);
    assert_eq!(
        agent.guestctl(&["exec", "ls", "TARGET", "--output", "json"]).json(),
        json!([killed])
    );
}

#[test]
fn the_exit_status_is_the_commands_own_unless_guestctl_failed() {
    let agent = Agent::start();
    for (arguments, status) in [
        (&["run", "TARGET", "--", "sh", "-c", "exit 42"][..], 42),
        (&["run", "TARGET", "--", "sh", "-c", "kill -USR1 $$"], 138),
        (&["run", "TARGET", "--timeout", "50ms", "--", "sleep", "600"], 124),
        (&["run", "TARGET", "--", "/"], 126),
        (&["exec", "command", "TARGET", "1", "--runtime", "node", "-e", "PATH=/none"], 127),
        (&["exec", "command", "TARGET", "1", "--runtime", "cobol"], 125),
        (&["exec", "status", "TARGET", "absent"], 125),
        (&["run", "TARGET.gone", "--", "true"], 125),
        (&["run", "TARGET", "--no-such-flag"], 125),
    ] {
        let ran = agent.guestctl(arguments);
        assert_eq!((ran.status, &*ran.stdout), (status, ""), "{arguments:?}: {ran:?}");
    }
}

#[test]
fn json_mode_prints_only_events_and_ends_with_the_result() {
    let agent = Agent::start();
    let source = r"printf 'é\n'; sleep .1; printf '\377' >&2; exit 3";
    let ran = agent.guestctl(&["--output", "json", "exec", "command", "TARGET", source, "--wait"]);
    let [started, stdout, stderr, result] = &ran.events()[..] else { panic!("{ran:?}") };
    assert_eq!(*stdout, json!({"event": "stdout", "offset": 0, "text": "é\n"}));
    assert_eq!((&stderr["event"], &stderr["base64"]), (&json!("stderr"), &json!("/w==")));
    assert_eq!((&result["event"], &result["id"]), (&json!("result"), &started["id"]));
    assert_eq!((&result["exit_code"], ran.status), (&json!(3), 3));

    let failed = agent.guestctl(&["--output", "json", "exec", "status", "TARGET", "absent"]);
    assert_eq!((&failed.json()["kind"], failed.status), (&json!("not_found"), 125));
}

#[test]
fn tables_are_aligned_mark_failures_and_keep_text_as_text() {
    let agent = Agent::start();
    for (id, source) in [("a1", "true"), ("a2-longer", "false # \x1b[2J\u{202e}\nfalse")] {
        agent.guestctl(&["exec", "command", "TARGET", "--id", id, "--wait", source]);
    }
    let table = agent.guestctl(&["exec", "list", "TARGET"]).ok();
    let [header, failed, fine] = table.lines().collect::<Vec<_>>()[..] else { panic!("{table}") };
    assert!(failed.contains("FAILED ✗") && fine.contains("SUCCESSFUL"), "{table}");
    let column = |line: &str, word| line[..line.find(word).unwrap()].chars().count();
    assert_eq!([column(failed, "SHELL"), column(fine, "SHELL")], [column(header, "RUNTIME"); 2]);
    let shown = table + &agent.guestctl(&["exec", "status", "TARGET", "a2"]).ok();
    assert!(!shown.contains(['\x1b', '\u{202e}']), "{shown:?}");
    assert!(agent.guestctl(&["exec", "status", "TARGET", "a"]).stderr.contains("ambiguous"));
}

#[test]
fn a_script_file_runs_however_it_was_saved() {
    let agent = Agent::start();
    let file = agent.path("script.sh");
    fs::write(&file, "\u{feff}if true; then\r\n  echo saved\r\nfi\r\n").unwrap();
    let arguments = ["exec", "command", "TARGET", "--wait", "--file", file.to_str().unwrap()];
    assert_eq!(agent.guestctl(&arguments).ok(), "saved\n");
}

#[test]
fn info_describes_the_agent_and_the_guest() {
    let agent = Agent::start();
    let info = agent.guestctl(&["info", "TARGET", "--output", "json"]).json();
    assert_eq!(
        (&info["version"], &info["limits"]["records"]),
        (&json!(env!("CARGO_PKG_VERSION")), &json!(10_000))
    );
    for figure in ["memory_available_bytes", "disk_available_bytes", "cpus"] {
        assert!(info["health"][figure].as_u64() > Some(0), "{info}");
    }
    assert_eq!(info["health"]["load_average"].as_array().unwrap().len(), 3);
    assert!(
        agent.guestctl(&["info", "TARGET"]).ok().contains(info["instance_id"].as_str().unwrap())
    );
}

#[test]
fn the_work_that_releases_are_optimised_for_runs() {
    for work in ["commands", "once", "bulk"] {
        let mut train = std::process::Command::new(repository().join("scripts/train"));
        let ran = Ran::of(train.arg(binary("")).arg(work));
        assert_eq!((ran.status, &*ran.stderr), (0, ""));
    }
}

#[test]
fn the_quickstart_and_the_library_example_work() {
    let mut quickstart = std::process::Command::new(repository().join("scripts/quickstart"));
    let printed = Ran::of(quickstart.env("GUESTD_TEST_BIN_DIR", binary(""))).ok();
    assert!(printed.contains("\n45\n") && printed.contains("SUCCESSFUL"), "{printed}");

    let agent = Agent::start();
    let mut example = std::process::Command::new(binary("examples/orchestrator"));
    Ran::of(example.arg(agent.address())).ok();
    assert!(agent.guestctl(&["exec", "list", "TARGET"]).ok().contains("SUCCESSFUL"));
}
