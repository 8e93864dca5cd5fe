//! Pushing and pulling as separate steps, as setting up a sandbox does.

use guestd_client::{
    Client, Command,
    sync::{LocalTree, Options, Push, Session},
};
use guestd_tests::{Agent, Project, processes::memory_bytes, wait_until};

use super::committed;

async fn tree(project: &Project) -> LocalTree {
    LocalTree::find(&project.cwd, project.path("state")).await.unwrap()
}

async fn run(client: &Client, session: &Session, script: &str) -> String {
    let output = client.output(session.command(Command::source(script))).await.unwrap();
    assert_eq!(output.record.exit_code, Some(0), "{output:?}");
    String::from_utf8(output.stdout.to_vec()).unwrap()
}

#[tokio::test]
async fn several_commands_and_pulls_share_one_turn_in_a_chosen_directory() {
    let (agent, project) = committed("echo a > a");
    let (client, options) =
        (agent.client().await, Options { directory: Some("in/here".into()), ..Options::default() });
    let mut session = Session::open(&client, tree(&project).await, options).await.unwrap();
    session.push(Push::default()).await.unwrap();
    assert_eq!(
        run(&client, &session, "echo 1 > a; pwd").await.trim(),
        agent.workdir().join("in/here").to_str().unwrap()
    );
    session.pull().await.unwrap();
    assert_eq!(project.read("a"), "1\n");
    run(&client, &session, "echo a > a").await;
    assert_eq!(session.finish().await.unwrap().received.len(), 2);
    assert_eq!(project.read("a"), "a\n");
}

#[tokio::test]
async fn the_directory_that_holds_the_agents_state_is_refused() {
    let (agent, project) = committed("echo a > a");
    let options = Options { directory: Some("..".into()), ..Options::default() };
    assert_eq!(
        Session::open(&agent.client().await, tree(&project).await, options)
            .await
            .err()
            .unwrap()
            .kind(),
        "invalid"
    );
}

#[tokio::test]
async fn head_alone_can_be_pushed_and_a_later_sync_adds_the_local_changes() {
    let (agent, project) = committed("seq 9 > a; echo b > b");
    project.sh("sed -i s/9/ours/ a; git add a; rm b; echo u > u");
    let (client, before) = (agent.client().await, project.sh("find .git -printf '%p %T@\\n'"));
    let mut session =
        Session::open(&client, tree(&project).await, Options::default()).await.unwrap();
    session.push(Push { head_only: true, ..Push::default() }).await.unwrap();
    assert_eq!(
        run(&client, &session, "git status -s; ls; tail -1 a; sed -i s/1/theirs/ a").await,
        "a\nb\n9\n"
    );
    session.leave().await.unwrap();
    assert_eq!(project.sh("find .git -printf '%p %T@\\n'"), before);
    assert_eq!(project.run("ls; sed -n '1p;9p' a").ok(), "a\nu\ntheirs\nours\n");
}

/// Two filtered tasks and then the whole tree, with nothing pulled.
async fn set_up(agent: &Agent, project: &Project) {
    let client = agent.client().await;
    let mut session =
        Session::open(&client, tree(project).await, Options::default()).await.unwrap();
    let only = |glob: &str| Push {
        only: vec![glob.into()],
        git: false,
        keep_changes: true,
        ..Push::default()
    };
    session.push(only("package*")).await.unwrap();
    let install = "ls -A; echo 2 > package.lock; echo new > made; mkdir deps; echo d > deps/d";
    assert_eq!(run(&client, &session, install).await, "package.json\npackage.lock\n");
    session.push(only("src")).await.unwrap();
    assert_eq!(run(&client, &session, "ls -A").await, "deps\nmade\npackage.lock\nsrc\n");
    session.push(Push { keep_changes: true, ..Push::default() }).await.unwrap();
    assert_eq!(run(&client, &session, "git status -s").await, " M package.lock\n?? made\n");
    let report = session.leave().await.unwrap();
    assert!(report.received.is_empty() && report.notes().is_empty(), "{report:?}");
}

const PACKAGE: &str = "echo deps > .gitignore; echo p > package.json; echo 1 > package.lock; mkdir src; echo s > src/s";

#[tokio::test]
async fn what_setup_made_comes_back_with_the_first_later_sync() {
    let (mut agent, project) = committed(PACKAGE);
    set_up(&agent, &project).await;
    agent.stop();
    agent.restart();
    assert_eq!(project.quietly("cat deps/d"), "d\n");
    assert_eq!(project.sh("git status -s --ignored"), " M package.lock\n?? made\n");
}

#[tokio::test]
async fn changes_that_this_tree_has_no_record_of_come_back_when_adopted() {
    let (agent, project) = committed(PACKAGE);
    set_up(&agent, &project).await;
    project.sh("rm -r ../state");
    let options = Options { adopt: true, ..Options::default() };
    let mut session =
        Session::open(&agent.client().await, tree(&project).await, options).await.unwrap();
    session.push(Push::default()).await.unwrap();
    assert_eq!(project.sh("cat package.lock made"), "2\nnew\n");
}

#[tokio::test]
async fn a_digest_depends_on_the_selected_files_alone() {
    let (_agent, project) = committed(PACKAGE);
    let (tree, globs) = (tree(&project).await, ["package*".to_owned()]);
    let digest = async || tree.listing(false).await.unwrap().digest(&globs);
    let first = digest().await;
    project.sh("echo other > src/s; touch package.json");
    assert_eq!(digest().await, first);
    project.sh("echo 2 > package.lock");
    assert_ne!(digest().await, first);
    assert_eq!(tree.branch(), Some("main"));
}

#[test]
fn an_idle_agent_gives_back_the_memory_of_a_large_sync() {
    let (agent, project) = committed("seq -f %0200g 20000 | xargs touch");
    let memory = |field| memory_bytes(agent.pid(), field);
    let before = memory("RssAnon");
    project.quietly("true");
    assert!(memory("VmHWM") > before + (20 << 20));
    let code = memory("RssFile");
    wait_until("the heap is back", || memory("RssAnon") < before + (4 << 20));
    wait_until("the code is unmapped", || memory("RssFile") < code / 2);
}
