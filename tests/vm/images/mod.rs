//! The agent in each kind of image, added in the way that its owner would.

mod built;
mod openrc;
mod package;
mod pid1;

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use guestd_tests::{
    Proxy, Ran, grpcurl, guestctl, repository,
    vm::{Vm, debian},
    wait_until,
};
use serde_json::Value;
use tempfile::TempDir;

fn fixture(name: &str) -> Command {
    Command::new(repository().join("tests/vm/fixtures").join(name))
}

/// What scripts/package wrote.
fn dist() -> &'static Path {
    static DIST: LazyLock<PathBuf> =
        LazyLock::new(|| Ran::of(&mut fixture("packages")).ok().trim().into());
    &DIST
}

/// Gives the guest the files of [`dist`] as /dev/vdb.
fn attach_dist(vm: &mut Vm) {
    let drive =
        format!("if=none,id=dist,format=raw,readonly=on,file={}/disk.raw", dist().display());
    vm.machine.qemu_args =
        ["-drive", &drive, "-device", "virtio-blk-pci,drive=dist"].map(Into::into).into();
}

/// A directory with a BusyBox `disk.raw`, and an `initrd` that does not load the vsock driver.
fn busybox() -> TempDir {
    let directory = TempDir::new().unwrap();
    Ran::of(fixture("busybox").arg(&debian().initrd).current_dir(&directory)).ok();
    directory
}

/// Runs the packaged guestctl, which has to find the agent beside itself.
fn install(disk: &Path) -> Value {
    let mut command = Command::new(dist().join("guestctl"));
    let ran = Ran::of(command.args(["--output", "json", "image", "install"]).arg(disk));
    assert_eq!(ran.status, 0, "{ran:?}");
    ran.json()
}

/// Through guestctl, and through grpcurl by way of the proxy.
fn assert_runs_commands_as_buddy(vm: &Vm) {
    const SOURCE: &str = "touch made && echo $(id -un) $PWD $HOME; exit 3";
    const OUTPUT: &str = "buddy /buddy /home/buddy\n";
    let ran = vm.guestctl(&["exec", "command", "TARGET", SOURCE, "--wait"]);
    assert_eq!((ran.status, &*ran.stdout, &*ran.stderr), (3, OUTPUT, ""));

    let listen = format!("unix:{}/proxy", vm.directory().display());
    let proxy = Proxy::start(guestctl().args(["proxy", &vm.address(), "--listen", &listen]));
    let request = serde_json::json!({"command": SOURCE, "text": true}).to_string();
    let stream = Ran::of(&mut grpcurl(&[], &request, &proxy.url(), "Exec/Run")).ok();
    let events: Vec<Value> =
        serde_json::Deserializer::from_str(&stream).into_iter().map(Result::unwrap).collect();
    let text: String = events.iter().filter_map(|event| event["stdout"]["text"].as_str()).collect();
    let result = &events.last().unwrap()["result"];
    assert_eq!(
        (&*text, &result["user"], &result["exitCode"]),
        (OUTPUT, &"buddy".into(), &3.into())
    );
}

/// Needs a cgroup with the memory controller, which an init must hand over.
fn assert_enforces_limits(vm: &Vm) {
    let source = "cat /sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)/memory.max";
    let ran = vm.guestctl(&["exec", "command", "TARGET", source, "--wait", "--memory", "64MiB"]);
    assert_eq!(ran.ok(), format!("{}\n", 64 << 20));
}

/// Does something that ends the agent, and waits for the next one.
fn across_restart(vm: &Vm, cause: impl FnOnce()) {
    let instance = || {
        let arguments = ["--output", "json", "--reconnect-timeout", "0s", "info", "TARGET"];
        vm.guestctl(&arguments).json()["instance_id"].as_str().map(str::to_owned)
    };
    let before = instance().unwrap();
    cause();
    wait_until("another agent answers", || instance().is_some_and(|now| now != before));
}

/// Kills the agent from a command, whose parent it is.
fn assert_comes_back_after_a_crash(vm: &Vm) {
    across_restart(vm, || {
        let source = "kill -KILL $PPID; sleep 600";
        vm.guestctl(&["exec", "command", "TARGET", source, "--user", "root", "--id", "crash"]);
    });
    assert_eq!(record(vm, "crash")["outcome"], "lost");
}

fn record(vm: &Vm, id: &str) -> Value {
    vm.guestctl(&["--output", "json", "exec", "status", "TARGET", id]).json()
}

/// QEMU exits on a panic and on a reboot too, so the console has to say which it was.
fn assert_shuts_down(vm: &Vm, flags: &[&str], last_words: &str) {
    vm.guestctl(&[&["shutdown", "TARGET"], flags].concat()).ok();
    vm.wait_stopped();
    assert!(vm.console().contains(last_words), "{}", vm.console());
}
