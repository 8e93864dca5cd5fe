//! What `guestctl image build` makes.

use guestd_tests::{
    Ran, guestctl,
    vm::{Vm, debian, provided},
};

#[test]
fn the_built_image_has_git_sudo_and_every_runtime() {
    let image = |arguments: &[&str]| {
        let mut command = guestctl();
        command.env("GUESTD_HOME", provided("GUESTD_TEST_VM_DIR"));
        Ran::of(command.args(["--output", "json", "image"]).args(arguments)).json()
    };
    let built = image(&["build", "--agent", provided("GUESTD_TEST_AGENT").to_str().unwrap()]);
    assert_eq!(built["id"], debian().id, "the tests boot what the command builds");
    assert!(image(&["list"]).as_array().unwrap().iter().any(|listed| listed["id"] == built["id"]));

    let vm = Vm::boot();
    for (runtime, source) in [
        ("shell", "git --version >/dev/null && sudo -n bash -c 'echo $((6 * 7 + UID))'"),
        ("python", "print(6 * 7)"),
        ("node", "console.log(6 * 7)"),
        ("typescript", "enum N { Six = 6 }; const n: number = N.Six * 7; console.log(n)"),
    ] {
        let ran =
            vm.guestctl(&["exec", "command", "TARGET", source, "--runtime", runtime, "--wait"]);
        assert_eq!((ran.status, &*ran.stdout, &*ran.stderr), (0, "42\n", ""), "{runtime}");
    }
    let report = vm.root_shell("guestd check");
    assert!(
        report.lines().count() >= 10 && report.lines().all(|line| line.starts_with("ok ")),
        "{report}"
    );
    assert_eq!(vm.root_shell("systemctl is-system-running --wait"), "running\n");
}
