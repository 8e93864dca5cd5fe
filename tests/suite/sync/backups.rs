//! What a pull deletes or replaces can be restored.

use guestd_tests::files_below;
use serde_json::json;

use super::{between, committed};

#[test]
fn uncommitted_work_that_a_command_wipes_is_restored_by_the_line_that_says_so() {
    for (local, wipe) in [
        ("echo edited > a", "git stash -q"),
        ("echo staged > a; touch -d 2020-01-01 a; git add a", "git stash -q"),
        ("mkdir new; echo n > new/n; chmod 700 new/n; ln -s a link", "git clean -qfd"),
        ("echo edited > a; echo n > n", "rm -rf *"),
        ("echo edited > a", "rm a; mkdir a; echo x > a/x"),
    ] {
        let (_agent, project) = committed("echo a > a; mkdir d; echo b > d/b");
        project.sh(local);
        let before = files_below(&project.cwd);
        let ran = project.run(wipe);
        assert_eq!((ran.status, ran.stderr.lines().count()), (0, 1), "{ran:?}");
        assert_ne!(files_below(&project.cwd), before);
        project
            .guestctl(&between(&ran.stderr, "`guestctl ", "`").split(' ').collect::<Vec<_>>())
            .ok();
        assert_eq!(files_below(&project.cwd), before, "{wipe}");
    }
}

#[test]
fn a_restore_takes_paths_and_can_be_undone() {
    let (_agent, project) = committed("echo a > a");
    project.sh("echo first > one; echo second > two");
    project.quietly("echo 1 > one; echo 2 > two");
    let backups = project.guestctl(&["sync", "backups", "--output", "json"]).json();
    assert_eq!(backups[0]["files"], json!(["one", "two"]));
    let id = backups[0]["id"].as_str().unwrap();
    assert!(project.guestctl(&["sync", "backups"]).ok().contains(id));

    project.guestctl(&["sync", "restore", id, "./one"]).ok();
    assert_eq!(project.sh("cat one two"), "first\n2\n");
    project.guestctl(&["sync", "restore"]).ok();
    assert_eq!(project.sh("cat one two"), "1\n2\n");
    for wrong in [&["sync", "restore", "nope"][..], &["sync", "restore", id, "three"]] {
        let ran = project.guestctl(wrong);
        assert!(ran.status == 125 && ran.stderr.contains("guestctl sync backups"), "{ran:?}");
    }
}

#[test]
fn backups_work_from_another_file_system() {
    let (_agent, project) = committed("echo a > a");
    let state = tempfile::tempdir_in("/dev/shm").unwrap();
    project.sh(&format!("ln -s {:?} ../state; echo work > w; chmod 600 w", state.path()));
    project.run("rm w").ok();
    project.guestctl(&["sync", "restore"]).ok();
    assert_eq!(project.sh("cat w; stat -c %a w"), "work\n600\n");
}

#[test]
fn a_backup_is_kept_for_two_weeks() {
    let (_agent, project) = committed("echo a > a");
    project.run("rm a").ok();
    let count = || {
        project.guestctl(&["sync", "backups", "--output", "json"]).json().as_array().unwrap().len()
    };
    project.sh("touch -d '13 days ago' ../state/sync/backups/*");
    assert_eq!(count(), 1);
    project.sh("touch -d '15 days ago' ../state/sync/backups/*");
    assert_eq!(count(), 0);
    assert_eq!(project.sh("ls ../state/sync/backups"), "");
}
