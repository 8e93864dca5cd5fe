//! The figures that the README quotes.

use std::{thread::sleep, time::Duration};

use futures_util::future::join_all;
use guestd_client::Command;
use guestd_tests::processes::memory_bytes;

use crate::{
    measure::{Amount, Contender, compare, report, report_memory, time},
    qemu_ga::QemuGa,
    setup::{self, Bench, bare, drain, succeed},
    ssh::Ssh,
};

const CALLERS: usize = 32;
const CALLS_EACH: usize = 25;
const FLOOD_BYTES: u64 = 2 << 30;

pub fn run() {
    let (bench, mut qemu_ga, ssh) = (Bench::start(), QemuGa::start(), Ssh::stripped());
    println!(
        "features: {}",
        bench.runtime.block_on(bench.client.info()).unwrap().features.join(", ")
    );
    bench.run(Command::argv(["true"]));
    qemu_ga.run(&["true"]);
    let resident = |pid| memory_bytes(pid, "VmRSS");
    for (when, pause) in [("memory just after a command", 0), ("idle memory, 12 s later", 12)] {
        sleep(Duration::from_secs(pause));
        let rows = [("guestd", resident(bench.agent.pid())), ("qemu-ga", resident(qemu_ga.pid()))];
        report_memory(when, &rows);
    }
    let first = time(|| assert_eq!(bench.run(Command::argv(["true"])), 0));
    let floor = {
        sleep(Duration::from_secs(1));
        time(|| succeed(&mut bare(&["true"])))
    };
    let rows = [("posix_spawn and wait", vec![floor]), ("guestd", vec![first])];
    report("the first `true` after that", Amount::Once, rows);

    for (work, argv, command) in [
        ("`true` by argv, warm connection", &["true"][..], Command::argv(["true"])),
        ("`true` in SHELL, warm connection", &["bash", "-c", "true"], Command::source("true")),
    ] {
        let mut floor = bare(argv);
        compare(
            work,
            Amount::Once,
            3000,
            &mut [
                ("posix_spawn and wait", &mut || succeed(&mut floor)),
                ("guestd", &mut || assert_eq!(bench.run(command.clone()), 0)),
                ("qemu-ga", &mut || qemu_ga.run(argv)),
            ],
        );
    }

    let caller = async || {
        for _ in 0..CALLS_EACH {
            setup::run(&bench.client, Command::argv(["true"])).await;
        }
    };
    let mut floor = bare(&["true"]);
    compare(
        "32 callers at once",
        Amount::Calls(CALLERS * CALLS_EACH),
        9,
        &mut [
            ("one bare spawner", &mut || {
                (0..CALLERS * CALLS_EACH).for_each(|_| succeed(&mut floor))
            }),
            ("guestd", &mut || {
                drop(bench.runtime.block_on(join_all((0..CALLERS).map(|_| caller()))))
            }),
        ],
    );

    let size = FLOOD_BYTES.to_string();
    let flood = ["head", "-c", &size, "/dev/zero"];
    compare(
        "2 GiB of output",
        Amount::Bytes(FLOOD_BYTES),
        9,
        &mut [
            ("a bare pipe", &mut || assert_eq!(drain(&mut bare(&flood)), FLOOD_BYTES)),
            ("guestd", &mut || assert_eq!(bench.run(Command::argv(flood)), FLOOD_BYTES)),
        ],
    );
    report_memory("peak memory so far", &[("guestd", memory_bytes(bench.agent.pid(), "VmHWM"))]);

    compare(
        "the same, into a pipe",
        Amount::Bytes(FLOOD_BYTES),
        5,
        &mut [
            ("ssh", &mut || assert_eq!(drain(&mut ssh.command(&flood.join(" "))), FLOOD_BYTES)),
            ("guestctl", &mut || {
                assert_eq!(drain(bench.guestctl(&["run", "TARGET", "--"]).args(flood)), FLOOD_BYTES)
            }),
        ],
    );

    let mut guestctl = bench.guestctl(&["exec", "command", "TARGET", "true", "--wait"]);
    let mut floor = [bare(&["true"]), bare(&["bash", "-c", "true"])];
    let shipped = Ssh::as_shipped();
    let mut over_shipped = shipped.as_ref().map(|ssh| || succeed(&mut ssh.command("true")));
    let (mut ours, mut bare) = (|| succeed(&mut guestctl), || floor.iter_mut().for_each(succeed));
    let mut over_stripped = || succeed(&mut ssh.command("true"));
    let mut contenders: Vec<Contender<'_>> = vec![
        ("guestctl", &mut ours),
        ("a bare process, then bash", &mut bare),
        ("ssh stripped", &mut over_stripped),
    ];
    contenders.extend(over_shipped.as_mut().map(|run| ("ssh as Debian ships it", run as _)));
    compare("`true`, as a whole process", Amount::Once, 1000, &mut contenders);
}
