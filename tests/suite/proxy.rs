//! `guestctl proxy`, with grpcurl and the library as its callers.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use guestd_tests::{Agent, Proxy, Ran, grpcurl, wait_until};

const ECHO: &str = r#"{"command":"echo through","text":true}"#;

fn on_socket(agent: &Agent, flags: &[&str]) -> Proxy {
    let listen = format!("unix:{}", agent.path("proxy.sock").display());
    Proxy::start(agent.guestctl_command(&["proxy", "TARGET", "--listen", &listen]).args(flags))
}

fn echo(proxy: &Proxy, flags: &[&str]) -> Ran {
    Ran::of(&mut grpcurl(flags, ECHO, &proxy.url(), "Exec/Run"))
}

#[test]
fn its_socket_is_private_and_goes_when_it_stops() {
    let agent = Agent::start();
    let (proxy, socket) = (on_socket(&agent, &[]), agent.path("proxy.sock"));
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(echo(&proxy, &[]).ok().contains(r#""through\n""#));
    assert!(proxy.stop().success() && !socket.exists());
}

#[test]
fn every_byte_and_status_passes_both_ways() {
    let agent = Agent::start();
    let proxy = on_socket(&agent, &[]);
    let input: String = (0..1_000_000).map(|number| format!("{number}\n")).collect();
    fs::write(agent.path("input"), &input).unwrap();
    let mut copy = agent.guestctl_command(&["run", &proxy.address, "-i", "--", "cat"]);
    assert!(Ran::of(copy.stdin(fs::File::open(agent.path("input")).unwrap())).ok() == input);

    let ran = Ran::of(&mut grpcurl(&[], r#"{"id":"absent"}"#, &proxy.url(), "Exec/Get"));
    assert!(ran.stderr.contains("Code: NotFound"), "{ran:?}");
}

#[test]
fn callers_show_the_proxys_token_and_the_proxy_shows_the_agents() {
    let mut agent = Agent::builder().arguments(&["--token-file", "agent-token"]).prepare();
    fs::write(agent.path("agent-token"), "0123456789abcdef-agent").unwrap();
    fs::write(agent.path("proxy-token"), "\u{feff}for-callers\r\n").unwrap();
    agent.restart();
    let mut command = agent.guestctl_command(&["proxy", "TARGET", "--listen", "tcp:127.0.0.1:0"]);
    command.args(["--access-token", "0123456789abcdef-agent", "--token-file"]);
    let proxy = Proxy::start(command.arg(agent.path("proxy-token")));

    for header in
        ["other: header", "authorization: Bearer ", "authorization: Bearer 0123456789abcdef-agent"]
    {
        let ran = echo(&proxy, &["-H", header]);
        assert!(ran.status != 0 && ran.stderr.contains("Unauthenticated"), "{ran:?}");
    }
    assert!(agent.logged("finished").is_empty());
    assert!(echo(&proxy, &["-H", "authorization: Bearer for-callers"]).ok().contains("through"));
}

#[test]
fn a_place_that_is_unsafe_or_taken_is_refused() {
    let agent = Agent::start();
    let (empty, config) = (agent.path("empty"), agent.path("config.toml"));
    fs::write(&empty, "\n").unwrap();
    for (flags, why) in [
        (&["tcp:127.0.0.1:0"][..], "add --token-file"),
        (&["tcp:127.0.0.1:0", "--token-file", empty.to_str().unwrap()], "the token must be"),
        (&["TARGET"], "another process listens there"),
        (&[&format!("unix:{}", config.display())], "other than a socket"),
    ] {
        let ran = agent.guestctl(&[&["proxy", "TARGET", "--listen"], flags].concat());
        assert!(ran.status == 125 && ran.stderr.contains(why), "{ran:?}");
    }
    assert!(config.is_file());
}

#[test]
fn a_lost_agent_is_unavailable_until_it_is_back() {
    let mut agent = Agent::start();
    let proxy = on_socket(&agent, &[]);
    let request = r#"{"command":"touch started; exec sleep 600"}"#;
    let mut command = grpcurl(&[], request, &proxy.url(), "Exec/Run");
    let caller = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the command runs", || agent.workdir().join("started").exists());
    agent.crash();
    for ran in [caller.wait_with_output().unwrap().into(), echo(&proxy, &[])] {
        assert!(ran.status != 0 && ran.stderr.contains("Unavailable"), "{ran:?}");
    }
    agent.restart();
    assert!(echo(&proxy, &[]).ok().contains("through"));
}
