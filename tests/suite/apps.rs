//! Apps: commands that the agent keeps running.

use guestd_tests::{Agent, Ran, processes::is_alive, wait_until};
use serde_json::{Value, json};

fn app(agent: &Agent, action: &str, rest: &[&str]) -> Ran {
    agent.guestctl(&[&["app", action, "TARGET"], rest].concat())
}

fn status(agent: &Agent, name: &str) -> Value {
    app(agent, "status", &[name, "--output", "json"]).json()
}

/// The process id that the latest run of `web` has printed.
fn pid(agent: &Agent) -> u32 {
    wait_until("the app has printed", || app(agent, "logs", &["web"]).stdout.ends_with('\n'));
    app(agent, "logs", &["web"]).ok().trim().parse().unwrap()
}

#[test]
fn an_app_starts_at_every_boot_until_it_is_stopped_or_removed() {
    let mut agent = Agent::start();
    app(&agent, "add", &["web", "echo $$; exec sleep $TIME", "-e", "TIME=600"]).ok();
    let first = pid(&agent);
    assert_eq!(status(&agent, "web")["run"]["labels"], json!({"guestd.app": "web"}));

    agent.stop();
    agent.restart();
    wait_until("it runs again", || status(&agent, "web")["state"] == "RUNNING");
    let second = pid(&agent);
    assert!(is_alive(second) && !is_alive(first));

    app(&agent, "stop", &["web"]).ok();
    assert!(!is_alive(second));
    agent.stop();
    agent.restart();
    assert_eq!(status(&agent, "web")["state"], "STOPPED");

    app(&agent, "start", &["web"]).ok();
    let third = pid(&agent);
    app(&agent, "remove", &["web"]).ok();
    assert!(!is_alive(third));
    agent.stop();
    agent.restart();
    assert_eq!(app(&agent, "list", &["--output", "json"]).json(), json!([]));
}

#[test]
fn an_app_that_ends_is_restarted_after_ever_longer_pauses_and_is_no_activity() {
    let agent = Agent::start();
    app(&agent, "add", &["steady", "--", "sleep", "600"]).ok();
    app(&agent, "add", &["flaky", "date +%s%3N >> starts; exit 3"]).ok();
    wait_until("four runs", || status(&agent, "flaky")["restarts"].as_u64() >= Some(4));
    let starts = std::fs::read_to_string(agent.workdir().join("starts")).unwrap();
    let starts: Vec<u64> = starts.lines().map(|line| line.parse().unwrap()).collect();
    for (pair, least) in starts.windows(2).zip([250, 500, 1000]) {
        assert!(pair[1] - pair[0] >= least, "{starts:?}");
    }
    let info = agent.guestctl(&["info", "TARGET", "--output", "json"]).json();
    assert!(info["idle_ms"].as_u64() >= Some(1750), "{info}");
}

#[test]
fn bad_apps_are_refused_with_the_fix() {
    let agent = Agent::start();
    app(&agent, "add", &["web", "sleep 600"]).ok();
    let run = status(&agent, "web")["run"]["id"].clone();
    app(&agent, "add", &["web", "sleep 600"]).ok();
    assert_eq!(status(&agent, "web")["run"]["id"], run);
    for (action, rest, words) in [
        ("add", &["web", "sleep 601"][..], "--replace"),
        ("add", &["../web", "true"], "cannot name an app"),
        ("stop", &["wbe"], "guestctl app list"),
    ] {
        let ran = app(&agent, action, rest);
        assert!(ran.status == 125 && ran.stderr.contains(words), "{ran:?}");
    }
    app(&agent, "add", &["web", "sleep 601", "--replace"]).ok();
    assert_eq!(status(&agent, "web")["command"], "sleep 601");
    let homeless = app(&agent, "add", &["lost", "true", "--cwd", "missing"]);
    assert!(homeless.stderr.contains("missing"), "{homeless:?}");
}
