//! A local edit made while the command runs is never lost.

use std::fs;

use super::{assert_same_files, between, committed, plain};

const BOTH_EDIT: &str = "sed -i s/^2$/theirs/ $f; sed -i s/^8$/ours/ $LOCAL/$f";
const MERGED: &str = "1\ntheirs\n3\n4\n5\n6\n7\nours\n9\n";

#[test]
fn edits_to_different_lines_are_both_kept_wherever_the_file_came_from() {
    // Enough files that the originals of committed ones are left to git.
    let (agent, project) = committed("touch $(seq 300); seq 9 > committed; touch -d 2020-01-01 *");
    project.sh("seq 10 18 | cat - <(seq 9) > untracked");
    project.quietly("seq 20 28 | cat - <(seq 9) > generated");
    let ran = project.run(&format!("for f in committed untracked generated; do {BOTH_EDIT}; done"));
    assert!(ran.status == 0 && ran.stderr.contains("merged your edits"), "{ran:?}");
    for name in ["committed", "untracked", "generated"] {
        assert!(project.read(name).ends_with(MERGED), "{name}");
    }
    project.quietly("true");
    assert_same_files(&agent, &project);
}

#[test]
fn edits_merge_without_a_repository_and_with_converted_line_ends() {
    let (_agent, project) = plain("seq 9 > a");
    project.run(&format!("f=a; {BOTH_EDIT}; chmod +x a")).ok();
    assert_eq!(project.sh("test -x a; cat a"), MERGED);

    let (_agent, project) =
        committed("touch $(seq 300); seq 9 > a; echo 'a eol=crlf' > .gitattributes");
    project.sh("rm a; git checkout -q a; touch -d 2020-01-01 a; git add a");
    project.run("sed -i s/2/theirs/ a; sed -i s/8/ours/ $LOCAL/a").ok();
    assert_eq!(project.read("a"), MERGED.replace('\n', "\r\n"));
}

#[test]
fn edits_to_the_same_lines_keep_ours_save_theirs_and_exit_125() {
    let (_agent, project) = committed("echo a > a; echo b > b");
    let ran = project.run("echo theirs > a; echo ours > $LOCAL/a; echo fine > b");
    assert!(ran.status == 125 && ran.stderr.contains("conflict in a:"), "{ran:?}");
    assert_eq!(fs::read_to_string(between(&ran.stderr, "version is ", "\n")).unwrap(), "theirs\n");
    assert_eq!(project.quietly("cat a b"), "ours\nfine\n");
}

#[test]
fn every_other_clash_leaves_the_local_side_as_it_is() {
    for (theirs, ours) in [
        ("rm a", "echo ours > a"),
        ("echo theirs > a", "rm a"),
        ("echo theirs > new", "echo ours > new"),
        ("echo theirs > new", "mkdir new; echo ours > new/x"),
        ("mkdir new; echo theirs > new/x", "echo ours > new"),
        ("mkdir new; echo theirs > new/x", "ln -s .. new"),
        ("rm a; mkdir a; echo theirs > a/x", "echo ours > a"),
        ("ln -sf x a", "echo ours >> a"),
        ("printf 'x\\0' >> a", "sed -i 1d a"),
    ] {
        let (agent, project) = committed("seq 9 > a");
        let ran = project.run(&format!("{theirs}; cd $LOCAL; {ours}; cp -a . ../expected"));
        assert!(ran.status == 125 && ran.stderr.contains("conflict in"), "{theirs}: {ran:?}");
        project.sh("diff -r --no-dereference . ../expected; ! test -e ../x");
        project.quietly("true");
        assert_same_files(&agent, &project);
    }
}

#[test]
fn the_same_change_on_both_sides_is_no_conflict() {
    let (_agent, project) = committed("echo a > a; echo b > b");
    project.quietly("for d in . $LOCAL; do echo same > $d/a; rm $d/b; echo n > $d/n; done");
}

#[test]
fn an_ignored_file_keeps_its_directory_from_becoming_a_file() {
    let (_agent, project) =
        committed("echo .env > .gitignore; mkdir d; echo x > d/x; echo secret > d/.env");
    assert_eq!(project.report("rm -r d; echo flat > d").1["conflicts"][0]["reason"], "in_the_way");
    assert_eq!(project.read("d/.env"), "secret\n");
}
