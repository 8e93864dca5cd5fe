//! The Exec service's other paths, small and large.

use std::{
    fs::{self, File},
    future::ready,
    io::{Read, Write},
    pin::pin,
    process::Stdio,
    thread::sleep,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    future::{join, join_all, select},
    stream,
};
use guestd_client::{
    Attach, Client, Command, Event, Filter,
    proto::{RunRequest, exec_client::ExecClient},
};
use guestd_tests::{Faults, Relay, Seeded, processes::memory_bytes};
use tokio::sync::mpsc;

use crate::{
    measure::{Amount, compare, report, report_memory, time},
    setup::{self, Bench, bare, drain, succeed},
    ssh::Ssh,
};

fn nothing() -> Command {
    Command::argv(["true"])
}

/// Through the generated client alone, as a program in another language would.
fn stock_run(bench: &Bench, argv: &[&str], text: bool) {
    let request = RunRequest {
        argv: argv.iter().map(ToString::to_string).collect(),
        text,
        ..RunRequest::default()
    };
    bench.runtime.block_on(async {
        let events =
            ExecClient::new(bench.client.channel()).run(request).await.unwrap().into_inner();
        events.try_for_each(|_| ready(Ok(()))).await.unwrap();
    });
}

pub fn output() {
    let (bench, ssh) = (Bench::start(), Ssh::stripped());
    let prose = bench.agent.path("prose");
    fs::write(&prose, "Grüße aus Köln, 你好 — plain words too.\n".repeat(4 << 20)).unwrap();
    let prose_bytes = fs::metadata(&prose).unwrap().len();
    for (work, bytes, argv) in [
        (
            "a million one-byte writes",
            1_000_000,
            &["dd", "if=/dev/zero", "bs=1", "count=1000000", "status=none"][..],
        ),
        ("30 MB, all of which the log keeps", 30_000_000, &["head", "-c", "30000000", "/dev/zero"]),
        ("193 MB of mixed-script text", prose_bytes, &["cat", prose.to_str().unwrap()]),
    ] {
        let guestctl =
            |format| drain(bench.guestctl(&["--output", format, "run", "TARGET", "--"]).args(argv));
        compare(
            work,
            Amount::Bytes(bytes),
            5,
            &mut [
                ("a bare pipe", &mut || assert_eq!(drain(&mut bare(argv)), bytes)),
                ("library", &mut || {
                    assert_eq!(bench.run(Command::argv(argv.iter().copied())), bytes)
                }),
                ("generated client", &mut || stock_run(&bench, argv, false)),
                ("generated client, text", &mut || stock_run(&bench, argv, true)),
                ("guestctl", &mut || assert_eq!(guestctl("text"), bytes)),
                ("guestctl, JSON", &mut || assert!(guestctl("json") > bytes)),
                ("ssh", &mut || assert_eq!(drain(&mut ssh.command(&argv.join(" "))), bytes)),
            ],
        );
    }

    bench.run(Command::argv(["head", "-c", "60000000", prose.to_str().unwrap()]).id("large"));
    let replay = async || {
        let mut log = bench.client.attach("large", Attach::default()).await.unwrap();
        while log.next().await.unwrap().is_some() {}
    };
    compare(
        "replay of a 60 MB log",
        Amount::Bytes(60_000_000),
        9,
        &mut [
            ("a bare pipe", &mut || {
                assert!(drain(&mut bare(&["head", "-c", "60000000", prose.to_str().unwrap()])) > 0)
            }),
            ("library", &mut || bench.runtime.block_on(replay())),
            ("guestctl", &mut || {
                assert!(drain(&mut bench.guestctl(&["exec", "logs", "TARGET", "large"])) > 0)
            }),
        ],
    );
}

