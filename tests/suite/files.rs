//! The Files service and `guestctl cp`.

use std::{fs, process::Command};

use futures_util::{TryStreamExt, stream};
use guestd_client::proto::{
    FileKind, Piece, Pieces, Totals, UploadRequest, UploadTarget, files_client::FilesClient,
    upload_request::Step,
};
use guestd_tests::{Agent, Project, Ran, binary, wait_until};

fn start(script: &str) -> (Agent, Project) {
    let agent = Agent::start();
    let project =
        Project::plain(agent.address(), &format!("ln -s {:?} ../guest; {script}", agent.workdir()));
    (agent, project)
}

#[track_caller]
fn cp(project: &Project, arguments: &str) -> Ran {
    project.guestctl(&["cp"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
}

#[test]
fn a_directory_goes_there_and_back_with_its_modes_times_and_links() {
    let (_agent, project) = start(
        r"mkdir -p d/empty d/locked d/.git; echo k > d/key; echo x > d/locked/x; : > d/$'odd\n\xff'; echo c > d/.git/config
        ln -s /etc/passwd d/out; ln -s nowhere d/dangling; head -c 1000000 /dev/urandom > d/big
        chmod 600 d/key; chmod 775 d/big; touch -hd 2020-02-02 d/* d; chmod 555 d/locked",
    );
    let totals = cp(&project, "d TARGET:new/copy --output json").json();
    assert_eq!((&totals["files"], &totals["bytes"]), (&7.into(), &1_000_024.into()));
    cp(&project, "TARGET:new/copy back").ok();
    let describe = |top: &str| {
        project.sh(&format!("cd {top}; find . -printf '%p %y %m %T@ %l\\n' | sort; cksum big"))
    };
    assert_eq!([describe("../guest/new/copy"), describe("back")], [describe("d"), describe("d")]);
    project.sh("chmod -R u+w . ../guest/");
}

#[test]
fn an_existing_destination_needs_merge_or_replace() {
    let (_agent, project) = start(
        "mkdir d; echo new > d/a; for top in ../guest .; do mkdir $top/e; echo old > $top/e/a; echo old > $top/e/b; chmod 750 $top/e; done; cp -r d ../guest/",
    );
    for (paths, result) in [("d TARGET:e", "../guest/e"), ("TARGET:d e", "e")] {
        let contents = || {
            project.sh(&format!("cd {result}; grep . *; stat -c %a .; ls -A .. | grep tmp || true"))
        };
        let refused = cp(&project, paths);
        assert!(
            refused.status == 125
                && refused.stderr.contains("--merge")
                && refused.stderr.contains("--replace"),
            "{refused:?}"
        );
        assert_eq!(contents(), "a:old\nb:old\n750\n");
        cp(&project, &format!("{paths} --merge")).ok();
        assert_eq!(contents(), "a:new\nb:old\n750\n");
        cp(&project, &format!("{paths} --replace")).ok();
        assert_eq!(contents(), "new\n755\n");
    }
    assert_eq!(cp(&project, "d/a TARGET:e/a").status, 125);
    cp(&project, "d/a TARGET:e/a --replace").ok();
}

#[test]
fn a_slash_or_a_directory_means_into_it() {
    let (_agent, project) =
        start("echo f > f; mkdir d ../guest/there; echo x > d/x; echo keep > ../guest/there/keep");
    for arguments in [
        "f TARGET:there --replace",
        "d TARGET:there/",
        "d/ TARGET:made/",
        "d/. TARGET:there --merge",
        "f TARGET:",
        "TARGET:there/keep .",
    ] {
        cp(&project, arguments).ok();
    }
    assert_eq!(
        project.sh("cat keep; cd ../guest; find . -type f | sort | xargs"),
        "keep\n./f ./made/d/x ./there/d/x ./there/f ./there/keep ./there/x\n"
    );
}

#[test]
fn a_download_follows_no_link_enters_no_git_directory_and_drops_setuid() {
    let (_agent, project) = start("mkdir -p d/.git outside ../guest/{a/link,b/.git}; ln -s ../outside d/link; echo mine > d/.git/config
        cd ../guest; echo evil | tee a/link/x b/.git/config tool; chmod 4755 tool");
    assert_eq!(
        [cp(&project, "TARGET:a d --merge").status, cp(&project, "TARGET:b d --merge").status],
        [125, 125]
    );
    cp(&project, "TARGET:tool tool").ok();
    assert_eq!(project.sh("ls outside; cat d/.git/config; stat -c %a tool"), "mine\n755\n");
}

#[test]
fn mistakes_are_named() {
    let (_agent, project) = start("echo f > f; mkdir d; mkfifo d/pipe");
    for (arguments, message) in [
        ("missing TARGET:x", "missing: No such file"),
        ("TARGET:missing x", "missing: No such file"),
        ("f g", "TARGET:/path"),
        ("TARGET:a TARGET:b", "TARGET:/path"),
        ("f TARGET:x --user nobody-at-all", "nobody-at-all"),
    ] {
        let ran = cp(&project, arguments);
        assert!(ran.status == 125 && ran.stderr.contains(message), "{arguments}: {ran:?}");
    }
    assert_eq!(project.sh("ls -A . ../guest/ | xargs"), ".: d f ../guest/:\n");
    assert!(cp(&project, "d TARGET:d").stderr.contains("left out 1"));
}

#[tokio::test]
async fn an_upload_that_is_cut_short_or_strays_leaves_nothing() {
    let (agent, project) = start("echo old > ../guest/f");
    let piece = |kind: FileKind, path: &str| Piece {
        kind: kind.into(),
        path: path.to_owned().into(),
        mode: 0o755,
        data: "..".into(),
        ..Piece::default()
    };
    let top = || piece(FileKind::Directory, "");
    for (pieces, ends) in [
        (vec![piece(FileKind::File, "")], false),
        (vec![top(), piece(FileKind::File, "a")], false),
        (vec![Piece { more: true, ..piece(FileKind::File, "") }], true),
        (vec![top(), piece(FileKind::File, "../x")], true),
        (vec![top(), piece(FileKind::Symlink, "up"), piece(FileKind::File, "up/x")], true),
    ] {
        let target = Step::Target(UploadTarget {
            path: "f".into(),
            if_exists: 2,
            ..UploadTarget::default()
        });
        let steps = [target, Step::Pieces(Pieces { pieces })]
            .into_iter()
            .chain(ends.then_some(Step::End(Totals::default())));
        let requests = stream::iter(steps.map(|step| UploadRequest { step: Some(step) }));
        let status =
            FilesClient::new(agent.client().await.channel()).upload(requests).await.unwrap_err();
        assert_eq!(status.code(), tonic::Code::InvalidArgument, "{status}");
        assert_eq!(project.sh("cd ../guest; ls -A; cat f"), "f\nold\n");
    }
}

#[tokio::test]
async fn paths_can_be_described_listed_made_and_removed() {
    let (agent, project) =
        start("cd ../guest; mkdir many; touch many/{1..2500}; ln -s many link; echo four > f");
    let files = agent.client().await.files();
    let (file, link) = (files.stat("f").await.unwrap(), files.stat("link").await.unwrap());
    assert_eq!(
        (file.kind(), file.size, file.mode, link.kind(), &link.link_target[..]),
        (FileKind::File, 5, 0o644, FileKind::Symlink, "many")
    );
    assert_eq!(
        files.list("many").await.unwrap().try_collect::<Vec<_>>().await.unwrap().len(),
        2500
    );
    for _ in 0..2 {
        assert_eq!(files.make_directory("a/b/c").await.unwrap().kind(), FileKind::Directory);
    }
    assert_eq!(files.stat("nothing").await.unwrap_err().kind(), "not_found");
    for (path, recursive) in
        [("a", false), ("", true), (".", true), ("a/..", true), ("nothing", true)]
    {
        assert!(files.remove(path, recursive).await.is_err(), "{path}");
    }
    files.remove("link/", true).await.unwrap();
    files.remove("a", true).await.unwrap();
    assert_eq!(project.sh("cd ../guest; ls; ls many | wc -l"), "f\nmany\n2500\n");
}

#[test]
fn a_large_file_needs_little_memory_at_either_end() {
    let (agent, project) = start("truncate -s 400M big");
    for arguments in ["big TARGET:big", "TARGET:big back"] {
        let arguments = arguments.replace("TARGET", &project.target);
        let peak = project
            .sh(&format!("/usr/bin/time -f %M {:?} cp {arguments} 2>&1", binary("guestctl")));
        assert!(peak.trim().parse::<u32>().unwrap() < 64 << 10, "{peak} KiB");
    }
    project.sh("cmp big back");
    let status = fs::read_to_string(format!("/proc/{}/status", agent.pid())).unwrap();
    let peak: u32 =
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    assert!(peak < 64 << 10, "{peak} KiB");
}

#[test]
fn a_long_copy_shows_progress_on_a_terminal() {
    let (agent, project) = start("truncate -s 1T endless");
    let (screen, copy) = (
        project.path("screen"),
        format!("exec {:?} cp endless {}:endless", binary("guestctl"), project.target),
    );
    let mut script = project.inside(Command::new("script"));
    script
        .args(["-qfc", &format!("stty cols 100; echo $$ > ../pid; {copy}")])
        .arg(&screen)
        .env("TERM", "xterm");
    let mut terminal = script
        .stdin(std::process::Stdio::piped())
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let shown = || fs::read_to_string(&screen).is_ok_and(|screen| screen.contains("/1.00 TiB"));
    // It gives up after a few GiB, rather than fill the disk.
    let written = || {
        fs::read_to_string(format!("/proc/{}/io", agent.pid()))
            .unwrap()
            .split("wchar: ")
            .nth(1)
            .unwrap()
            .lines()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    wait_until("the bar shows", || shown() || written() > 4 << 30);
    project.sh("kill -9 $(cat ../pid)");
    terminal.wait().unwrap();
    assert!(shown());
    assert_eq!(project.sh("ls -A ../guest/"), "");
}
