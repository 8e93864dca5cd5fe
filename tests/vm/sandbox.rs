//! Sandboxes under QEMU, from `sandbox init` on.

use std::{fs, os::unix::fs::symlink, process::Command};

use guestd_tests::{
    Forward, Ran, Sandboxed, binary, guestctl, processes,
    vm::{debian, provided},
    wait_until,
};
use tempfile::TempDir;

const SETTINGS: &str = "accelerator = 'tcg'\n[ceilings]\ncpus = 1\nmemory = '1GiB'\n";

const PACKAGE: &str = r#"mkdir -p vendor/greet; echo node_modules >.gitignore
echo '{"name": "greet", "version": "1.0.0"}' >vendor/greet/package.json
echo 'exports.greet = (who) => `hello ${who}`' >vendor/greet/index.js
echo '{"name": "app", "dependencies": {"greet": "file:vendor/greet"}}' >package.json
echo 'console.log(require("greet").greet("test"))' >test.js"#;

/// The directory is its `$GUESTD_HOME`, on the file system of the image that it links to.
fn project(network: &str, script: &str) -> (Sandboxed, TempDir) {
    let project = Sandboxed::new("", script);
    let home = TempDir::new_in(provided("GUESTD_TEST_VM_DIR")).unwrap();
    symlink(debian().disk.ancestors().nth(2).unwrap(), home.path().join("images")).unwrap();
    fs::remove_dir_all(project.path("state")).unwrap();
    symlink(home.path(), project.path("state")).unwrap();
    project.set_settings(&format!("{SETTINGS}[network]\n{network}"));
    project.sandbox(&["init"]).ok();
    (project, home)
}

#[test]
fn a_project_is_set_up_once_and_every_branch_gets_a_sandbox_from_that() {
    let (_home, project);
    (project, _home) = self::project("enabled = false", PACKAGE);
    assert!(project.list().is_empty());

    let first = project.exec(&[], "whoami; pwd; node test.js; ls /sys/class/net; touch ~/private");
    assert!(first.stderr.contains("task node: npm install"), "{first:?}");
    assert_eq!(first.ok(), "buddy\n/buddy\nhello test\nlo\n");
    assert!(
        project.read("package-lock.json").contains("vendor/greet") && !project.has("node_modules")
    );
    let again = project.exec(&[], "test -e ~/private");
    assert_eq!((again.status, &*again.stderr), (0, ""));

    an_app_answers_through_forward_after_a_restart(&project);
    project.sandbox(&["stop"]).ok();
    another_branch_starts_from_the_cache(&project);
    a_failed_setup_is_repaired(&project);

    project.sh("sed -i 's/timeout: 30m/timeout: 2s/' .guestd/sandbox.yml");
    project.exec(&[], "sleep 4").ok();
    wait_until("it has stopped by itself", || project.newest("state") == "STOPPED");
    the_cache_keeps_to_its_limit_but_for_disks_in_use(&project);
}

fn an_app_answers_through_forward_after_a_restart(project: &Sandboxed) {
    project.sh("echo 'apps: {web: busybox httpd -f -p 8000}' >>.guestd/sandbox.yml");
    project.exec(&[], "true").ok();
    assert_eq!(project.sandbox(&["stop", "--output", "json"]).json()["state"], "STOPPED");
    assert!(project.sandbox(&["logs", "--console"]).ok().contains("Power down"));
    let refused = project.guestctl(&["exec", "list", "tree-main"]);
    assert!(refused.stderr.contains("sandbox did not reach RUNNING state"), "{refused:?}");

    project.exec(&[], "test -e ~/private").ok();
    let history = project.guestctl(&["exec", "list", "tree-main"]).ok();
    assert!(history.contains("whoami") && history.contains("npm install"), "{history}");
    let forward = Forward::start(project.inside(guestctl()), "tree-main", 8000);
    let url = format!("http://{}/test.js", forward.address());
    wait_until("the app answers", || {
        Ran::of(Command::new("curl").args(["-s", "--noproxy", "*", &url])).stdout
            == project.read("test.js")
    });
}