pub fn input() {
    const BYTES: usize = 512 << 20;
    let (bench, ssh) = (Bench::start(), Ssh::stripped());
    let block = Bytes::from(Seeded::new(1).bytes(1 << 20));
    let file = bench.agent.path("input");
    fs::write(&file, block.repeat(BYTES >> 20)).unwrap();
    let from_file = |command: &mut std::process::Command| {
        assert!(drain(command.stdin(File::open(&file).unwrap())) > 0)
    };
    let library = async || {
        let execution =
            bench.client.run(Command::source("cat | wc -c").open_stdin()).await.unwrap();
        let blocks = stream::repeat_with(|| Ok(block.clone())).take(BYTES >> 20);
        bench.client.write_stdin(execution.id(), blocks).await.unwrap();
        assert_eq!(execution.collect().await.unwrap().stdout, format!("{BYTES}\n").as_bytes());
    };
    compare(
        "512 MiB of stdin",
        Amount::Bytes(BYTES as u64),
        5,
        &mut [
            ("a bare pipe", &mut || from_file(&mut bare(&["sh", "-c", "cat | cat | wc -c"]))),
            ("library", &mut || bench.runtime.block_on(library())),
            ("guestctl", &mut || {
                from_file(&mut bench.guestctl(&[
                    "run",
                    "TARGET",
                    "-i",
                    "--",
                    "sh",
                    "-c",
                    "cat | wc -c",
                ]))
            }),
            ("ssh", &mut || from_file(&mut ssh.command("cat | wc -c"))),
        ],
    );

    // Out of keys, it ends. Under sshd it would otherwise outlive the benchmark.
    let echo = "stty raw -echo min 0 time 100; printf .; exec cat";
    let mut terminal =
        bench.runtime.block_on(bench.client.run(Command::source(echo).terminal(24, 80))).unwrap();
    let (id, (keys, mut typed)) = (terminal.id().to_owned(), mpsc::channel(1));
    let mut feed = pin!(
        bench.client.write_stdin(&id, stream::poll_fn(move |context| typed.poll_recv(context)))
    );
    bench.runtime.block_on(terminal.next()).unwrap();
    let open = |command: &mut std::process::Command| {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        child
    };
    let press = |child: &mut std::process::Child| {
        child.stdin.as_mut().unwrap().write_all(b"x").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    };
    let mut guestctl =
        open(&mut bench.guestctl(&["exec", "command", "TARGET", "--wait", "-t", echo]));
    let mut peer = open(&mut ssh.command(&format!("script -qc '{echo}' /dev/null")));
    compare(
        "the echo of a key on a terminal",
        Amount::Once,
        2000,
        &mut [
            ("ssh and script(1)", &mut || press(&mut peer)),
            ("library", &mut || {
                keys.try_send(Ok(Bytes::from_static(b"x"))).unwrap();
                bench.runtime.block_on(select(feed.as_mut(), pin!(terminal.next())));
            }),
            ("guestctl", &mut || press(&mut guestctl)),
        ],
    );
    for mut child in [guestctl, peer] {
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

pub fn calls() {
    let bench = Bench::start();
    let mut floor = bare(&["true"]);
    let after_pause = |run: &mut dyn FnMut()| {
        sleep(Duration::from_millis(20));
        time(run)
    };
    let (floors, ours) = (0..100)
        .map(|_| {
            (
                after_pause(&mut || succeed(&mut floor)),
                after_pause(&mut || assert_eq!(bench.run(nothing()), 0)),
            )
        })
        .unzip();
    report(
        "`true` after 20 ms of idleness",
        Amount::Once,
        [("posix_spawn and wait", floors), ("library", ours)],
    );

    let mut echo = bare(&["echo", "hi"]);
    compare(
        "`echo hi`",
        Amount::Once,
        1000,
        &mut [
            ("posix_spawn and wait", &mut || assert_eq!(drain(&mut echo), 3)),
            ("library", &mut || assert_eq!(bench.run(Command::argv(["echo", "hi"])), 3)),
            ("generated client", &mut || stock_run(&bench, &["echo", "hi"], false)),
        ],
    );
    for (runtime, argv) in [("PYTHON", ["python3", "-c", "1"]), ("NODE", ["node", "-e", "1"])] {
        compare(
            &format!("nothing, in {runtime}"),
            Amount::Once,
            60,
            &mut [
                ("posix_spawn and wait", &mut || succeed(&mut bare(&argv))),
                ("library", &mut || {
                    assert_eq!(bench.run(Command::source("1").runtime(runtime)), 0)
                }),
            ],
        );
    }

    let mut flood = bench.guestctl(&["run", "TARGET", "--id", "flood", "--", "yes"]);
    let mut flood = flood.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    compare(
        "`true` while another command floods",
        Amount::Once,
        600,
        &mut [
            ("posix_spawn and wait", &mut || succeed(&mut floor)),
            ("library", &mut || assert_eq!(bench.run(nothing()), 0)),
        ],
    );
    bench.runtime.block_on(bench.client.kill("flood", None)).unwrap();
    flood.wait().unwrap();

    let _context = bench.runtime.enter();
    let relay = Relay::start(bench.agent.socket(), Faults::default());
    let relayed = bench.runtime.block_on(Client::connect(&relay.address())).unwrap();
    compare(
        "`true` through a relay",
        Amount::Once,
        400,
        &mut [
            ("a warm connection", &mut || {
                assert_eq!(bench.runtime.block_on(setup::run(&relayed, nothing())), 0)
            }),
            ("a connection just cut", &mut || {
                relay.cut();
                bench.runtime.block_on(setup::run(&relayed, nothing()));
            }),
        ],
    );
}

pub fn history() {
    let mut bench = Bench::start();
    for count in [1000, 10_000] {
        let fill = stream::iter(0..count).for_each_concurrent(8, async |_| {
            setup::run(&bench.client, Command::argv(["echo", "a line of output"])).await;
        });
        bench.runtime.block_on(fill);
        let list = |limit| {
            bench
                .runtime
                .block_on(bench.client.list(Filter { limit, ..Filter::default() }))
                .unwrap()
        };
        let oldest = list(None).pop().unwrap().id;
        let guestctl = |format| {
            assert!(drain(&mut bench.guestctl(&["--output", format, "exec", "list", "TARGET"])) > 0)
        };
        compare(
            &format!("with {count} records"),
            Amount::Once,
            20,
            &mut [
                ("Get", &mut || drop(bench.runtime.block_on(bench.client.get(&oldest)).unwrap())),
                ("List, newest 100", &mut || drop(list(Some(100)))),
                ("List, all", &mut || drop(list(None))),
                ("guestctl exec list", &mut || guestctl("text")),
                ("guestctl exec list, JSON", &mut || guestctl("json")),
            ],
        );

        bench.agent.stop();
        let start_up = |_| {
            let (mut command, mut process) = (bench.agent.command(), None);
            let took = time(|| {
                process = Some(command.stderr(Stdio::null()).spawn().unwrap());
                while bench.runtime.block_on(Client::connect(&bench.agent.address())).is_err() {
                    sleep(Duration::from_micros(200));
                }
            });
            let mut process = process.unwrap();
            guestd_tests::processes::signal(process.id(), nix::sys::signal::SIGTERM);
            process.wait().unwrap();
            took
        };
        report(
            &format!("agent start to first reply, {count} records"),
            Amount::Once,
            [("guestd", (0..9).map(start_up).collect())],
        );
        bench.agent.restart();
        report_memory(
            &format!("idle memory, {count} records"),
            &[("guestd", memory_bytes(bench.agent.pid(), "VmRSS"))],
        );
    }
}

pub fn scale() {
    let bench = Bench::start();
    for count in [100, 1000] {
        let mut running = Vec::new();
        let start = async || bench.client.run(Command::argv(["sleep", "600"])).await.unwrap();
        let starting =
            time(|| running = bench.runtime.block_on(join_all((0..count).map(|_| start()))));
        let mut floor = bare(&["true"]);
        compare(
            &format!("`true` beside {count} running commands"),
            Amount::Once,
            400,
            &mut [
                ("posix_spawn and wait", &mut || succeed(&mut floor)),
                ("library", &mut || assert_eq!(bench.run(nothing()), 0)),
            ],
        );
        report_memory(
            &format!("memory with {count} running"),
            &[("guestd", memory_bytes(bench.agent.pid(), "VmRSS"))],
        );
        let kill = async |execution: &mut guestd_client::Execution| {
            let id = execution.id().to_owned();
            let (killed, event) = join(bench.client.kill(&id, None), execution.next()).await;
            assert!(killed.is_ok() && matches!(event, Ok(Some(Event::Finished(_)))));
        };
        let killing = time(|| drop(bench.runtime.block_on(join_all(running.iter_mut().map(kill)))));
        report(
            &format!("{count} commands at once"),
            Amount::Calls(count),
            [("starting", vec![starting]), ("killing", vec![killing])],
        );
    }

    let agents: Vec<_> = (0..200).map(|_| guestd_tests::Agent::start()).collect();
    let clients = bench.runtime.block_on(join_all(agents.iter().map(|agent| agent.client())));
    let on_each = |clients: &[Client]| {
        drop(
            bench
                .runtime
                .block_on(join_all(clients.iter().map(|client| setup::run(client, nothing())))),
        )
    };
    let mut floor = bare(&["true"]);
    compare(
        "one client, `true` on each of 200 agents",
        Amount::Calls(200),
        9,
        &mut [
            ("one bare spawner", &mut || (0..200).for_each(|_| succeed(&mut floor))),
            ("library", &mut || on_each(&clients)),
        ],
    );
}
