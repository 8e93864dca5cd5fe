//! Who chooses the provider, and the user's own programs as one.

use guestd_tests::binary;
use nix::sys::signal::Signal;

use super::*;

/// A fleet of one: an agent with a token, in the directory that guestctl gives the programs.
const FLEET: &str = r#"echo "$1 $GUESTD_SANDBOX_NAME $GUESTD_SANDBOX_MEMORY_MIB" >>"$(dirname "$0")/calls"
case $1 in
start)
    mkdir -p work; echo word >token
    "$2" --config /dev/null --listen unix:sock --state-dir state --workdir work --token-file token --user "$(id -u)" &
    echo $! >pid; ln -sfn "$PWD" "$(dirname "$0")/here"; echo "unix:$(dirname "$0")/here/sock"; echo word ;;
stop) kill "$(cat pid)"; while test -e sock; do sleep .05; done ;;
esac"#;

#[test]
fn the_command_provider_starts_stops_and_destroys_with_the_users_programs() {
    let project = bare();
    std::fs::write(project.path("fleet"), FLEET).unwrap();
    let line = |verb| {
        format!("{verb} = ['sh', {:?}, '{verb}', {:?}]\n", project.path("fleet"), binary("guestd"))
    };
    project.set_settings(&format!(
        "provider = 'command'\n[command]\n{}",
        ["start", "stop", "destroy"].map(line).concat()
    ));
    assert_eq!(project.exec(&[], "cat source").ok(), "1\n");
    project.sandbox(&["stop"]).ok();
    project.exec(&[], "true").ok();
    processes::signal(project.keeper(), Signal::SIGKILL);
    wait_until("it shows as stopped", || project.newest("state") == "STOPPED");
    project.sandbox(&["prune"]).ok();
    project.sandbox(&["destroy"]).ok();
    let calls = ["start", "stop", "start", "stop", "destroy"]
        .map(|verb| format!("{verb} tree-main 2048\n"));
    assert_eq!(project.sh("cat ../calls"), calls.concat());
}

#[test]
fn a_start_program_that_fails_is_quoted() {
    let project = bare();
    project.set_settings("[command]\nstart = ['sh', '-c', 'echo no room >&2; exit 3']\nstop = ['true']\ndestroy = ['true']");
    assert_refused(
        &project.exec(&["--provider", "command"], "true"),
        &["start program", "no room"],
    );
    assert_eq!(project.newest("state"), "FAILED");
}

#[test]
fn a_local_sandbox_is_used_only_when_asked_for() {
    let project = bare();
    project.set_settings("");
    let mut asked = project.guestctl_command(&["sandbox", "exec", "--", "true"]);
    Ran::of(asked.env("GUESTD_PROVIDER", "local")).ok();
    project.sh("mkdir ../bin; ln -s $(command -v git) ../bin");
    let mut without_qemu = project.guestctl_command(&["sandbox", "exec", "--", "true"]);
    assert_refused(
        &Ran::of(without_qemu.env("PATH", project.path("bin"))),
        &["apt install qemu-system"],
    );
    assert_refused(&project.exec(&["--provider", "docker"], "true"), &["qemu, command or local"]);
    assert_refused(
        &project.exec(&["--provider", "command"], "true"),
        &["[command]", "config.toml"],
    );
    assert_eq!(project.list().len(), 1);
}
