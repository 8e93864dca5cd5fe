//! Which sandbox a command gets, and what travels.

use std::{fs, thread};

use super::*;

/// Counts its runs in an ignored file, which stays in the sandbox.
const COUNT: &str = "mkdir -p out; echo >>out/runs; wc -l <out/runs";

#[test]
fn each_branch_config_and_detached_head_has_its_own_sandbox() {
    let project = bare();
    let runs = |flags: &[&str]| project.exec(flags, COUNT).ok();
    assert_eq!([runs(&[]), runs(&[])], ["1\n", "2\n"]);
    let first = project.newest("id");
    project.sh("git checkout -qb feature/other");
    assert_eq!([runs(&[]), runs(&["--id", &first[..8]])], ["1\n", "3\n"]);
    assert_eq!(project.newest("name"), "tree-feature-other");
    project.sh("git checkout -q --detach");
    assert_eq!(runs(&[]), "1\n");
    project.sh("git commit -q --allow-empty -m more; cp .guestd/sandbox.yml .guestd/ci.yml; cp -r .guestd elsewhere");
    assert_eq!(runs(&[]), "2\n");
    assert_eq!(
        [runs(&["ci"]), runs(&[".guestd/ci.yml"]), runs(&["-d", "elsewhere"])],
        ["1\n", "2\n", "1\n"]
    );
    assert_eq!([runs(&["--reset"]), runs(&[])], ["1\n", "2\n"]);
    assert_eq!(project.list().len(), 5);
}

#[test]
fn first_calls_at_once_make_one_sandbox() {
    let project = Sandboxed::with_tasks(&format!("key: once, run: '{COUNT}'"), "code, once");
    let mut counts: Vec<_> = thread::scope(|scope| {
        let calls: Vec<_> = (0..4).map(|_| scope.spawn(|| project.exec(&[], COUNT).ok())).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    counts.sort();
    assert_eq!((counts.concat().as_str(), project.list().len()), ("2\n3\n4\n5\n", 1));
}

#[test]
fn a_command_sees_local_edits_starts_where_the_user_is_and_sends_its_files_back() {
    let mut project = bare();
    project.sh("mkdir sub; echo edited >source");
    project.cwd = project.cwd.join("sub");
    let ran = project.exec(&["-e", "WHO=me"], "git status -s; echo $WHO >made; exit 3");
    assert_eq!((ran.status, &*ran.stdout), (3, " M ../source\n"));
    assert_eq!(project.read("made"), "me\n");
    let warm = project.exec(&[], "true");
    assert_eq!((warm.status, &*warm.stderr), (0, ""));
}

#[test]
fn without_a_repository_the_tree_is_where_the_config_is() {
    let mut project = bare();
    project.sh("rm -rf .git; mkdir sub");
    project.cwd = project.cwd.join("sub");
    assert_eq!(project.exec(&[], "cat ../source; touch made").ok(), "1\n");
    assert!(project.has("made"));
}

#[test]
fn no_sync_holds_head_and_nothing_that_it_does_ever_comes_back() {
    let project = Sandboxed::with_tasks("key: make, use: code, run: echo 1 >generated", "make");
    project.sh("echo edited >source; touch untracked");
    assert_eq!(
        project.exec(&["--no-sync"], "cat source; ls; rm lock; touch stray").ok(),
        "1\ngenerated\nlock\nsource\n"
    );
    assert!(!project.has("generated"));
    let ran = project.exec(&[], "cat source lock");
    assert!(ran.stdout == "edited\n1\n" && ran.stderr.contains("set aside 1"), "{ran:?}");
    assert_eq!(["generated", "lock", "stray"].map(|name| project.has(name)), [true, true, false]);
}

#[test]
fn a_sandbox_is_a_target_by_name_or_id() {
    let project = bare();
    project.exec(&[], "true").ok();
    for target in [project.newest("name"), project.newest("id")] {
        assert_eq!(project.guestctl(&["run", &target, "--", "cat", "source"]).ok(), "1\n");
    }
    project.guestctl(&["cp", "tree-main:lock", "copy"]).ok();
    assert_eq!(project.read("copy"), "1\n");
    assert_refused(&project.guestctl(&["info", "nothing"]), &["nothing", "sandbox list"]);
}

#[test]
fn state_of_format_1_still_opens() {
    let project = bare();
    let folder = project.path("state/sandboxes/0123456789ab");
    fs::create_dir_all(&folder).unwrap();
    let stored = include_str!("../../stored/sandbox-1.json");
    let root = project.cwd.canonicalize().unwrap();
    fs::write(folder.join("sandbox.json"), stored.replace("/project", root.to_str().unwrap()))
        .unwrap();
    let ran = project.exec(&[], "cat source");
    assert!(ran.stdout == "1\n" && ran.stderr == "guestctl: starting sandbox stored\n", "{ran:?}");
}
