//! Files go in before the command and come back after it.

use std::fs;

use guestd_tests::Ran;
use serde_json::json;

use super::{assert_same_files, committed, plain};

#[test]
fn an_edit_undone_locally_is_undone_in_the_sandbox() {
    let (_agent, project) = committed("echo original > a");
    project.sh("echo edited > a");
    assert_eq!(project.quietly("cat a"), "edited\n");
    project.sh("git checkout -q a");
    assert_eq!(project.quietly("cat a"), "original\n");
}

#[test]
fn a_file_deleted_locally_does_not_come_back() {
    let (agent, project) = committed("echo a > a");
    project.sh("mkdir -p d/e; echo new > d/e/new");
    assert_eq!(project.quietly("cat d/e/new"), "new\n");
    project.sh("rm -r d");
    assert_eq!(project.quietly("ls"), "a\n");
    assert_same_files(&agent, &project);
}

#[test]
fn a_formatter_can_take_a_file_back_to_what_head_has() {
    let (_agent, project) = committed("echo tidy > a");
    project.sh("echo untidy > a");
    project.run("echo tidy > a").ok();
    assert_eq!(project.read("a"), "tidy\n");
}

#[test]
fn a_failed_command_gives_its_files_and_its_status() {
    let (_agent, project) = committed("echo a > a");
    assert_eq!(project.run("echo log > report; exit 7").status, 7);
    assert_eq!(project.read("report"), "log\n");
    assert_eq!(
        Ran::of(&mut project.synced(&["--timeout", "3s"], "echo late > report; sleep 600")).status,
        124
    );
    assert_eq!(project.read("report"), "late\n");
}

#[test]
fn files_come_back_when_the_reader_of_the_output_leaves() {
    let (_agent, project) = committed("echo a > a");
    let guestctl = guestd_tests::binary("guestctl");
    project.sh(&format!(
        "{guestctl:?} run {} --sync -- sh -c 'echo made > b; yes' | head -1",
        project.target
    ));
    assert_eq!(project.read("b"), "made\n");
}

const EVERY_CHANGE: &str = "mv old renamed; rm gone; rm file; mkdir file; echo in > file/in; rm -r dir; echo flat > dir
    chmod +x script; chmod -x tool; ln -s ../nowhere link; rm was-link; echo solid > was-link; : > empty
    ln -sf old became-link; head -c 3000000 /dev/urandom > binary; head -c 262144 /dev/zero > one-message";
const BEFORE: &str =
    "for f in old gone file script tool became-link; do echo $f > $f; done; chmod +x tool
    mkdir -p dir/deep; echo x > dir/deep/x; ln -s old was-link";

#[test]
fn every_kind_of_change_comes_back() {
    let (agent, project) = committed(BEFORE);
    project.quietly(EVERY_CHANGE);
    assert_same_files(&agent, &project);
    assert_eq!(
        project.sh("stat -c '%a %s' script tool binary; readlink link"),
        "755 7\n644 5\n644 3000000\n../nowhere\n"
    );
    assert_eq!(project.report("true").1["sent"], json!([]));
}

#[test]
fn every_kind_of_change_goes_in() {
    let (agent, project) = committed(BEFORE);
    project.quietly("true");
    project.sh(EVERY_CHANGE);
    assert_eq!(project.quietly("cat file/in dir"), "in\nflat\n");
    assert_same_files(&agent, &project);
}

#[test]
fn any_name_syncs_both_ways() {
    let make = |stem: &str| {
        format!(
            r#"for n in 'a b' $'new\nline' café -rf $'\xff\xfe' 'back\slash' '*' "$(printf %0250d 0)"; do
                   mkdir -p -- "$n"; echo "$n" > "./$n/$n""{stem}"; done"#
        )
    };
    let (agent, project) = committed(&make(""));
    project.sh(&make("1"));
    assert_eq!(project.quietly("git status -sz"), project.sh("git status -sz"));
    project.quietly(&make("2"));
    assert_same_files(&agent, &project);
    assert_eq!(guestd_tests::files_below(&project.cwd).len(), 24);
}

