//! `guestctl forward`

use std::{
    io::{self, ErrorKind, Read, Write},
    net::{Shutdown, TcpListener},
    thread,
};

use guestd_tests::{Agent, Forward, guestctl};

fn forwarded() -> (Agent, TcpListener, Forward) {
    let (agent, server) = (Agent::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let forward = Forward::start(guestctl(), &agent.address(), server.local_addr().unwrap().port());
    (agent, server, forward)
}

#[test]
fn every_byte_of_many_connections_arrives_and_half_closes_carry_over() {
    let (_agent, server, forward) = forwarded();
    assert!(forward.address().starts_with("127.0.0.1:"));
    let sizes = [0, 1, 4096, 70_000, 1 << 20, 9 << 20];
    thread::scope(|scope| {
        for size in sizes {
            let mut socket = forward.connect();
            scope.spawn(move || {
                let (sent, mut echo): (Vec<_>, _) =
                    ((0..size).map(|n: u32| (n % 251) as u8).collect(), Vec::new());
                socket.write_all(&sent).and_then(|()| socket.shutdown(Shutdown::Write)).unwrap();
                socket.read_to_end(&mut echo).unwrap();
                assert!(echo == sent, "{} of {size} bytes", echo.len());
            });
        }
        for mut peer in server.incoming().flatten().take(sizes.len()) {
            scope.spawn(move || {
                let mut all = Vec::new();
                peer.read_to_end(&mut all).and_then(|_| peer.write_all(&all)).unwrap();
            });
        }
    });
}

#[test]
fn a_reader_that_stalls_holds_up_no_other_connection() {
    let (_agent, server, forward) = forwarded();
    let _stalled = forward.connect();
    let mut flooding = server.accept().unwrap().0;
    flooding.set_write_timeout(Some(std::time::Duration::from_millis(300))).unwrap();
    let taken = io::copy(&mut io::repeat(0).take(1 << 30), &mut flooding);
    assert_eq!(taken.unwrap_err().kind(), ErrorKind::WouldBlock, "buffers are bounded");
    let mut other = forward.connect();
    server.accept().unwrap().0.write_all(b"hello").unwrap();
    assert_eq!(io::read_to_string(&mut other).unwrap(), "hello");
}

#[test]
fn a_closed_port_and_a_lost_agent_reset_the_connection() {
    let (mut agent, server, forward) = forwarded();
    let mut cut_short = forward.connect();
    let mut peer = server.accept().unwrap().0;
    peer.write_all(b"half").and_then(|()| cut_short.read_exact(&mut [0; 4])).unwrap();
    agent.crash();
    assert_eq!(cut_short.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);

    agent.restart();
    let mut again = forward.connect();
    server.accept().unwrap().0.write_all(b"back").unwrap();
    assert_eq!(io::read_to_string(&mut again).unwrap(), "back");

    drop(server);
    assert_eq!(forward.connect().read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn a_slow_reader_gets_the_rest_after_the_server_has_gone() {
    let (_agent, server, forward) = forwarded();
    thread::scope(|scope| {
        // One of these is more than the sockets hold and less than the call does.
        for size in (1..=8).map(|mebibytes| mebibytes << 20) {
            let mut socket = forward.connect();
            socket.shutdown(Shutdown::Write).unwrap();
            let mut peer = server.accept().unwrap().0;
            scope.spawn(move || io::copy(&mut io::repeat(0).take(size), &mut peer).unwrap());
            scope.spawn(move || {
                thread::sleep(std::time::Duration::from_secs(1));
                assert_eq!(io::copy(&mut socket, &mut io::sink()).unwrap(), size);
            });
        }
    });
}
