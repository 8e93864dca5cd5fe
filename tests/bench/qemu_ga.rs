//! A peer: qemu-guest-agent on a private Unix socket.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    process::{Child, Command},
};

use guestd_tests::{tool, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct QemuGa {
    socket: BufReader<UnixStream>,
    process: Child,
    _directory: TempDir,
}

impl QemuGa {
    pub fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("qga.sock");
        let mut command = Command::new(tool("qemu-ga"));
        command.args([
            "--method",
            "unix-listen",
            "--statedir",
            ".",
            "--pidfile",
            "pid",
            "--logfile",
            "/dev/null",
            "--path",
        ]);
        std::fs::write(directory.path().join("conf"), "").unwrap();
        let process =
            command.arg(&path).env("QGA_CONF", "conf").current_dir(&directory).spawn().unwrap();
        let mut socket = None;
        wait_until("qemu-ga listens", || {
            socket = UnixStream::connect(&path).ok();
            socket.is_some()
        });
        Self { socket: BufReader::new(socket.unwrap()), process, _directory: directory }
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// It has no way to wait, so this polls without a pause.
    pub fn run(&mut self, argv: &[&str]) {
        let arguments = json!({"path": format!("/usr/bin/{}", argv[0]), "arg": argv[1..], "env": ["LANG=C.UTF-8", "SHELL=/bin/sh"], "capture-output": true});
        let started = self.call("guest-exec", &arguments);
        while self.call("guest-exec-status", &started)["exited"] != true {}
    }

    fn call(&mut self, name: &str, arguments: &Value) -> Value {
        let request = json!({"execute": name, "arguments": arguments});
        self.socket.get_mut().write_all(format!("{request}\n").as_bytes()).unwrap();
        let mut line = String::new();
        self.socket.read_line(&mut line).unwrap();
        serde_json::from_str::<Value>(&line).unwrap().get("return").expect(&line).clone()
    }
}

impl Drop for QemuGa {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
