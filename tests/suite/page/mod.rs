//! The web page: who may have it, and how it behaves in a real browser.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Command, Stdio},
};

use futures_util::future::join_all;
use guestd_tests::{Agent, Ran, Sandboxed, binary, path_with_node, repository, tool, wait_until};

struct Server {
    process: Child,
    url: String,
}

impl Server {
    fn start(agent: &Agent) -> Self {
        let mut process =
            agent.guestctl_command(&["ui", "TARGET"]).stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, url }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

/// The whole response, or nothing if there is no server.
fn ask(url: &str, request: &str, headers: &str) -> String {
    let (host, token) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let request = format!("{request} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n");
    let mut response = String::new();
    if let Ok(mut socket) = TcpStream::connect(host) {
        socket
            .write_all(request.replace("TOKEN/", token).replace("HOST", host).as_bytes())
            .unwrap();
        let _ = socket.read_to_string(&mut response);
    }
    response
}

/// Runs one scenario of `browser.mjs`, which prints `restart` when it wants the agent back.
fn browse(agent: &mut Agent, scenario: &str) {
    let server = Server::start(agent);
    let mut node = Command::new("node");
    node.env("PATH", path_with_node("26")).arg(repository().join("tests/suite/page/browser.mjs"));
    node.args([scenario, &server.url, &agent.address()])
        .args([binary("guestctl"), tool("chromium")]);
    let mut node = node.stdout(Stdio::piped()).spawn().unwrap();
    for line in BufReader::new(node.stdout.take().unwrap()).lines() {
        match &*line.unwrap() {
            "crash" => agent.crash(),
            "restart" => agent.restart(),
            other => println!("{other}"),
        }
    }
    assert!(node.wait().unwrap().success());
}

#[test]
fn only_a_request_with_the_token_from_the_page_itself_is_answered() {
    let agent = Agent::start();
    agent.guestctl(&["exec", "command", "TARGET", "sleep 600", "--id", "it"]).ok();
    let server = Server::start(&agent);
    assert!(server.url.starts_with("http://127.0.0.1:"));
    for (request, headers, status) in [
        ("GET /TOKEN/", "Host: HOST", 200),
        ("GET /TOKEN/api/records", "Host: localhost:9\r\nOrigin: http://localhost:9", 200),
        ("GET /", "Host: HOST", 403),
        ("GET /api/records", "Host: HOST", 403),
        ("GET /0123456789abcdef0123456789abcdef/", "Host: HOST", 403),
        ("GET /TOKEN/", "Host: rebound.example", 403),
        ("GET /TOKEN/", "Host: localhost.example", 403),
        ("POST /TOKEN/api/kill?id=it", "Host: HOST\r\nOrigin: http://other.example", 403),
        ("POST /TOKEN/api/kill?id=it", "Host: HOST\r\nOrigin: http://127.0.0.1:1", 403),
        ("POST /TOKEN/api/kill?id=it", "Host: HOST\r\nOrigin: null", 403),
        ("GET /TOKEN/api/kill?id=it", "Host: HOST", 404),
        ("GET /TOKEN/../../etc/passwd", "Host: HOST", 404),
    ] {
        let response = ask(&server.url, request, headers);
        assert!(
            response.starts_with(&format!("HTTP/1.1 {status}")),
            "{request} {headers}: {response}"
        );
        assert!(response.contains("default-src 'none'"));
    }
    assert!(agent.guestctl(&["exec", "status", "TARGET", "it"]).ok().contains("INPROGRESS"));

    // Only root can play another user.
    if nix::unistd::geteuid().is_root() {
        let mut curl = Command::new("setpriv");
        curl.args(["--reuid=65534", "curl", "-s", "--noproxy", "*", &server.url]);
        assert!(matches!(Ran::of(&mut curl).status, 52 | 56));
    }
}

#[test]
fn sandbox_exec_opens_one_page_that_lasts_while_the_sandbox_runs() {
    let project = Sandboxed::with_tasks("", "code");
    project.sh(r#"printf '#!/bin/sh\necho "$1" >>"$0.log"\n' >../browser; chmod +x ../browser"#);
    for _ in 0..2 {
        let mut exec =
            project.guestctl_command(&["sandbox", "exec", "--open", "--", "echo", "seen"]);
        assert_eq!(Ran::of(exec.env("BROWSER", project.path("browser"))).ok(), "seen\n");
    }
    let opened = || fs::read_to_string(project.path("browser.log")).unwrap_or_default();
    wait_until("the browser has opened twice", || opened().lines().count() == 2);
    let url = opened().lines().next().unwrap().to_owned();
    assert_eq!(opened(), format!("{url}\n{url}\n"));
    assert!(ask(&url, "GET /TOKEN/api/records", "Host: HOST").contains("echo seen"));
    project.sandbox(&["stop"]).ok();
    wait_until("the page is gone", || ask(&url, "GET /TOKEN/", "Host: HOST").is_empty());
}

#[test]
fn commands_are_listed_live_filtered_opened_and_killed_by_keyboard() {
    browse(&mut Agent::start(), "everyday");
}

#[test]
fn output_shows_as_on_a_terminal_and_hostile_text_stays_text() {
    browse(&mut Agent::start(), "rendering");
}

#[test]
fn the_page_says_when_the_agent_is_away_and_recovers() {
    browse(&mut Agent::start(), "recovery");
}

#[tokio::test]
async fn a_full_history_and_a_huge_log_leave_the_page_small() {
    let mut agent = Agent::start();
    let client = agent.client().await;
    let fill = async |caller: u32| {
        for count in 0..1000 {
            let missing = format!("/filler-{caller}-{count}");
            client.output(guestd_client::Command::argv([missing])).await.unwrap();
        }
    };
    join_all((0..10).map(fill)).await;
    browse(&mut agent, "scale");
}
