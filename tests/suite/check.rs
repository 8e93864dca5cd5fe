//! `guestd check`, `--version` and completions. The guest tests cover a complete image.

use std::{fs, process::Command};

use guestd_tests::{Agent, Ran, binary, guestctl};

/// Checks a machine whose PATH has only `programs`.
fn check(programs: &[&str], prepare: impl FnOnce(&Agent)) -> Ran {
    let agent = Agent::builder().arguments(&["check"]).prepare();
    let path = agent.path("bin");
    fs::create_dir(&path).unwrap();
    for program in programs {
        std::os::unix::fs::symlink("/bin/sh", path.join(program)).unwrap();
    }
    fs::write(agent.path("config.toml"), format!("defaults.env.PATH = {path:?}")).unwrap();
    prepare(&agent);
    let ran = Ran::of(&mut agent.command());
    assert!(!agent.path("state").exists() && !agent.socket().exists(), "it changes nothing");
    ran
}

#[test]
fn what_is_optional_is_a_warning() {
    let report = check(&["sh"], |_| {}).ok();
    for line in [
        "ok       user",
        "ok       SHELL",
        "warning  sudo",
        "warning  PYTHON",
        "warning  NODE",
        " cgroup ",
    ] {
        assert!(report.contains(line), "{report}");
    }
}

#[test]
fn what_is_required_fails_the_check() {
    let ran = check(&[], |agent| fs::remove_dir(agent.workdir()).unwrap());
    assert!(ran.status == 1 && ran.stderr.contains("without: workdir, SHELL"), "{ran:?}");
    assert!(
        ran.stdout.contains("MISSING  workdir") && ran.stdout.contains("install -d"),
        "{ran:?}"
    );
}

#[test]
fn both_programs_tell_their_version() {
    for name in ["guestd", "guestctl"] {
        let version = Ran::of(Command::new(binary(name)).arg("--version")).ok();
        assert_eq!(version, format!("{name} {}\n", env!("CARGO_PKG_VERSION")));
    }
}

#[test]
fn completions_complete() {
    let script = |shell| Ran::of(guestctl().args(["completions", shell])).ok();
    let complete = "source /dev/stdin; COMP_WORDS=(guestctl image in) COMP_CWORD=2
        _guestctl guestctl in image; echo ${COMPREPLY[*]}";
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, script("bash")).unwrap();
    let mut bash = Command::new("bash");
    assert_eq!(
        Ran::of(bash.args(["-c", complete]).stdin(file.reopen().unwrap())).ok(),
        "install\n"
    );
    assert!(script("zsh").starts_with("#compdef guestctl"));
    assert!(script("fish").contains("complete -c guestctl"));
}
