//! The ring of records: its order, pages, filters and bounds.

use guestd_client::{Client, Command, Error, Filter, Status, proto::ListRequest};
use guestd_tests::{Agent, ran};

async fn ids(client: &Client, filter: Filter) -> Vec<String> {
    client.list(filter).await.unwrap().into_iter().map(|record| record.id).collect()
}

#[tokio::test]
async fn a_record_tells_what_ran_and_how_it_went() {
    let agent = Agent::start();
    let client = agent.client().await;
    let source =
        "printf abc; printf z >&2; read -r _; for ((i = 0; i < 30000; i++)); do :; done; exit 2";
    let command = Command::source(source).runtime("bash").label("job", "7").open_stdin();
    let running = client.start(command).await.unwrap();
    assert_eq!(
        (running.status(), running.exit_code, running.finish_date),
        (Status::Inprogress, None, None)
    );
    client.write_stdin(&running.id, futures_util::stream::empty()).await.unwrap();

    let record = client.wait(&running.id).await.unwrap();
    assert_eq!(client.get(&running.id).await.unwrap(), record);
    assert_eq!(
        (&*record.command, &*record.runtime, &*record.labels["job"]),
        (source, "SHELL", "7")
    );
    assert_eq!(record.cwd, agent.workdir().to_string_lossy());
    assert_eq!((record.exit_code, record.stdout_bytes, record.stderr_bytes), (Some(2), 3, 1));
    assert!(record.cpu_ms > Some(0) && record.duration_ms > Some(0), "{record:?}");
    assert!(record.finish_date.unwrap().seconds >= record.start_date.unwrap().seconds);
}

#[tokio::test]
async fn lists_are_newest_first_paged_and_filtered() {
    let agent = Agent::start();
    let client = agent.client().await;
    for n in 0..5 {
        ran(&client, Command::source(format!("exit {}", n % 2)).id(format!("n{n}"))).await;
    }
    client.start(Command::argv(["sleep", "600"]).id("live")).await.unwrap();
    let only = |status| Filter { status: Some(status), ..Filter::default() };
    assert_eq!(ids(&client, only(Status::Failed)).await, ["n3", "n1"]);
    assert_eq!(ids(&client, only(Status::Successful)).await, ["n4", "n2", "n0"]);
    assert_eq!(ids(&client, only(Status::Inprogress)).await, ["live"]);

    let (mut exec, mut pages) = (agent.exec().await, Vec::new());
    let mut request = ListRequest { page_size: 2, ..Default::default() };
    while pages.is_empty() || !request.page_token.is_empty() {
        let page = exec.list(request.clone()).await.unwrap().into_inner();
        pages.push(page.records.iter().map(|record| &*record.id).collect::<Vec<_>>().join(" "));
        request.page_token = page.next_page_token;
        // A newcomer must not shift the pages.
        ran(&client, Command::argv(["true"])).await;
    }
    assert_eq!(pages, ["live n4", "n3 n2", "n1 n0"]);
}

#[tokio::test]
async fn the_oldest_finished_records_make_way_and_running_ones_never_do() {
    let agent = Agent::with_config("[limits]\nrecords = 3");
    let client = agent.client().await;
    client.start(Command::argv(["sleep", "600"]).id("live")).await.unwrap();
    for n in 0..6 {
        ran(&client, Command::source("echo out").id(format!("n{n}"))).await.ok();
    }
    assert_eq!(ids(&client, Filter::default()).await, ["n5", "n4", "live"]);
    assert!(matches!(client.get("n0").await, Err(Error::NotFound(_))));
    assert_eq!(std::fs::read_dir(agent.path("state/logs")).unwrap().count(), 2);
}

#[tokio::test]
async fn the_ring_is_bounded_in_bytes_too() {
    let agent = Agent::with_config("[limits]\nrecord_bytes = '16KiB'");
    let client = agent.client().await;
    for _ in 0..12 {
        ran(&client, Command::argv(["true"]).label("note", "x".repeat(3000))).await.ok();
    }
    assert_eq!(ids(&client, Filter::default()).await.len(), 4);
}

#[tokio::test]
async fn a_list_holds_a_preview_and_get_the_whole_source() {
    let agent = Agent::start();
    let client = agent.client().await;
    let source = format!("#{}", "é".repeat(1 << 20));
    ran(&client, Command::source(&source).id("long")).await.ok();
    let listed = &client.list(Filter::default()).await.unwrap()[0];
    assert_eq!((&*listed.command, listed.command_truncated), (&source[..511], true));
    let whole = client.get("long").await.unwrap();
    assert!(whole.command == source && !whole.command_truncated);
}
