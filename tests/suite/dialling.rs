//! How the library reaches an agent.

use std::{path::PathBuf, time::Duration};

use guestd_client::{Client, Error};
use guestd_tests::{Agent, shell};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{UnixListener, UnixStream},
};

/// A hypervisor's socket, with the agent on port 7070 once `refusals` dials have found no one.
fn hypervisor(agent: &Agent, mut refusals: u32) -> PathBuf {
    let (path, upstream) = (agent.path("vsock:odd name"), agent.socket());
    let listener = UnixListener::bind(&path).unwrap();
    tokio::spawn(async move {
        while let Ok((host, _)) = listener.accept().await {
            let (mut host, mut line) = (BufReader::new(host), String::new());
            host.read_line(&mut line).await.unwrap();
            if line != "CONNECT 7070\n" || refusals > 0 {
                refusals = refusals.saturating_sub(1);
                continue;
            }
            // The agent's first frame shares a packet with the reply.
            let mut guest = UnixStream::connect(&upstream).await.unwrap();
            let mut packet = b"OK 1073741824\n".to_vec();
            packet.reserve(1024);
            guest.read_buf(&mut packet).await.unwrap();
            host.write_all(&packet).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut host, &mut guest).await });
        }
    });
    path
}

async fn failure(address: String) -> String {
    match Client::connect(&address).await {
        Err(Error::Connect { source, .. }) => source.to_string(),
        other => panic!("{:?}", other.err()),
    }
}

#[tokio::test]
async fn the_handshake_takes_no_byte_of_what_follows_it() {
    let agent = Agent::start();
    let path = hypervisor(&agent, 0);
    let client = Client::connect(&format!("hvsock:{}:7070", path.display())).await.unwrap();
    assert_eq!(shell(&client, "echo through").await, "through\n");
    assert!(failure(format!("hvsock:{}:9", path.display())).await.contains("port 9"));
}

#[tokio::test]
async fn a_client_can_wait_for_a_booting_guest() {
    let agent = Agent::start();
    let address = format!("hvsock:{}:7070", hypervisor(&agent, 5).display());
    let builder = Client::builder(address.parse().unwrap()).wait_for_agent(Duration::from_secs(60));
    assert_eq!(shell(&builder.connect().await.unwrap(), "echo up").await, "up\n");
}

#[tokio::test]
async fn a_dial_that_fails_says_what_to_check() {
    let agent = Agent::start();
    assert!(
        failure(format!("unix:{}", agent.path("none").display()))
            .await
            .contains("is guestd running")
    );
    assert!(failure(format!("hvsock:{}:7070", agent.socket().display())).await.contains("vsock"));
}

#[tokio::test]
async fn a_handshake_that_is_never_answered_has_a_deadline() {
    let directory = tempfile::tempdir().unwrap();
    let _mute = UnixListener::bind(directory.path().join("mute")).unwrap();
    let address = format!("hvsock:{}/mute:7070", directory.path().display());
    assert!(failure(address).await.contains("no answer"));
}
