//! The agent's config file and flags.

use std::fs;

use guestd_tests::{Agent, AgentBuilder, Ran, shell};

#[track_caller]
fn assert_refused(agent: &Agent, words: &[&str]) {
    let ran = Ran::of(&mut agent.command());
    assert_eq!(ran.status, 1, "{ran:?}");
    assert!(words.iter().all(|word| ran.stderr.contains(word)), "{words:?}: {ran:?}");
}

#[test]
fn a_mistake_in_the_config_is_named_with_its_place_and_its_fix() {
    for (config, words) in [
        ("\nworkdri = '/x'", &["config.toml", "line 2", "workdri", "`workdir`"][..]),
        ("[limits]\nRecords = 5", &["line 2", "`records`"]),
        ("[defaults]\ntimeout = 30", &["line 2", "duration"]),
        ("[defaults]\nmax_output = 'lots'", &["line 2", "lots"]),
        ("listen = ['7070']", &["line 1", "vsock:PORT"]),
        ("log_format = 'xml'", &["text, json"]),
        ("[limits]\nrecords = 0", &["limits.records"]),
        ("[runtimes.ruby]\ncommand = []", &["runtimes.ruby.command", "{script}"]),
    ] {
        assert_refused(&Agent::builder().config(config).prepare(), words);
    }
    let agent = Agent::builder().prepare();
    fs::write(agent.path("config.toml"), b"\xff\xfeu\0s\0e\0r\0").unwrap();
    assert_refused(&agent, &["UTF-8"]);
}

#[tokio::test]
async fn a_config_saved_on_windows_reads_like_any_other_and_flags_beat_it() {
    let agent = Agent::with_config(
        "\u{feff}log_level = 'INFO'\r\nworkdir = '/'\r\n[defaults]\r\nmax_output = '1 mib'\r\n\
         [defaults.env]\r\nWORD = 'read'\r\n",
    );
    assert_eq!(shell(&agent.client().await, "echo $WORD ${PWD##*/}").await, "read work\n");
}

#[test]
fn it_refuses_what_would_be_unsafe_to_listen_on() {
    let listen = |address| AgentBuilder::default().arguments(&["--listen", address]);
    assert_refused(&listen("tcp:127.0.0.1:0").prepare(), &["needs a token", "--token-file"]);
    let agent = listen("unix:config.toml").prepare();
    assert_refused(&agent, &["other than a socket"]);
    assert!(agent.path("config.toml").exists());
    // In a network namespace of its own, so that a failure of this guard exposes nothing.
    for address in ["tcp:0.0.0.0:0", "tcp:[::]:0", "tcp:192.0.2.1:0"] {
        let builder = listen(address).arguments(&["--token-file", "token"]);
        let agent =
            builder.wrapper(&["unshare", "--user", "--map-current-user", "--net"]).prepare();
        fs::write(agent.path("token"), "word").unwrap();
        assert_refused(&agent, &["no TLS", "private link"]);
    }
}

#[tokio::test]
async fn a_second_agent_leaves_the_first_ones_socket_and_state_alone() {
    let agent = Agent::start();
    assert_refused(&agent, &["another process listens"]);
    let mut second = std::process::Command::new(guestd_tests::binary("guestd"));
    second.args(["--config", "config.toml", "--listen", "unix:other.sock", "--state-dir", "state"]);
    let ran = Ran::of(second.args(["--user", "0"]).current_dir(agent.path("")));
    assert!(ran.status == 1 && ran.stderr.contains("another guestd"), "{ran:?}");
    assert_eq!(shell(&agent.client().await, "echo fine").await, "fine\n");
}

#[test]
fn as_root_it_never_stands_in_for_a_missing_user() {
    let builder = Agent::builder().arguments(&["--user", "no-one"]);
    let agent = builder.wrapper(&["unshare", "--user", "--map-root-user"]).prepare();
    assert_refused(&agent, &["never falls back to root", "useradd"]);
}

#[tokio::test]
async fn without_root_it_runs_commands_as_itself_and_says_so() {
    let agent = Agent::builder()
        .arguments(&["--user", "buddy"])
        .wrapper(&["unshare", "--user", "--map-user=4321", "--map-group=4321"])
        .start();
    assert_eq!(shell(&agent.client().await, "id -u").await, "4321\n");
    assert!(agent.log().contains("started without root"));
}
