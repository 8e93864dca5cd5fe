//! A running `guestctl forward`.

use std::{
    io::{BufRead, BufReader},
    net::TcpStream,
    process::{Child, Command, Stdio},
};

use crate::PATIENCE;

/// Ends when dropped.
pub struct Forward {
    process: Child,
    address: String,
}

impl Forward {
    /// Has `guestctl` carry a free port to `port` of `target`, and returns once it listens.
    pub fn start(mut guestctl: Command, target: &str, port: u16) -> Self {
        guestctl.args(["forward", target, &format!("0:{port}")]);
        let mut process = guestctl.stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        Self { address: line.split_once(" -> ").expect("an address").0.into(), process }
    }

    /// The local end, as `HOST:PORT`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// A new connection through it.
    pub fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).and_then(|()| socket.set_nodelay(true)).unwrap();
        socket
    }
}

impl Drop for Forward {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
