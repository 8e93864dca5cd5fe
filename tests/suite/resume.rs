//! `Resume` and the idle clock. Setting the clock and reseeding are tested in a guest.

use std::{fs, time::Duration};

use guestd_client::{
    Command, Filter,
    proto::{ResumeRequest, guest_client::GuestClient},
};
use guestd_tests::{Agent, eventually, ran};

#[tokio::test]
async fn resume_renews_the_instance_and_can_clear_the_history_once() {
    let mut agent = Agent::start();
    let client = agent.client().await;
    let resume = async |request_id: &str, clear_history| {
        let request =
            ResumeRequest { request_id: request_id.into(), clear_history, ..Default::default() };
        GuestClient::new(client.channel()).resume(request).await.unwrap().into_inner().instance_id
    };
    let ids = async || {
        let records = client.list(Filter::default()).await.unwrap();
        records.into_iter().map(|record| record.id).collect::<Vec<_>>()
    };
    ran(&client, Command::source("echo private").id("template")).await.ok();
    client.start(Command::argv(["sleep", "600"]).id("running")).await.unwrap();

    let first = client.info().await.unwrap().instance_id;
    let second = resume("a", false).await;
    assert!(second != first && second == client.info().await.unwrap().instance_id);
    assert_eq!(ids().await, ["running", "template"]);

    let third = resume("b", true).await;
    assert_eq!(fs::read_dir(agent.path("state/logs")).unwrap().count(), 0);
    ran(&client, Command::argv(["true"]).id("new")).await.ok();
    assert!(third != second && resume("b", true).await == third);
    agent.crash();
    agent.restart();
    assert_eq!(ids().await, ["new", "running"]);
}

#[tokio::test]
async fn a_running_command_is_activity_and_polling_is_not() {
    let agent = Agent::start();
    let client = agent.client().await;
    let id = client.start(Command::argv(["sleep", "600"])).await.unwrap().id;
    tokio::time::sleep(Duration::from_millis(50)).await;
    let busy = client.info().await.unwrap();
    assert_eq!((busy.running_commands, busy.idle_ms), (1, 0));
    client.kill(&id, None).await.unwrap();
    let polled_while_idle = async || {
        client.get(&id).await.unwrap();
        client.list(Filter::default()).await.unwrap();
        client.info().await.unwrap().idle_ms > 500
    };
    eventually("the idle time grows", polled_while_idle).await;
}
