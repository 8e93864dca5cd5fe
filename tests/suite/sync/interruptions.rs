//! Connections break, agents restart and sandboxes are swapped in the middle of a sync.

use guestd_client::sync::{LocalTree, Options, Push, Session};
use guestd_tests::{Agent, Faults, Project, Ran, Relay};

use super::{assert_same_files, committed};

#[test]
fn a_directory_swapped_for_an_empty_one_deletes_nothing() {
    for swap in ["mv work old; mkdir work", "find work -mindepth 1 -delete"] {
        let (agent, project) = committed("echo a > a");
        project.sh("echo work > w");
        let held = project.hold(&[], "true");
        project.sh(&format!("cd {:?}; {swap}", agent.path("")));
        let ran = Ran::from(held.wait_with_output().unwrap());
        assert!(ran.status == 125 && ran.stderr.contains("sandbox was replaced"), "{ran:?}");
        assert_eq!(project.quietly("cat a w"), "a\nwork\n");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_sandbox_at_the_same_address_deletes_nothing() {
    let (mut agent, project) = committed("echo a > a");
    let tree = LocalTree::find(&project.cwd, project.path("state")).await.unwrap();
    let mut session = Session::open(&agent.client().await, tree, Options::default()).await.unwrap();
    session.push(Push::default()).await.unwrap();
    agent.crash();
    project.sh(&format!("cd {:?}; rm -r state work/a", agent.path("")));
    agent.restart();
    assert_eq!(session.finish().await.unwrap_err().kind(), "sandbox_replaced");
    assert_eq!(project.read("a"), "a\n");
}

#[test]
fn work_comes_back_after_the_agent_and_the_client_have_both_died() {
    let (mut agent, project) = committed("seq 9 > a");
    let mut held = project.hold(&[], "sed -i s/1/theirs/ a");
    held.kill().and_then(|()| held.wait()).unwrap();
    agent.crash();
    agent.restart();
    project.sh("sed -i s/9/ours/ a");
    assert_eq!(project.run("sed -n '1p;9p' a").ok(), "theirs\nours\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_cut_at_random_cost_only_time() {
    let agent = Agent::start();
    let relay = Relay::start(agent.socket(), Faults { cut: 25, ..Faults::default() });
    let project = Project::committed(relay.address(), "echo 0 > count");
    for round in 0..25 {
        project.sh(&format!("head -c 100000 /dev/urandom > from-host-{round}"));
        let script = "echo $(($(cat count) + 1)) > count; head -c 100000 /dev/urandom > from-guest";
        Ran::of(&mut project.synced(&["--connect-timeout", "60s"], script)).ok();
        assert_same_files(&agent, &project);
    }
    assert_eq!(project.read("count"), "25\n");
    assert!(relay.connections() > 35, "{}", relay.connections());
}

#[test]
fn an_agent_that_dies_while_replacing_a_file_leaves_no_temporary_one() {
    let dies_once = r#"mkdir died 2>/dev/null || exec "$@"
        exec strace -D -f -o /dev/null -e trace=renameat2 -e inject=renameat2:signal=KILL "$@""#;
    let mut agent = Agent::builder().wrapper(&["sh", "-c", dies_once, "sh"]).start();
    let project = Project::plain(agent.address(), "echo one > a");
    project.quietly("true");
    project.sh("echo two > a");
    assert_eq!(Ran::of(&mut project.synced(&["--reconnect-timeout", "0s"], "true")).status, 125);
    agent.crash();
    assert_eq!(std::fs::read_dir(agent.workdir()).unwrap().count(), 2);
    agent.restart();
    project.quietly("true");
    assert_same_files(&agent, &project);
}
