//! Tokens and socket modes. What a workload can reach is tested in a guest.

use std::{fs, os::unix::fs::MetadataExt};

use guestd_client::{
    Client, Error,
    proto::{ResumeRequest, guest_client::GuestClient},
};
use guestd_tests::{Agent, Ran, eventually, shell};

/// An agent that also listens on TCP, and that address.
async fn on_tcp() -> (Agent, String) {
    let flags = ["--listen", "tcp:127.0.0.1:0", "--token-file", "token", "--log-level", "debug"];
    let mut agent = Agent::builder().arguments(&flags).prepare();
    fs::write(agent.path("token"), "\u{feff}open-sesame\r\n").unwrap();
    agent.restart();
    eventually("it listens on both", async || agent.logged("listening").len() == 2).await;
    let address = agent.logged("listening")[1]["address"].as_str().unwrap().to_owned();
    (agent, address)
}

async fn connect(address: &str, token: &str) -> Result<Client, Error> {
    Client::builder(address.parse().unwrap()).token(token).connect().await
}

#[tokio::test]
async fn tcp_takes_only_the_right_token() {
    let (agent, address) = on_tcp().await;
    assert!(matches!(Client::connect(&address).await, Err(Error::Unauthenticated(_))));
    for wrong in ["", "open-sesam", "open-sesame!", "OPEN-SESAME"] {
        assert!(
            matches!(connect(&address, wrong).await, Err(Error::Unauthenticated(_))),
            "{wrong}"
        );
    }
    assert_eq!(shell(&connect(&address, "open-sesame").await.unwrap(), "echo in").await, "in\n");
    let mut guestctl = agent.guestctl_command(&["run", &address, "--", "true"]);
    assert_eq!(Ran::of(&mut guestctl).status, 125);
    assert_eq!(Ran::of(guestctl.env("GUESTD_ACCESS_TOKEN", "open-sesame")).status, 0);
    assert!(!agent.log().contains("sesam"));
}

#[tokio::test]
async fn connections_without_a_token_cannot_crowd_out_one_with_it() {
    let (_agent, address) = on_tcp().await;
    let mut idle = Vec::new();
    for _ in 0..400 {
        idle.push(tokio::net::TcpStream::connect(&address["tcp:".len()..]).await.unwrap());
    }
    assert_eq!(shell(&connect(&address, "open-sesame").await.unwrap(), "echo in").await, "in\n");
}

#[tokio::test]
async fn the_socket_the_token_and_the_state_are_their_owners_alone() {
    let (agent, _) = on_tcp().await;
    for (name, mode) in
        [("agent.sock", 0o600), ("token", 0o600), ("state/logs", 0o700), ("state/history", 0o700)]
    {
        assert_eq!(fs::metadata(agent.path(name)).unwrap().mode() & 0o777, mode, "{name}");
    }
}

#[tokio::test]
async fn a_replaced_token_is_gone_for_good() {
    let (agent, address) = on_tcp().await;
    let old = connect(&address, "open-sesame").await.unwrap();
    let request = ResumeRequest { new_token: "for-the-clone".into(), ..Default::default() };
    GuestClient::new(old.channel()).resume(request).await.unwrap();
    assert!(matches!(old.info().await, Err(Error::Unauthenticated(_))));
    assert!(connect(&address, "for-the-clone").await.is_ok());
    assert_eq!(fs::read_to_string(agent.path("token")).unwrap(), "for-the-clone\n");
}
