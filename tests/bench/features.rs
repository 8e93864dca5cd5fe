//! Contexts, `forward`, the proxy and sandboxes.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use guestd_client::{Client, Command};
use guestd_tests::{Forward, Proxy, Sandboxed, guestctl};

use crate::{
    measure::{Amount, compare, report, time},
    setup::{self, Bench, bare, drain, succeed},
};

const GIB: u64 = 1 << 30;

pub fn contexts() {
    let bench = Bench::start();
    for (runtime, argv) in
        [("PYTHON", ["python3", "-c", "print(1)"]), ("NODE", ["node", "-p", "1"])]
    {
        let snippet = Command::source("1").runtime(runtime).context(runtime);
        let arguments = ["exec", "command", "TARGET", "1", "--wait", "--context", runtime];
        compare(
            &format!("printing a number in {runtime}"),
            Amount::Calls(1),
            200,
            &mut [
                ("the bare interpreter", &mut || assert_eq!(drain(&mut bare(&argv)), 2)),
                ("a warm context", &mut || assert_eq!(bench.run(snippet.clone()), 2)),
                ("the same through guestctl", &mut || {
                    assert_eq!(drain(&mut bench.guestctl(&arguments)), 2)
                }),
            ],
        );
    }
}

/// Answers each 8-byte number with that many bytes.
fn start_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let serve = |mut socket: TcpStream| -> io::Result<()> {
        let (mut count, block) = ([0; 8], vec![0; 256 << 10]);
        socket.set_nodelay(true)?;
        loop {
            socket.read_exact(&mut count)?;
            let count = u64::from_le_bytes(count) as usize;
            for sent in (0..count).step_by(block.len()) {
                socket.write_all(&block[..block.len().min(count - sent)])?;
            }
        }
    };
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|it| drop(thread::spawn(move || serve(it))))
    });
    port
}

fn fetch(mut socket: &TcpStream, mut bytes: u64) {
    let mut block = vec![0; bytes.min(256 << 10) as usize];
    socket.write_all(&bytes.to_le_bytes()).unwrap();
    while bytes > 0 {
        let count = socket.read(&mut block).unwrap();
        assert!(count > 0);
        bytes -= count as u64;
    }
}

pub fn relays() {
    let (bench, port) = (Bench::start(), start_server());
    let forward = Forward::start(guestctl(), &bench.agent.address(), port);
    let (direct, forwarded) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), forward.connect());
    for (work, amount, runs, bytes) in [
        ("a small reply over TCP", Amount::Once, 2000, 100),
        ("1 GiB over TCP", Amount::Bytes(GIB), 5, GIB),
    ] {
        compare(
            work,
            amount,
            runs,
            &mut [
                ("loopback", &mut || fetch(&direct, bytes)),
                ("forward", &mut || fetch(&forwarded, bytes)),
            ],
        );
    }

    let listen = format!("unix:{}", bench.agent.path("proxy").display());
    let proxy = Proxy::start(&mut bench.guestctl(&["proxy", "TARGET", "--listen", &listen]));
    let proxied = bench.runtime.block_on(Client::connect(&proxy.address)).unwrap();
    for (work, amount, runs, bytes) in [
        ("a command with no output", Amount::Once, 1000, 0),
        ("1 GiB of output", Amount::Bytes(GIB), 5, GIB),
    ] {
        let command = Command::argv(["head", "-c", &bytes.to_string(), "/dev/zero"]);
        let run =
            |client| assert_eq!(bench.runtime.block_on(setup::run(client, command.clone())), bytes);
        compare(
            work,
            amount,
            runs,
            &mut [("direct", &mut || run(&bench.client)), ("proxy", &mut || run(&proxied))],
        );
    }
}

/// With the local provider, so that what is left is guestctl's own share.
pub fn sandbox() {
    for files in [100, 50_000] {
        let project = Sandboxed::with_tasks(
            "key: deps, use: code, filter: [lock, '**/package.json'], run: 'true'",
            "deps",
        );
        project.sh(&format!(
            "seq {files} | awk '{{ d = \"src/\" int($1 / 50); if (d != last) system(\"mkdir -p \" d); last = d
                f = d \"/\" $1; print > f; close(f) }}'; git add -A; git commit -qm files; git gc -q"
        ));
        let exec = |flags: &[&str]| assert_eq!(project.exec(flags, ":").status, 0);
        let cold = (0..3).map(|_| time(|| exec(&["--reset"]))).collect();
        let restart = |_| {
            project.sandbox(&["stop"]).ok();
            time(|| exec(&[]))
        };
        report(
            &format!("a cold `sandbox exec`, {files} files"),
            Amount::Once,
            [("a new sandbox", cold), ("a stopped one", (0..3).map(restart).collect())],
        );
        let mut synced =
            project.guestctl_command(&["run", &project.newest("address"), "--sync", "--", "true"]);
        let mut warm = project.guestctl_command(&["sandbox", "exec", "--", "true"]);
        compare(
            &format!("a warm `true`, {files} files"),
            Amount::Once,
            if files > 1000 { 40 } else { 200 },
            &mut [
                ("run --sync", &mut || succeed(&mut synced)),
                ("sandbox exec", &mut || succeed(&mut warm)),
            ],
        );
    }
}
