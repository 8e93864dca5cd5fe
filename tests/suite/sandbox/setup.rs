//! Tasks: what they see, when they run again, and how their failure is told.

use super::*;

const DEPS: &str =
    "key: deps, use: code, filter: [lock], run: 'mkdir -p out; echo deps $(ls) >>out/log'
    key: build, use: deps, run: 'echo build $(cat source) >>out/log'
    key: apart, use: code, filter: [], run: 'mkdir -p out; echo apart $(ls) >>out/log'";

/// What the tasks have logged since the last look, and what guestctl said.
fn news(project: &Sandboxed) -> (String, String) {
    let ran = project.exec(&[], "cat out/log; : >out/log");
    assert_eq!(ran.status, 0, "{ran:?}");
    (ran.stdout, ran.stderr)
}

#[test]
fn a_task_sees_its_filter_and_runs_again_with_its_dependants_when_that_changes() {
    let project = Sandboxed::with_tasks(DEPS, "build, apart");
    project.sh("echo edited >source");
    assert_eq!(news(&project).0, "deps lock out\napart out\nbuild edited\n");
    project.sh("echo again >source; touch lock");
    assert_eq!(news(&project), (String::new(), String::new()));

    project.sh("echo 2 >lock");
    let (ran, said) = news(&project);
    assert_eq!(ran, "deps lock out\nbuild again\n");
    assert!(said.contains("running again: deps, build"), "{said}");
    assert_eq!(project.exec(&[], "git status -s").ok(), " M lock\n M source\n");

    project.set_tasks(&DEPS.replace("echo build", "echo built"), "build, apart");
    assert_eq!(news(&project).0, "built again\n");
    assert_eq!(news(&project).0, "");
}

#[test]
fn what_setup_writes_comes_back_with_the_first_exec_and_outdates_nothing() {
    let task =
        "key: deps, use: code, filter: [lock, '*.lock'], run: 'echo 2 >>lock; echo new >made.lock'";
    let project = Sandboxed::with_tasks(task, "deps");
    assert_eq!(
        project.sandbox(&["start", "--wait", "--output", "json"]).json()["state"],
        "RUNNING"
    );
    project.sandbox(&["stop"]).ok();
    assert!(!project.has("made.lock"));
    for _ in 0..2 {
        assert_eq!(project.exec(&[], "cat lock made.lock").ok(), "1\n2\nnew\n");
        assert_eq!(project.read("lock") + &project.read("made.lock"), "1\n2\nnew\n");
    }
}

#[test]
fn a_failed_setup_says_all_that_a_repair_takes_and_is_never_reused() {
    let task = "key: deps, use: code, filter: [lock], run: 'seq 100; echo oh no >&2; exit 7'";
    let project = Sandboxed::with_tasks(task, "deps");
    let ran = project.sandbox(&["exec", "--", "echo", "two words"]);
    let retry = "guestctl sandbox exec -- echo 'two words'";
    assert_refused(
        &ran,
        &[
            "task deps",
            "sandbox.yml:3",
            "command: seq 100;",
            "exit code 7",
            "100\n",
            "oh no",
            "[lock]",
            retry,
        ],
    );
    assert_eq!(ran.stdout, "");
    let failed = project.newest("id");
    assert_eq!((&*project.newest("state"), &*project.newest("address")), ("FAILED", ""));
    assert!(project.sandbox(&["logs"]).ok().contains("\n1\n2\n3\n"));
    assert_refused(&project.exec(&["--id", &failed], "true"), &["FAILED"]);

    let error = project.exec(&["--output", "json"], "true").json();
    assert_eq!(
        (&error["kind"], &error["setup"]["exit_code"], &error["setup"]["line"]),
        (&"setup_failed".into(), &7.into(), &3.into())
    );
    project.set_tasks(&task.replace("exit 7", "true"), "deps");
    project.exec(&[], "true").ok();
    assert!(project.list().len() == 1 && project.newest("id") != failed);
}

