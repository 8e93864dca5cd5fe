//! A BusyBox-only image, with no libc and the agent as its init.

use guestd_tests::examples;

use super::*;

/// The directory holds the guest's disk and initrd.
fn guest() -> (Vm, TempDir) {
    let parts = busybox();
    let disk = parts.path().join("disk.raw");
    let installed = install(&disk);
    assert_eq!((&installed["init"], &installed["sudo"]), (&"pid1".into(), &false.into()));
    let mut vm = Vm::on_disk(&disk, "raw");
    vm.machine.initrd = parts.path().join("initrd");
    (vm, parts)
}

#[test]
fn busybox_boots_with_the_agent_as_pid_1() {
    let (vm, _parts) = guest();
    let mut vm = vm.started();
    assert_runs_commands_as_buddy(&vm);
    assert_eq!(vm.root_shell("readlink /proc/1/exe"), "/usr/bin/guestd\n");
    assert_enforces_limits(&vm);
    vm.root_shell("ping -c 1 127.0.0.1");
    vm.shell("touch /tmp/a /dev/shm/b && echo >/dev/stdout");
    assert!(vm.guestctl(&["run", "TARGET", "-t", "--", "tty"]).ok().starts_with("/dev/pts/"));

    let report = vm.root_shell("guestd check");
    for line in
        ["warning  sudo", "warning  PYTHON", "ok       SHELL", "ok       vsock", "ok       cgroup"]
    {
        assert!(report.contains(line), "{report}");
    }
    let socket = vm.directory().join("vsock");
    for example in examples() {
        let ran = Ran::of(Command::new(example).arg(&socket).arg("id -un; exit 4"));
        assert_eq!((ran.status, &*ran.stdout), (4, "buddy\n"), "{ran:?}");
    }
    orphans_are_reaped_and_exit_codes_kept(&vm);
    assert_comes_back_after_a_crash(&vm);
    shutdown_keeps_files_and_records(&mut vm);
}

fn orphans_are_reaped_and_exit_codes_kept(vm: &Vm) {
    for code in 1..=10 {
        let source = format!("for i in 1 2 3 4 5; do (sh -c 'exit 99' &); done; exit {code}");
        assert_eq!(vm.guestctl(&["exec", "command", "TARGET", &source, "--wait"]).status, code);
    }
    wait_until("no zombie is left", || !vm.shell("ps -o stat").contains('Z'));
}

fn shutdown_keeps_files_and_records(vm: &mut Vm) {
    vm.guestctl(&["exec", "command", "TARGET", "sleep 600", "--id", "running"]).ok();
    vm.guestctl(&["exec", "command", "TARGET", "echo kept | tee file", "--id", "done", "--wait"])
        .ok();
    assert_shuts_down(vm, &[], "Power down");

    vm.power_cycle();
    assert_eq!(vm.shell("cat file"), "kept\n");
    assert_eq!(vm.guestctl(&["exec", "logs", "TARGET", "done"]).ok(), "kept\n");
    let interrupted = record(vm, "running");
    assert_eq!(
        (&interrupted["outcome"], &interrupted["error"]),
        (&"lost".into(), &"the agent was stopped".into())
    );
    let kernel_log = vm.root_shell("dmesg");
    assert!(
        kernel_log.contains("EXT4-fs") && !kernel_log.contains("recovery complete"),
        "{kernel_log}"
    );
    assert_shuts_down(vm, &["--reboot"], "Restarting system");
}

#[test]
fn a_failure_as_pid_1_is_printed_and_is_no_panic() {
    let (vm, _parts) = guest();
    let mut vm = vm.kernel_arg("-- --user nobody-at-all");
    vm.power_on();
    vm.wait_for_console("starting it again in 2 s");
    assert!(
        vm.console().contains("nobody-at-all") && !vm.console().contains("panic"),
        "{}",
        vm.console()
    );

    // Words that the kernel passes on, and a root that cannot be written, are no failure.
    vm.machine.kernel_args = vec!["ro unknown-word".into()];
    vm.power_cycle();
    assert_eq!(vm.shell("touch /tmp/a && ! touch /buddy/a 2>/dev/null && id -un"), "buddy\n");
}
