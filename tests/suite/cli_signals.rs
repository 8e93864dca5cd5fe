//! A waiting guestctl stands in for its command.

use std::{
    io::{BufRead, BufReader, Read},
    process::{Child, ChildStdout, Command, Stdio},
};

use guestd_tests::{Agent, Ran, binary, processes};
use nix::sys::signal::Signal;

/// Returns once the command has printed a line.
fn waiting(agent: &Agent, source: &str) -> (Child, BufReader<ChildStdout>) {
    let arguments =
        ["exec", "command", "TARGET", "--id", "it", "--reconnect-timeout", "1s", "--wait", source];
    // guestctl honours nohup, under which the tests themselves may run.
    let mut command = Command::new("env");
    command.arg("--default-signal").arg(binary("guestctl"));
    command.args(agent.guestctl_command(&arguments).get_args());
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    stdout.read_line(&mut String::new()).unwrap();
    (child, stdout)
}

#[test]
fn int_term_and_hup_reach_the_remote_command() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let agent = Agent::start();
        let source =
            format!("trap 'echo caught; exit 7' {signal}; echo ready; while :; do sleep .05; done");
        let (mut guestctl, mut stdout) = waiting(&agent, &source);
        processes::signal(guestctl.id(), signal);
        let mut rest = String::new();
        stdout.read_to_string(&mut rest).unwrap();
        assert_eq!((&*rest, guestctl.wait().unwrap().code()), ("caught\n", Some(7)), "{signal}");
    }
}

#[test]
fn a_signal_gets_through_while_the_output_is_blocked() {
    let agent = Agent::start();
    let (mut guestctl, stdout) = waiting(&agent, "exec yes");
    processes::signal(guestctl.id(), Signal::SIGINT);
    assert_eq!(agent.guestctl(&["exec", "status", "TARGET", "it", "--wait"]).status, 130);
    drop(stdout);
    guestctl.wait().unwrap();
}

#[test]
fn a_closed_pipe_ends_the_command_as_it_would_a_local_one() {
    let agent = Agent::start();
    let (mut guestctl, _) = waiting(&agent, "exec yes");
    assert_eq!(guestctl.wait().unwrap().code(), Some(141));
    assert_eq!(agent.guestctl(&["exec", "status", "TARGET", "it", "--wait"]).status, 141);
}

#[test]
fn closed_standard_streams_are_like_dev_null() {
    let agent = Agent::start();
    let source = "wc -c >read; seq 100000; seq 100000 >&2; exit 7";
    let arguments = ["run", "TARGET", "-i", "--", "sh", "-c", source];
    for closed in ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"] {
        let mut command = Command::new("sh");
        command.args(["-c", &format!(r#"exec "$0" "$@" {closed}"#)]).arg(binary("guestctl"));
        command.args(agent.guestctl_command(&arguments).get_args()).stdin(Stdio::null());
        assert_eq!(Ran::of(&mut command).status, 7, "{closed}");
        assert_eq!(agent.guestctl(&["run", "TARGET", "--", "cat", "read"]).ok(), "0\n");
    }
}

#[test]
fn a_stream_that_ends_without_a_result_is_never_a_success() {
    for end in [Agent::crash, |agent: &mut Agent| assert!(agent.stop().success())] {
        let mut agent = Agent::start();
        let (mut guestctl, _stdout) = waiting(&agent, "trap 'exit 0' TERM; echo; sleep 20 & wait");
        end(&mut agent);
        assert_eq!(guestctl.wait().unwrap().code(), Some(125));
    }
}