fn another_branch_starts_from_the_cache(project: &Sandboxed) {
    project
        .sh("git add -A; git commit -qm locked; git checkout -qb other; git mv test.js renamed.js");
    let ran = project.exec(&[], "node renamed.js; git branch; ls; ls ~");
    assert!(
        ran.stderr.contains("from the cache: node") && !ran.stderr.contains("task node"),
        "{ran:?}"
    );
    assert!(!ran.stderr.contains("set aside"), "{ran:?}");
    let files = "node_modules\npackage-lock.json\npackage.json\nrenamed.js\nvendor\n";
    assert_eq!(ran.ok(), format!("hello test\n* other\n{files}"));
    let history = project.guestctl(&["exec", "list", "tree-other"]).ok();
    assert!(!history.contains("whoami") && !history.contains("npm"), "{history}");
}

fn a_failed_setup_is_repaired(project: &Sandboxed) {
    project.sh(r"sed -i 's/^  - key: sandbox/  - {key: check, use: node, run: test -e ready}\n&/; /key: sandbox/{n;s/node/check/}' .guestd/sandbox.yml");
    let failed = project.exec(&[], "true");
    let told =
        ["setup failed in task check", "test -e ready", "exit code 1", "guestctl sandbox exec --"];
    assert!(failed.status == 125 && told.iter().all(|it| failed.stderr.contains(it)), "{failed:?}");
    let id = project.newest("id");
    project.sh("touch ready");
    assert_eq!(project.exec(&[], "node renamed.js").ok(), "hello test\n");
    assert_ne!(project.newest("id"), id);
}

fn the_cache_keeps_to_its_limit_but_for_disks_in_use(project: &Sandboxed) {
    project.set_settings(&format!("cache_size = '1KiB'\n{SETTINGS}"));
    for sandbox in project.list() {
        assert_eq!(project.sh("ls ../state/cache | wc -l"), "1\n");
        project.sandbox(&["destroy", "--id", sandbox["id"].as_str().unwrap()]).ok();
    }
    assert_eq!(project.sh("ls ../state/cache | wc -l"), "0\n");
}

/// In a network namespace whose only hosts are its own: a server on three of its addresses.
const NETWORK: &str = r#"ip link set lo up; ip address add 10.77.0.2/32 dev lo; ip address add 10.77.0.3/32 dev lo
head -c 3000000 /dev/urandom >../large; cksum <../large
python3 -m http.server --directory .. 8000 >/dev/null 2>&1 & trap "kill $!" EXIT
"$0" sandbox exec -- sh -c 'curl -sS 10.77.0.2:8000/large | cksum; cat /etc/resolv.conf
    for host in 10.77.0.3 10.0.2.2 10.0.2.3; do curl -sm 60 $host:8000 >/dev/null; echo $?; done'"#;

#[test]
fn a_guest_reaches_only_what_the_user_allows_and_dies_with_its_keeper() {
    let (_home, project);
    (project, _home) = self::project("allow = ['10.77.0.2']", "touch file");
    let mut command = project.inside(Command::new("unshare"));
    command.args((!nix::unistd::geteuid().is_root()).then_some("--map-root-user"));
    let said =
        Ran::of(command.args(["--net", "bash", "-ec", NETWORK]).arg(binary("guestctl"))).ok();
    let lines: Vec<_> = said.lines().collect();
    assert_eq!(lines[1..], [lines[0], "nameserver 10.0.2.3", "7", "7", "7"]);

    let keeper = project.keeper();
    let machine = processes::children(keeper);
    assert_eq!(machine.len(), 2, "QEMU and its vsock device");
    processes::signal(keeper, nix::sys::signal::Signal::SIGKILL);
    wait_until("the VM is gone", || !machine.iter().any(|&pid| processes::is_alive(pid)));
    assert_eq!(project.newest("state"), "STOPPED");
}
