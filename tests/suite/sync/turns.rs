//! Synced commands on one directory take turns.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use guestd_tests::Ran;

use super::committed;

#[test]
fn a_second_synced_command_waits_and_names_the_first_while_others_run_freely() {
    let (_agent, project) = committed("echo a > a");
    let first = project.hold(&[], "echo first > log");
    let mut second = project
        .synced(&[], "cat log late")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(second.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.contains("waiting for") && line.contains("echo first > log"), "{line}");
    assert_eq!(project.guestctl(&["run", "TARGET", "--", "cat", "log"]).ok(), "first\n");
    project.sh("echo late > late");
    Ran::from(first.wait_with_output().unwrap()).ok();
    assert_eq!(Ran::from(second.wait_with_output().unwrap()).ok(), "first\nlate\n");
}

#[test]
fn many_at_once_each_see_the_work_of_those_before() {
    let (_agent, project) = committed("echo 0 > count");
    let start = |_| {
        project
            .synced(&[], "echo $(($(cat count) + 1)) > count")
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    for mut run in (0..8).map(start).collect::<Vec<_>>() {
        assert!(run.wait().unwrap().success());
    }
    assert_eq!(project.read("count"), "8\n");
}

#[test]
fn a_command_whose_client_is_gone_is_killed_and_its_work_comes_back_first() {
    let (agent, project) = committed("echo a > a");
    let mut first = project.hold(
        &["--lease", "1s", "--id", "orphan"],
        "trap 'echo last > words; exit' TERM; echo work > a",
    );
    first.kill().and_then(|()| first.wait()).unwrap();
    assert_eq!(project.run("cat $LOCAL/a $LOCAL/words").ok(), "work\nlast\n");
    assert_eq!(
        agent.guestctl(&["exec", "status", "TARGET", "orphan", "--output", "json"]).json()["outcome"],
        "killed"
    );
}
