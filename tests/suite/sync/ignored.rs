//! Ignored files travel neither way, whatever the sandbox does to the rules.

use std::fs;

use guestd_tests::{Agent, files_below};
use serde_json::json;

use super::{between, committed};

#[test]
fn ignored_files_stay_where_they_are() {
    let (agent, project) = committed("printf 'node_modules/\\n.env\\n' > .gitignore");
    project.sh("echo secret > .env; echo local > .git/info/exclude; echo l > local
        mkdir -p ~/.config/git cache; echo '*.swp' > ~/.config/git/ignore; echo s > a.swp; echo '*' > cache/.gitignore");
    assert_eq!(project.quietly("ls -A; mkdir node_modules cache; touch node_modules/m b.swp cache/c; git status -s --ignored | grep swp"), ".git\n.gitignore\n!! b.swp\n");
    project.quietly("true");
    assert_eq!(
        project.sh("ls -A . cache | xargs"),
        ".: .env .git .gitignore a.swp cache local cache: .gitignore\n"
    );
    assert!(agent.workdir().join("node_modules/m").exists());
}

#[test]
fn the_rules_are_gits() {
    let (agent, project) = committed(
        r#"printf '\xef\xbb\xbf*.o\r\n!keep.o\r\n/top\nbuild/\n**/deep/x\n\\#h\ntrail  \n{a,b}\n[0-9]?\n' > .gitignore
        mkdir sub; printf '!*.o\nonly\n' > sub/.gitignore"#,
    );
    project.sh("mkdir -p build sub/deep sub/build2; touch a.o keep.o top build/keep.o '#h' trail a '{a,b}' 1x only
        touch sub/{a.o,top,only,build,deep/x,deep/y}");
    project.quietly("true");
    let mut expected: Vec<_> = project
        .sh("git ls-files -co --exclude-standard")
        .lines()
        .map(std::path::PathBuf::from)
        .collect();
    expected.sort();
    assert_eq!(files_below(&agent.workdir()).into_keys().collect::<Vec<_>>(), expected);
}

#[test]
fn a_force_added_file_wins_over_the_sandboxs() {
    let (_agent, project) = committed("echo dist/ > .gitignore");
    project.quietly("mkdir dist; echo theirs > dist/app; echo other > dist/other");
    project.sh("mkdir dist; echo ours > dist/app; git add -f dist/app");
    let ran = project.run("cat dist/app dist/other; echo rebuilt > dist/app");
    assert_eq!(
        fs::read_to_string(format!("{}/dist/app", between(&ran.stderr, " in ", " there"))).unwrap(),
        "theirs\n"
    );
    assert_eq!((ran.ok(), project.sh("cat dist/*")), ("ours\nother\n".into(), "rebuilt\n".into()));
}

#[test]
fn a_file_that_becomes_ignored_survives_on_both_sides() {
    let (_agent, project) = committed("echo a > a");
    project.quietly("echo built > out");
    project.sh("echo out > .gitignore");
    assert_eq!(project.quietly("cat out; echo rebuilt > out"), "built\n");
    assert_eq!(project.read("out"), "built\n");
}

#[test]
fn a_secret_that_the_sandbox_unignores_is_neither_overwritten_nor_sent_until_accepted() {
    let (agent, mut project) = committed("echo .env > .gitignore");
    project.sh("echo secret > .env");
    let ran = project.run(": > .gitignore; echo theirs > .env");
    assert!(ran.status == 125 && ran.stderr.contains("conflict in .env"), "{ran:?}");
    assert_eq!(project.report("echo more >> .env").1["conflicts"][0]["reason"], "not_synced");
    assert_eq!(project.read(".env"), "secret\n");

    let other = Agent::start();
    project.sh("echo '*.o' >> .gitignore");
    for sandbox in [&agent, &other] {
        project.target = sandbox.address();
        let ran = project.run("! grep -r secret .");
        assert!(
            ran.status == 0
                && ran.stderr.contains("not sent: .env")
                && ran.stderr.contains("guestctl sync accept"),
            "{ran:?}"
        );
    }
    project.guestctl(&["sync", "accept"]).ok();
    assert_eq!(project.quietly("cat .env"), "secret\n");
}

#[test]
fn no_way_of_loosening_the_rules_gets_a_file_sent() {
    for trick in [
        "rm .gitignore",
        "echo '!*' > sub/.gitignore",
        "rm .gitignore; ln -s x .gitignore",
        "echo '!.env' >> .gitignore",
    ] {
        let (_agent, project) = committed("echo .env > .gitignore; mkdir sub; echo s > sub/s");
        project.run(trick).ok();
        project.sh("echo secret > sub/.env");
        assert_eq!(
            project.report("! test -e sub/.env").1["withheld"],
            json!(["sub/.env"]),
            "{trick}"
        );
    }
}

#[test]
fn once_the_user_has_put_the_rules_back_their_own_changes_count() {
    let (_agent, project) = committed("echo .env > .gitignore");
    project.sh("echo secret > .env");
    project.run(": > .gitignore").ok();
    project.sh("git checkout -q .gitignore");
    project.quietly("! test -e .env");
    project.sh(": > .gitignore");
    assert_eq!(project.quietly("cat .env"), "secret\n");
}
