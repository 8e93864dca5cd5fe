//! What the sandbox has of its own is never destroyed.

use std::path::Path;

use guestd_tests::{Project, files_below};

use super::{assert_same_files, between, committed};

fn unsynced(project: &Project, script: &str) -> String {
    project.guestctl(&["run", "TARGET", "--", "bash", "-euc", script]).ok()
}

fn listing(directory: &str) -> Vec<String> {
    let line = |(path, (_, content)): (std::path::PathBuf, (char, Vec<u8>))| {
        format!("{}={}", path.display(), String::from_utf8_lossy(&content).trim())
    };
    files_below(Path::new(directory)).into_iter().map(line).collect()
}

#[test]
fn a_first_sync_sets_aside_what_must_give_way_and_says_where() {
    let (_agent, project) = committed(
        "echo deps/ > .gitignore; for f in same other flat; do echo ours > $f; done; mkdir deep; echo ours > deep/x",
    );
    unsynced(&project, "echo ours > same; for f in other stray deep; do echo $f > $f; done; mkdir flat deps; echo y > flat/y
        echo dep > deps/d; git init -q; git -c user.name=x -c user.email=x@example.invalid commit -q --allow-empty -m theirs");
    let ran = project.run("git status -s; cat deps/d");
    assert_eq!(
        (ran.status, &ran.stdout[..], ran.stderr.lines().count()),
        (0, "dep\n", 1),
        "{ran:?}"
    );
    let aside = between(&ran.stderr, " in ", " there");
    assert_eq!(listing(aside), ["deep=deep", "flat/y=y", "other=other", "stray=stray"]);
    assert_eq!(unsynced(&project, &format!("git -C {aside} log --format=%s")), "theirs\n");
    assert_eq!(project.sh("git status -s"), "");
}

#[test]
fn changes_by_an_unsynced_command_are_set_aside_and_never_come_back() {
    let (agent, project) = committed("for f in a b c; do echo $f > $f; done");
    project.quietly("true");
    unsynced(&project, "echo edited > a; rm b; echo edited too > c; echo new > n");
    project.sh("git rm -q c");
    let ran = project.run("cat a b");
    assert_eq!(
        listing(between(&ran.stderr, " in ", " there")),
        ["a=edited", "c=edited too", "n=new"]
    );
    assert_eq!(project.sh("git status -s"), "D  c\n");
    assert_same_files(&agent, &project);
}

#[test]
fn files_that_the_user_stops_ignoring_do_not_pass_for_the_commands() {
    let (_agent, project) = committed("echo out > .gitignore");
    project.quietly("echo old > out");
    project.sh(": > .gitignore");
    assert_eq!(listing(between(&project.run("true").stderr, " in ", " there")), ["out=old"]);
    assert!(!project.has("out"));
}

#[test]
fn another_trees_unpulled_work_is_set_aside() {
    let (agent, first) = committed("echo a > a");
    let mut held = first.hold(&["--lease", "1ms"], "echo work > w");
    held.kill().and_then(|()| held.wait()).unwrap();
    let second = Project::committed(agent.address(), "echo b > b");
    let ran = second.run("true");
    assert_eq!(listing(between(&ran.stderr, "files, in ", " there")), ["w=work"]);
    assert_eq!(second.sh("ls"), "b\n");
    assert_same_files(&agent, &second);
}
