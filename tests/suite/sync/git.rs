//! Git in the sandbox sees what the user's git sees, and the user's repository is only read.

use std::{fs, thread};

use guestd_tests::{Agent, Project};

use super::{assert_same_files, between, committed, plain};

const VIEW: &str = "git status --short; git rev-parse -q --verify HEAD || true; git branch --show-current
    git diff --no-color | grep '^[-+][^-+]' || true; git diff --cached --no-color | grep '^[-+][^-+]' || true
    git log --format=%H 2>/dev/null || true; git describe --tags 2>/dev/null || true";

#[track_caller]
fn assert_same_view(agent: &Agent, project: &Project) {
    assert_eq!(
        project.quietly(&format!("git fsck --no-dangling >/dev/null 2>&1; {VIEW}")),
        project.sh(VIEW)
    );
    assert_same_files(agent, project);
}

const GIT_FILES: &str = "find .git -printf '%p %s %T@ %C@\\n' | sort";

#[test]
fn staged_unstaged_and_untracked_changes_stay_apart_and_git_is_untouched() {
    let (agent, project) = committed("for f in a b c d e f; do echo $f > $f; done");
    project.sh("echo staged > a; echo staged > b; echo new > n; git add a b n; echo more >> b; echo unstaged > c
        git rm -q d; rm e; git mv f g; echo u > u; echo i > i; git add -N i; git tag -a v1 -m v1");
    let before = project.sh(GIT_FILES);
    let status = project.quietly("git status --short; echo made > made");
    project.run("rm made; touch c").ok();
    assert_eq!(project.sh(GIT_FILES), before);
    assert_eq!(status, "M  a\nMM b\n M c\nD  d\n D e\nR  f -> g\n A i\nA  n\n?? u\n");
    assert_same_view(&agent, &project);
    project.sh("git add -A");
    assert_same_view(&agent, &project);
}

#[test]
fn head_follows_commits_rebases_moves_and_detachment() {
    let (agent, project) = committed("echo a > a");
    for step in [
        "git checkout -qb topic; echo t > t; git add t; git commit -qm t",
        "git checkout -q main; echo m > m; git add m; git commit -qm m; git tag v1",
        "git checkout -q topic; git rebase -q main",
        "git reset -q --hard HEAD~2",
        "git branch -m topic/sub",
        "git checkout -q --detach main",
        "git checkout -q --orphan topic; git rm -qrf .; echo o > o",
    ] {
        project.sh(step);
        assert_same_view(&agent, &project);
    }
}

#[test]
fn a_shallow_clone_syncs_and_can_be_deepened() {
    let (agent, mut project) = committed("echo 1 > a");
    project.sh("for n in 2 3; do echo $n > a; git commit -qam $n; done; git clone -q --depth 1 file://$PWD ../shallow");
    project.cwd = project.path("shallow");
    assert_same_view(&agent, &project);
    project.sh("git fetch -q --unshallow");
    assert_same_view(&agent, &project);
}

#[test]
fn a_linked_worktree_syncs() {
    let (agent, mut project) = committed("echo a > a");
    project.sh("git worktree add -q ../linked -b side; cd ../linked; echo s > s; git add s");
    project.cwd = project.path("linked");
    assert_same_view(&agent, &project);
}

#[test]
fn a_repository_with_no_commit_syncs() {
    let (agent, project) = plain("git init -q; echo u > u");
    assert_same_view(&agent, &project);
    project.sh("echo s > s; git add s");
    assert_same_view(&agent, &project);
}

#[test]
fn other_formats_of_repository_and_index_sync() {
    let (agent, project) =
        plain("git init -q --object-format=sha256; echo a > a; git add a; git commit -qm a");
    project.sh(
        "echo b > b; git add b; git update-index --index-version 4 --split-index --untracked-cache",
    );
    assert_same_view(&agent, &project);
}

#[test]
fn files_outside_a_sparse_checkout_are_not_deletions() {
    let (agent, project) = committed("mkdir in out; echo i > in/i; echo o > out/o");
    project.quietly("true");
    for index in ["--no-sparse-index", "--sparse-index"] {
        project.sh(&format!("git sparse-checkout set {index} in"));
        assert_eq!(project.quietly("git status --short; ls"), "in\n");
        assert_same_view(&agent, &project);
    }
}

#[test]
fn submodule_content_syncs_like_any_other() {
    let (_agent, project) = committed("echo a > a");
    project.sh("git init -q ../lib; cd ../lib; echo lib > lib; echo '*.gen' > .gitignore; echo g > kept.gen
        git add -f .; git commit -qm lib; cd ../tree; git submodule -q add ../lib; git commit -qm sub
        echo edited > lib/lib; echo secret >> .git/modules/lib/info/exclude; echo s > lib/secret");
    assert_eq!(
        project.quietly("ls -A lib; cat lib/lib; echo back > lib/new; echo other > lib/secret"),
        ".gitignore\nkept.gen\nlib\nedited\n"
    );
    assert_eq!(
        (project.read("lib/new"), project.read("lib/secret")),
        ("back\n".into(), "s\n".into())
    );
}

#[test]
fn an_lfs_file_syncs_as_its_content() {
    let (_agent, project) =
        committed("git lfs install --local; git lfs track '*.bin'; echo large > a.bin");
    assert!(project.sh("git show HEAD:a.bin").contains("git-lfs"));
    assert_eq!(project.quietly("cat a.bin; echo larger > a.bin"), "large\n");
    assert_eq!(project.read("a.bin"), "larger\n");
}

#[test]
fn an_unresolved_merge_shows_its_markers() {
    let (agent, project) = committed("echo a > a");
    project.sh("git checkout -qb side; echo side > a; git commit -qam side; git checkout -q main
        echo main > a; git commit -qam main; ! git merge -q side");
    assert!(
        project
            .quietly("cat a; git status -s; git log -1 --format=%s MERGE_HEAD")
            .ends_with(">>>>>>> side\nUU a\nside\n")
    );
    project.sh("git merge --abort");
    assert_eq!(project.quietly("git rev-parse -q --verify MERGE_HEAD || echo none"), "none\n");
    assert_same_view(&agent, &project);
}

#[test]
fn settings_change_no_byte_run_no_hook_and_leak_no_password() {
    let (agent, project) = committed("printf '1\\n2\\n3\\n4\\n5\\n' > text");
    project.sh(r#"git config color.ui always; git config diff.noprefix true; git config core.autocrlf true
        git remote add origin https://me:hunter2@example.invalid/x; git config http.extraHeader 'Authorization: hunter2'
        rm text; git checkout -q text; touch -d 2020-01-01 text; git add text; printf 'a\r\nb\n' > mixed
        for h in pre-commit post-commit post-checkout post-index-change reference-transaction pre-auto-gc watch; do
            printf '#!/bin/sh\ntouch "%s/ran"\n' "$HOME" > .git/hooks/$h; chmod +x .git/hooks/$h; done
        git config core.fsmonitor .git/hooks/watch"#);
    assert_eq!(
        project
            .quietly(r"git status -s; cat mixed; printf 'x\ny\r\n' > made; sed -i s/5/five/ text"),
        "?? mixed\na\r\nb\n"
    );
    assert_eq!(
        (project.read("made"), project.read("text")),
        ("x\ny\r\n".into(), "1\r\n2\r\n3\r\n4\r\nfive\r\n".into())
    );
    assert!(!project.path("home/ran").exists());
    project.sh(&format!("! grep -r hunter2 {:?} {:?}", agent.workdir(), agent.path("state")));
}

#[test]
fn the_users_git_never_meets_a_lock_of_ours_nor_we_one_of_its() {
    let (agent, project) = committed("echo 0 > a");
    thread::scope(|scope| {
        let user = scope.spawn(|| {
            project.sh("for n in $(seq 40); do echo $n > f$n; git add f$n; git commit -qm $n; done")
        });
        while !user.is_finished() {
            project.quietly("git status -s >/dev/null");
        }
    });
    fs::write(project.cwd.join(".git/index.lock"), "").unwrap();
    assert_same_view(&agent, &project);
}

#[test]
fn history_made_in_the_sandbox_stays_there_under_a_ref() {
    let (agent, project) = committed("echo a > a");
    let head = project.sh("git rev-parse HEAD");
    project.quietly("echo b > b; git add b; git commit -qm 'made there'; git gc -q --prune=now");
    assert_eq!((project.sh("git rev-parse HEAD"), project.read("b")), (head, "b\n".into()));
    let kept = project.run("true").stderr;
    assert_eq!(
        project.quietly(&format!("git log -1 --format=%s {}", between(&kept, "there, at ", "\n"))),
        "made there\n"
    );
    assert_same_view(&agent, &project);
    project.quietly("rm -rf .git");
    assert_same_view(&agent, &project);
}