#[test]
fn a_run_from_a_subdirectory_syncs_the_whole_tree_and_starts_there() {
    let (agent, mut project) =
        committed("echo top > top; mkdir -p src/lib empty; echo l > src/lib/l");
    project.cwd = project.path("tree/src");
    assert_eq!(
        project.quietly("pwd; cat ../top; echo up > ../up"),
        format!("{}/src\ntop\n", agent.workdir().display())
    );
    assert_eq!(project.read("../up"), "up\n");
    assert_eq!(Ran::of(&mut project.synced(&["--cwd", "lib"], "ls")).ok(), "l\n");
    project.cwd = project.path("tree/empty");
    project.quietly("touch here");
    project.run("rm here").ok();
    assert!(project.cwd.is_dir(), "the user's shell is in it");
}

#[test]
fn a_change_that_keeps_size_and_mtime_is_seen() {
    let (_agent, project) = committed("echo one > a; touch -d 2020-01-01 a");
    project.quietly("true");
    project.quietly("true");
    for word in ["two", "six"] {
        project.sh(&format!("echo {word} > a; touch -d 2020-01-01 a"));
        assert_eq!(project.quietly("cat a"), format!("{word}\n"));
    }
    project.run("touch -r a ../time; echo ten > a; touch -r ../time a").ok();
    assert_eq!(project.read("a"), "ten\n");
}

#[test]
fn with_nothing_changed_no_mtime_moves_and_make_builds_nothing() {
    let (agent, project) = committed("echo in > in; printf 'out: in\\n\\tcp in out\\n' > Makefile");
    assert_eq!(project.quietly("make"), "cp in out\n");
    let times = || {
        project.sh(&format!(
            "find . {:?} -path '*/.git' -prune -o -printf '%p %T@ %C@\\n'",
            agent.workdir()
        ))
    };
    let before = times();
    assert_eq!(project.quietly("make"), "make: 'out' is up to date.\n");
    assert_eq!(times(), before);
    project.sh("echo again > in; touch -d 2001-01-01 in");
    assert_eq!(project.quietly("make"), "cp in out\n");
}

#[test]
fn only_the_executable_bit_travels() {
    let (_agent, project) =
        committed("echo k > key; echo s > script; chmod 600 key; chmod 640 script");
    project.quietly(
        "echo new > key; chmod 666 key; chmod 4777 script; echo t > tool; chmod 6777 tool",
    );
    assert_eq!(
        project.sh("stat -c %a key script; cat key; find tool -perm -100 ! -perm /6002"),
        "600\n750\nnew\ntool\n"
    );
}

#[test]
fn a_plain_directory_syncs_and_honours_gitignore() {
    let (agent, project) = plain("echo '*.log' > .gitignore; echo a > a; echo mine > my.log");
    assert_eq!(project.quietly("ls -A; echo b > b; echo theirs > their.log"), ".gitignore\na\n");
    assert_eq!(project.sh("ls -A"), ".gitignore\na\nb\nmy.log\n");
    assert!(agent.workdir().join("their.log").exists());
}

#[test]
fn json_lists_what_was_sent_received_and_in_conflict() {
    let (_agent, project) = committed("echo a > a; echo b > b; echo c > c");
    project.quietly("true");
    project.sh("echo 2 > a; rm c");
    let (status, report) =
        project.report("echo new > 'n\ne'; echo theirs > b; echo ours > $LOCAL/b");
    assert_eq!(
        (status, &report["sent"], &report["received"]),
        (125, &json!(["c", "a"]), &json!(["n\ne"]))
    );
    let conflict = &report["conflicts"][0];
    assert_eq!((&conflict["path"], &conflict["reason"]), (&json!("b"), &json!("both_changed")));
    assert_eq!(fs::read_to_string(conflict["saved"].as_str().unwrap()).unwrap(), "theirs\n");
}

#[test]
fn state_kept_inside_the_tree_is_no_part_of_it() {
    let (_agent, project) = plain("echo a > a");
    for _ in 0..2 {
        assert_eq!(
            Ran::of(project.synced(&[], "ls").env("GUESTD_HOME", project.cwd.join("state"))).ok(),
            "a\n"
        );
    }
}

#[test]
fn a_host_that_lost_its_state_sends_nothing_again() {
    let (_agent, project) = committed("seq 9 > a; echo b > b");
    project.quietly("true");
    project.sh("rm -r ../state b");
    let (status, report) = project.report("sed -i s/1/one/ a; sed -i s/9/nine/ $LOCAL/a");
    assert_eq!((status, &report["sent"], &report["merged"]), (0, &json!(["b"]), &json!(["a"])));
}
