//! What a command inherits, and what it does not.

use std::{fs, time::Duration};

use guestd_client::{Command, Outcome};
use guestd_tests::{Agent, processes::status_field, ran, shell};

/// An agent whose own parent left it in as odd a state as it could.
fn spoiled_agent() -> Agent {
    let spoil = "trap '' INT HUP PIPE CHLD; umask 077; ulimit -Sn 512; exec 7</dev/null; \
                 export LEAK=1 LANG=C LC_ALL=C; exec env --block-signal=USR1 \"$@\"";
    Agent::builder().wrapper(&["bash", "-c", spoil, "bash"]).start()
}

#[tokio::test]
async fn nothing_of_the_agents_own_state_leaks() {
    let agent = spoiled_agent();
    let client = agent.client().await;
    let argv = async |argv: &[&str]| ran(&client, Command::argv(argv.iter().copied())).await.ok();
    let masks = argv(&["grep", "-E", "^(SigBlk|SigIgn|Umask)", "/proc/self/status"]).await;
    assert_eq!(masks, "Umask:\t0022\nSigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
    assert_eq!(argv(&["ls", "/proc/self/fd"]).await, "0\n1\n2\n3\n", "3 is the listing itself");
    assert_eq!(argv(&["readlink", "/proc/self/fd/0"]).await, "/dev/null\n");
    assert_eq!(argv(&["locale", "charmap"]).await, "UTF-8\n");

    let variables = argv(&["env"]).await;
    let names = variables.lines().filter_map(|line| line.split('=').next());
    let names: Vec<_> = names.filter(|&name| name != "GUESTD_TREE").collect();
    assert_eq!(
        names,
        ["HOME", "LANG", "LOGNAME", "PATH", "PWD", "PYTHONUNBUFFERED", "SHELL", "USER"]
    );
    assert!(shell(&client, "ulimit -n").await.trim().parse::<u64>().unwrap() >= 4096);
    assert_eq!(ran(&client, Command::source("exit 6")).await.status, 6);
    let entry = shell(&client, "getent passwd $(id -u) | cut -d: -f1,6").await;
    assert_eq!(shell(&client, "echo $USER:$HOME").await, entry);
}

#[tokio::test]
async fn the_agent_and_its_commands_keep_the_cpus_that_it_was_given() {
    let cpus_of = |pid| status_field(pid, "Cpus_allowed_list").unwrap();
    let all = cpus_of(std::process::id());
    for cpus in [&all, all.rsplit([',', '-']).next().unwrap()] {
        let agent = Agent::builder().wrapper(&["taskset", "--cpu-list", cpus]).start();
        let client = agent.client().await;
        let show = Command::argv(["sed", "-n", r"s/^Cpus_allowed_list:\t//p", "/proc/self/status"]);
        for _ in 0..20 {
            assert_eq!(ran(&client, show.clone()).await.ok().trim_end(), cpus);
            assert_eq!(cpus_of(agent.pid()), cpus);
        }
    }
}

#[tokio::test]
async fn a_request_beats_the_configs_defaults() {
    let agent = Agent::with_config(
        "[defaults]\nenv = { A = 'config', B = 'config' }\ntimeout = '300ms'\nmax_output = '400B'",
    );
    let client = agent.client().await;
    fs::create_dir(agent.workdir().join("below")).unwrap();
    let patient = |source: &str| Command::source(source).timeout(Duration::ZERO);
    let command = patient("echo $A $B ${PWD##*/}").env("B", "request").cwd("below");
    assert_eq!(ran(&client, command).await.ok(), "config request below\n");

    let slow = client.output(Command::source("sleep 600")).await.unwrap();
    assert_eq!(slow.record.outcome(), Outcome::TimedOut);
    assert_eq!(ran(&client, patient("sleep 0.6")).await.status, 0);
    assert_eq!(client.output(patient("seq 1000")).await.unwrap().stdout.len(), 400);
    assert_eq!(client.output(patient("seq 1000").max_output(0)).await.unwrap().stdout.len(), 3893);
}

#[tokio::test]
async fn variables_are_neither_recorded_nor_logged() {
    let mut agent = Agent::builder().arguments(&["--log-level", "debug"]).start();
    let client = agent.client().await;
    let command = Command::source("test -n \"$KEY\"").env("KEY", "hunter-two");
    let record = client.output(command).await.unwrap().record;
    assert_eq!(record.exit_code, Some(0));
    let refusal = client.output(Command::source("true").env("KEY=hunter-two", "")).await;
    assert!(!format!("{record:?} {refusal:?}").contains("hunter-two"));
    agent.stop();
    let mut grep = std::process::Command::new("grep");
    assert_eq!(
        grep.args(["-r", "hunter-two"]).arg(agent.path("")).status().unwrap().code(),
        Some(1)
    );
}

#[tokio::test]
async fn a_request_can_forbid_new_privileges() {
    let agent = Agent::start();
    let command = Command::source("grep NoNewPrivs /proc/self/status").no_new_privileges();
    assert_eq!(ran(&agent.client().await, command).await.ok(), "NoNewPrivs:\t1\n");
}
