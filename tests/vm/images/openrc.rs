//! A partitioned qcow2 disk with OpenRC, after `guestctl image install`.

use std::fs;

use super::*;

#[test]
fn a_partitioned_qcow2_disk_starts_the_agent_with_openrc() {
    let directory = TempDir::new().unwrap();
    let disk = directory.path().join("disk.qcow2");
    fs::copy(Ran::of(&mut fixture("openrc")).ok().trim(), &disk).unwrap();
    let installed = install(&disk);
    assert_eq!((&installed["init"], &installed["sudo"]), (&"openrc".into(), &true.into()));

    let mut vm = Vm::on_disk(&disk, "qcow2").kernel_arg("root=/dev/vda2");
    attach_dist(&mut vm);
    let vm = vm.started();
    assert_runs_commands_as_buddy(&vm);
    assert_eq!(vm.shell("sudo -n id -u"), "0\n");
    assert_enforces_limits(&vm);
    wait_until("OpenRC has booted", || vm.root_shell("rc-status default").contains("started"));
    assert_comes_back_after_a_crash(&vm);

    across_restart(&vm, || {
        let upgrade = "mount -r /dev/vdb /mnt && tar -xf /mnt/*.tar.gz -C /tmp &&
            /tmp/guestd-*/install.sh >/dev/null && sleep 3 && echo done";
        assert_eq!(vm.root_shell(upgrade), "done\n");
    });
    assert!(vm.root_shell("cat /var/log/guestd.log").contains(r#"id="crash""#));
    assert_shuts_down(&vm, &[], "Power down");
}
