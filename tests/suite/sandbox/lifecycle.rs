//! Starting, stopping and clearing away.

use std::process::Stdio;

use nix::sys::signal::Signal;

use super::*;

fn wait_for_state(project: &Sandboxed, state: &str) {
    wait_until(state, || project.list().first().is_some_and(|it| it["state"] == state));
}

/// A task that waits until the test has made the file `go` beside the tree.
fn with_slow_task() -> Sandboxed {
    let project = bare();
    let [begun, go] = ["begun", "go"].map(|name| project.path(name).display().to_string());
    project.set_tasks(
        &format!(
            "key: slow, use: code, run: 'echo $$ >{begun}; until test -e {go}; do sleep .05; done'"
        ),
        "slow",
    );
    project
}

#[test]
fn a_stopped_sandbox_keeps_its_files_and_history_and_only_exec_starts_it() {
    let project = bare();
    let orphan = project
        .exec(&[], "mkdir out; echo kept >out/f; setsid sleep 600 >/dev/null 2>&1 & echo $!")
        .ok();
    let keeper = project.keeper();
    assert_eq!(project.sandbox(&["stop", "--output", "json"]).json()["state"], "STOPPED");
    assert!(!processes::is_alive(orphan.trim().parse().unwrap()));
    wait_until("the keeper is gone", || !processes::is_alive(keeper));
    let words = ["sandbox did not reach RUNNING state", "guestctl sandbox start --id tree-main"];
    assert_refused(&project.guestctl(&["run", "tree-main", "--", "true"]), &words);
    assert_eq!(project.exec(&[], "cat out/f").ok(), "kept\n");
    assert!(project.guestctl(&["exec", "list", "tree-main"]).ok().contains("mkdir out"));
    assert!(project.list()[0]["disk_bytes"].as_u64() > Some(0));

    project.set_config("not: [yaml");
    project.sandbox(&["destroy"]).ok();
    assert_eq!(project.sh("ls -A ../state/sandboxes"), "");
}

#[test]
fn start_returns_at_once_and_a_stop_ends_the_setup() {
    let project = with_slow_task();
    assert_eq!(project.sandbox(&["start", "--output", "json"]).json()["state"], "STARTING");
    wait_until("the task runs", || project.path("begun").exists());
    assert_refused(&project.guestctl(&["info", "tree-main"]), &["STARTING"]);
    assert_eq!(project.sandbox(&["stop", "--output", "json"]).json()["state"], "STOPPED");
    project.sandbox(&["start"]).ok();
    project.sh("touch ../go");
    wait_for_state(&project, "RUNNING");
    assert_eq!(project.list().len(), 1);
}

#[test]
fn it_stops_when_idle_and_a_command_holds_that_off_but_an_app_does_not() {
    let project = bare();
    project.sh("printf 'timeout: 2s\napps: {web: sleep 600}' >>.guestd/sandbox.yml");
    project.exec(&[], "sleep 3").ok();
    let script = format!("sleep 4; touch {}", project.path("done").display());
    project.guestctl(&["exec", "command", "tree-main", &script]).ok();
    wait_for_state(&project, "STOPPED");
    assert!(project.path("done").exists());
}

#[test]
fn a_guestctl_killed_during_setup_leaves_nothing_running_and_nothing_in_the_way() {
    let project = with_slow_task();
    let mut exec = project.guestctl_command(&["sandbox", "exec", "--", "true"]);
    let mut exec = exec.stderr(Stdio::null()).spawn().unwrap();
    wait_until("the task runs", || project.sh("cat ../begun 2>/dev/null || true").ends_with('\n'));
    let task = project.sh("cat ../begun").trim().parse().unwrap();
    exec.kill().and_then(|()| exec.wait()).unwrap();
    wait_for_state(&project, "STOPPED");
    assert!(!processes::is_alive(task));
    project.sh("touch ../go");
    project.exec(&[], "true").ok();
}

#[test]
fn a_killed_keeper_takes_its_machine_with_it() {
    let project = bare();
    let agent = project.exec(&[], "echo $PPID").ok().trim().parse().unwrap();
    processes::signal(project.keeper(), Signal::SIGKILL);
    wait_for_state(&project, "STOPPED");
    wait_until("the agent is gone", || !processes::is_alive(agent));
    project.exec(&[], "true").ok();
}

#[test]
fn prune_takes_what_has_lost_its_branch_or_is_old_but_nothing_busy() {
    let project = bare();
    for branch in ["gone", "busy", "kept"] {
        project.sh(&format!("git checkout -qb {branch}"));
        project.exec(&[], "true").ok();
    }
    project.sh("git branch -qD gone busy");
    project.guestctl(&["exec", "command", "tree-busy", "sleep 600"]).ok();
    let prune = |flags: &[&str]| {
        let pruned = project.sandbox(&[&["prune", "--output", "json"], flags].concat()).json();
        let lines =
            pruned.as_array().unwrap().iter().map(|it| format!("{} {}", it["name"], it["reason"]));
        lines.collect::<String>().replace('"', "")
    };
    assert_eq!([prune(&["--dry-run"]), prune(&[])], ["tree-gone branch_deleted"; 2]);
    assert_eq!(prune(&["--older-than", "0s"]), "tree-kept long_unused");
    assert_eq!((project.list().len(), &*project.newest("name")), (1, "tree-busy"));
}
