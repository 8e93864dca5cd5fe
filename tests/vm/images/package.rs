//! The Debian packages and the tarball, under systemd.

use guestd_client::image::Recipe;
use guestd_tests::vm::{progress, store};

use super::*;

/// Runs in place of the init: turns stock systemd's units back on, adds the package as an image
/// builder would, and boots.
const FIRST_BOOT: &str = "export PATH=/usr/sbin:/usr/bin; mount -t proc proc /proc; \
    find /etc/systemd -lname /dev/null -delete; mount -r /dev/vdb /mnt; \
    dpkg -i /mnt/guestd_*.deb && exec /sbin/init";

#[test]
fn debian_with_the_package_starts_the_agent_with_systemd() {
    let (plain, parts) = (store().base(&Recipe::default(), &progress).unwrap(), busybox());
    let mut vm = Vm::on_disk(&plain.disk, "raw");
    vm.machine.initrd = parts.path().join("initrd");
    attach_dist(&mut vm);
    let vm = vm.kernel_arg(&format!("init=/bin/sh -- -c \"{FIRST_BOOT}\"")).started();

    assert_runs_commands_as_buddy(&vm);
    assert_eq!(vm.shell("sudo -n id -u"), "0\n");
    assert_eq!(vm.root_shell("systemctl is-active guestd"), "active\n");
    assert_eq!(vm.root_shell("useradd first && id -u first"), "1000\n");
    assert_enforces_limits(&vm);
    assert_comes_back_after_a_crash(&vm);
    an_upgrade_through_the_agent_is_not_cut_short(&vm);
    the_client_package_works(&vm);
    a_running_system_gets_the_agent_at_once(&vm);
    assert_shuts_down(&vm, &[], "Power down");
}

fn an_upgrade_through_the_agent_is_not_cut_short(vm: &Vm) {
    across_restart(vm, || {
        // Each sleep outlasts the moment for which the agent has to be idle.
        let upgrade = "sudo dpkg -i /mnt/guestd_*.deb >/dev/null && sleep 3 && echo upgraded &&
            { (sleep 4; echo background >finished) & }";
        let ran = vm.guestctl(&["exec", "command", "TARGET", upgrade, "--wait", "--id", "upgrade"]);
        assert_eq!(ran.ok(), "upgraded\n");
    });
    assert_eq!(record(vm, "upgrade")["status"], "SUCCESSFUL");
    let after = vm.root_shell("cat /buddy/finished; readlink /proc/$PPID/exe; dpkg --audit");
    assert_eq!(after, "background\n/usr/bin/guestd\n");
}

fn the_client_package_works(vm: &Vm) {
    let source = "set -e; dpkg -i /mnt/guestctl_*.deb >/dev/null
        test -s /usr/share/bash-completion/completions/guestctl
        guestctl run unix:/run/guestd/guestd.sock -- id -un
        mkdir /tmp/root; guestctl image install /tmp/root >/dev/null 2>&1
        chroot /tmp/root /usr/bin/guestd --version";
    assert_eq!(vm.root_shell(source), format!("buddy\nguestd {}\n", env!("CARGO_PKG_VERSION")));

    // PID 1 of a container, without the packaged config.
    let source = "unshare --pid --fork --mount-proc --kill-child guestd --config /dev/null \
            --listen unix:/tmp/other --state-dir /tmp/state 2>/dev/null &
        guestctl --connect-timeout 60s shutdown unix:/tmp/other 2>&1
        pkill -P $!; wait $!; echo stopped with $?";
    let said = vm.root_shell(source);
    assert!(said.contains("allow_shutdown") && said.ends_with("stopped with 0\n"), "{said}");
}

fn a_running_system_gets_the_agent_at_once(vm: &Vm) {
    for install in ["dpkg -i /mnt/guestd_*.deb", "tar -xf /mnt/*.tar.gz && ./guestd-*/install.sh"] {
        across_restart(vm, || {
            let steps = format!(
                "cd /tmp && dpkg --purge guestd && ! test -e /etc/sudoers.d/guestd && {install}"
            );
            vm.guestctl(&[
                "run",
                "TARGET",
                "--user",
                "root",
                "--",
                "systemd-run",
                "sh",
                "-c",
                &steps,
            ])
            .ok();
        });
        let source =
            "while pgrep -x dpkg >/dev/null; do sleep 1; done; sudo systemctl is-enabled guestd";
        assert_eq!(vm.shell(source), "enabled\n");
    }
}
