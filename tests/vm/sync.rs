//! Sync and `cp` in a real guest, where the agent is root and the files are buddy's.

use guestd_tests::{Project, Ran, vm::Vm};

const CALCULATOR: &str = r#"mkdir calc tests; touch calc/__init__.py tests/__init__.py; echo __pycache__/ > .gitignore
echo 'def add(a, b): return a - b' > calc/ops.py
cat > tests/test_ops.py <<END
import json, pathlib, unittest
from calc.ops import add

class Ops(unittest.TestCase):
    def test_add(self):
        pathlib.Path("results.json").write_text(json.dumps({"sum": add(2, 3)}))
        self.assertEqual(add(2, 3), 5)
END"#;

fn unsynced(project: &Project, script: &str) -> Ran {
    project.guestctl(&["run", "TARGET", "--", "sh", "-ec", script])
}

#[test]
fn a_project_is_synced_tested_and_gets_its_results_back() {
    let mut vm = Vm::boot_without_systemd();
    let project = Project::committed(vm.address(), CALCULATOR);
    assert_eq!(project.run("python3 -m unittest").status, 1);
    assert_eq!(project.read("results.json"), r#"{"sum": -1}"#);
    project.sh("sed -i 's/a - b/a + b/' calc/ops.py");
    let ran = project.run("python3 -m unittest; git status -s; find . ! -user buddy");
    assert_eq!(ran.ok(), " M calc/ops.py\n?? results.json\n");
    assert_eq!(project.read("results.json"), r#"{"sum": 5}"#);
    assert!(!project.has("calc/__pycache__"));

    links_lend_nobody_the_agents_rights(&project);
    an_unreadable_file_is_no_deletion(&project);
    a_power_cut_after_a_push_harms_no_local_file(&mut vm, &project);
    a_full_disk_keeps_the_command_from_running(&project);
}

fn links_lend_nobody_the_agents_rights(project: &Project) {
    unsynced(project, "ln -s /etc /tmp/etc").ok();
    for paths in [["results.json", "TARGET:/tmp/etc/x"], ["TARGET:/tmp/etc/shadow", "shadow"]] {
        let ran = project.guestctl(&["cp", paths[0], paths[1]]);
        assert!(ran.status == 125 && ran.stderr.contains("Permission denied"), "{ran:?}");
    }
    project.guestctl(&["cp", "calc", "TARGET:/tmp/calc"]).ok();
    project.guestctl(&["cp", "--user", "root", "results.json", "TARGET:/etc/"]).ok();
    assert_eq!(
        unsynced(project, "stat -c %U /tmp/calc /tmp/calc/ops.py /etc/results.json").ok(),
        "buddy\nbuddy\nroot\n"
    );
}

fn an_unreadable_file_is_no_deletion(project: &Project) {
    let ran = project.run("sudo chown root calc results.json; sudo chmod 700 calc results.json");
    assert!(
        ran.status == 0 && ran.stderr.contains("permission to read: calc, results.json"),
        "{ran:?}"
    );
    assert!(project.has("calc/ops.py") && project.has("results.json"));
    unsynced(project, "sudo chown buddy calc results.json; chmod 644 results.json").ok();
}

fn a_power_cut_after_a_push_harms_no_local_file(vm: &mut Vm, project: &Project) {
    project.sh("seq 10000 > precious");
    // As if the pushed content had never reached the disk, although all else did.
    let mut held = project.hold(&[], ": > precious; sync");
    vm.power_cycle();
    held.kill().and_then(|()| held.wait()).unwrap();
    assert_eq!(project.run("wc -l < precious").ok(), "10000\n");
}

fn a_full_disk_keeps_the_command_from_running(project: &Project) {
    unsynced(
        project,
        "sudo mount -t tmpfs -o size=2m,uid=$(id -u) none /buddy; echo theirs > /buddy/stray",
    )
    .ok();
    project.sh("head -c 8000000 /dev/urandom > large");
    let ran = project.run("echo it ran");
    assert_eq!((ran.status, &ran.stdout[..]), (125, ""), "{ran:?}");
    assert!(ran.stderr.contains("did not run") && ran.stderr.contains("No space left"), "{ran:?}");
    project.sh("rm large");
    let ran = project.run("git status -s; cat /var/lib/guestd-set-aside/$(id -u)/*/stray");
    assert_eq!(ran.ok(), project.sh("git status -s; echo theirs"));
}