#[test]
fn a_sandbox_that_fails_later_runs_no_command_and_is_kept_until_pruned() {
    let project =
        Sandboxed::with_tasks("key: deps, use: code, filter: lock, run: grep 1 lock", "deps");
    project.exec(&[], "true").ok();
    project.sh("echo 2 >lock");
    assert_refused(&project.exec(&[], "touch ran"), &["task deps", "exit code 1"]);
    project.sh("git checkout -q lock");
    project.exec(&[], "test ! -e ran").ok();
    let states: Vec<_> = project.list().iter().map(|it| it["state"].clone()).collect();
    assert_eq!(states, ["RUNNING", "FAILED"]);
}

#[test]
fn the_first_line_that_fails_ends_a_task() {
    let project =
        Sandboxed::with_tasks(r#"key: deps, use: code, run: "false\necho went on""#, "deps");
    assert_refused(&project.exec(&[], "true"), &["exit code 1", "it printed nothing"]);
}

#[test]
fn a_secret_needs_a_grant_reaches_its_task_alone_and_is_not_stored() {
    let task = "key: deps, use: code, secrets: [TOKEN], env: {PORT: 80, ON: true}, run: 'mkdir out; echo ${#TOKEN} $PORT $ON >out/seen'";
    let project = Sandboxed::with_tasks(task, "deps");
    let exec = |script| {
        let mut command = project.guestctl_command(&["sandbox", "exec", "--", "sh", "-c", script]);
        Ran::of(command.env("TOKEN", "hunter2"))
    };
    assert_refused(&exec("true"), &["sandbox.yml:3", "TOKEN is not granted", "[secrets]"]);
    project.set_settings(&format!("provider = 'local'\n[secrets]\n{:?} = ['TOKEN']", project.cwd));
    assert_refused(&project.exec(&[], "true"), &["TOKEN is not set"]);
    assert_eq!(exec("cat out/seen; echo ${TOKEN-unset}").ok(), "7 80 true\nunset\n");
    project.sh("! grep -rs hunter2 ../state");

    project
        .set_tasks("key: deps, use: code, secrets: TOKEN, run: 'echo it is $TOKEN; false'", "deps");
    assert_refused(&exec("true"), &["it is ***"]);
    assert!(!project.sandbox(&["logs"]).ok().contains("hunter2"));
}

#[test]
fn another_repository_is_cloned_in_the_guest_and_stays_there() {
    let project = bare();
    project.sh("git init -q ../lib; cd ../lib; echo old >f; git add f; git commit -qm 1; git tag v1; echo new >f; git commit -qam 2");
    let lib = project.path("lib").display().to_string();
    project.set_config(format!(
        "tasks:
  - {{key: code, call: git/clone, with: {{path: /buddy/app}}}}
  - {{key: tag, call: git/clone, with: {{repository: '{lib}', ref: v1, path: app/vendor/lib}}}}
  - {{key: head, call: git/clone, with: {{repository: '{lib}', preserve-git-dir: false}}}}
  - {{key: entry, use: [code, tag, head], run: guestd-sandbox, env: {{TOP: '{{workspace}}'}}}}"
    ));
    for _ in 0..2 {
        let ran = project.exec(&[], "cat vendor/lib/f ../lib/f; ls -A ../lib; basename $TOP");
        assert!(ran.stdout == "old\nnew\nf\napp\n" && !project.has("vendor"), "{ran:?}");
    }
}

#[test]
fn apps_follow_the_config() {
    let project = bare();
    let with_apps = |apps: &str| {
        project.set_tasks("", "code");
        project.sh(&format!("echo 'apps: {{{apps}}}' >>.guestd/sandbox.yml"));
        project.exec(&[], "true").ok();
        let apps = project.guestctl(&["--output", "json", "app", "list", "tree-main"]).json();
        let commands =
            apps.as_array().unwrap().iter().map(|app| app["command"].as_str().unwrap().to_owned());
        commands.collect::<Vec<_>>()
    };
    assert_eq!(with_apps("a: sleep 100, b: sleep 200"), ["sleep 100", "sleep 200"]);
    project.guestctl(&["app", "add", "tree-main", "mine", "sleep 400"]).ok();
    assert_eq!(with_apps("a: sleep 300"), ["sleep 300", "sleep 400"]);
}
