//! Synced commands and `cp`, beside rsync on a multiplexed ssh connection.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
    thread::sleep,
    time::Duration,
};

use guestd_tests::{Project, Seeded, processes::memory_bytes};

use crate::{
    measure::{Amount, compare, report, report_memory, time},
    setup::{Bench, succeed},
    ssh::Ssh,
};

const FILES: usize = 50_000;
const FILES_IN_A_DIRECTORY: usize = 12;
const HUGE_BYTES: u64 = 1 << 30;
const IGNORED: &str = "node_modules/\ntarget/\n*.log\n*.py[cod]\n.env\n/dist\n**/coverage\n";

/// With a work directory that the agent's user can write to.
fn start() -> Bench {
    let bench = Bench::start();
    fs::set_permissions(bench.agent.workdir(), fs::Permissions::from_mode(0o777)).unwrap();
    bench
}

/// A repository of source-like files of up to 4 KB, three directories deep.
fn project(bench: &Bench, files: usize) -> Project {
    let (project, mut random) = (Project::plain(bench.agent.address(), ""), Seeded::new(1));
    for file in 0..files {
        let leaf = file / FILES_IN_A_DIRECTORY;
        let directory =
            format!("package-{}/module-{}/part-{}", leaf / 100, leaf / 10 % 10, leaf % 10);
        let directory = project.cwd.join(directory);
        if file % FILES_IN_A_DIRECTORY == 0 {
            fs::create_dir_all(&directory).unwrap();
        }
        let lines = 1 + random.below(100);
        let line =
            |line| format!("export const value{line} = compute({});\n", random.below(1 << 30));
        let text: String = (0..lines).map(line).collect();
        fs::write(directory.join(format!("source-{file}.ts")), text).unwrap();
    }
    fs::write(project.cwd.join(".gitignore"), IGNORED).unwrap();
    sleep(Duration::from_secs(1));
    // The threshold puts the objects straight into one pack, as in a clone.
    project.sh("git init -q; git -c core.bigFileThreshold=1 add -A; git commit -qm first; git repack -qd; sync");
    project
}

fn synced(project: &Project, argv: &[&str]) -> Command {
    project.guestctl_command(&[&["run", "TARGET", "--sync", "--"], argv].concat())
}

fn remote(path: &Path) -> String {
    format!("{}:{}", Ssh::HOST, path.display())
}

fn rsync(ssh: &Ssh, from: &str, to: &str) {
    let shell = format!("ssh -F {}", ssh.config().display());
    succeed(Command::new("rsync").args(["-rlpt", "--delete", "-e", &shell, from, to]));
}

/// `rsync up; ssh LINE; rsync down`
fn with_rsync(ssh: &Ssh, project: &Project, copy: &str, line: &str) {
    let (here, there) = (format!("{}/", project.cwd.display()), project.path(copy));
    rsync(ssh, &here, &remote(&there));
    succeed(&mut ssh.command(&format!("cd {}; {line}", there.display())));
    rsync(ssh, &format!("{}/", remote(&there)), &here);
}

/// Times `work` with no earlier writes still on their way to the disk.
fn time_alone(work: impl FnOnce()) -> Duration {
    succeed(&mut Command::new("sync"));
    time(work)
}

pub fn unchanged() {
    let (bench, ssh) = (start(), Ssh::stripped());
    let project = project(&bench, FILES);
    succeed(&mut synced(&project, &["true"]));
    with_rsync(&ssh, &project, "copy", "true");
    project.sh("sync");

    let mut status = project.inside(Command::new("git"));
    status.args(["--no-optional-locks", "status", "--short"]).stdout(Stdio::null());
    let file = "package-0/module-0/part-0/source-0.ts";
    let append = format!("echo >> {file}");
    for (work, edit_here, line) in [
        ("nothing changed", false, "true"),
        ("one changed locally", true, "true"),
        ("one changed by the command", false, &append),
    ] {
        let edit = || {
            if edit_here {
                let file = project.cwd.join(file);
                fs::write(&file, fs::read_to_string(&file).unwrap() + "\n").unwrap();
            }
        };
        compare(
            &format!("a synced command, {FILES} files, {work}"),
            Amount::Once,
            9,
            &mut [
                ("guestctl", &mut || {
                    edit();
                    succeed(synced(&project, &["sh", "-c", line]).stderr(Stdio::null()))
                }),
                ("rsync, ssh, rsync", &mut || {
                    edit();
                    with_rsync(&ssh, &project, "copy", line)
                }),
                ("git status", &mut || succeed(&mut status)),
            ],
        );
    }
}

pub fn first() {
    let (benches, ssh) = ([(); 3].map(|()| start()), Ssh::stripped());
    let mut project = project(&benches[0], FILES);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for (round, bench) in benches.iter().enumerate() {
        project.target = bench.agent.address();
        project.sh("rm -rf ../state");
        ours.push(time_alone(|| succeed(&mut synced(&project, &["true"]))));
        theirs.push(time_alone(|| with_rsync(&ssh, &project, &format!("copy-{round}"), "true")));
    }
    let rows = [("guestctl", ours), ("rsync, ssh, rsync", theirs)];
    report(&format!("a first sync, {FILES} files and their history"), Amount::Once, rows);
}

/// Takes minutes and 10 GB of disk, so it runs only when named.
pub fn growth() {
    let (mut first, mut later, mut memory) = (Vec::new(), Vec::new(), Vec::new());
    for (name, files) in [("50,000 files", FILES), ("500,000 files", 10 * FILES)] {
        let bench = start();
        let project = project(&bench, files);
        let (peak, guestctl) = (project.path("peak"), synced(&project, &["true"]));
        let mut measured = project.inside(Command::new("/usr/bin/time"));
        measured.args(["-f", "%M", "-o"]).arg(&peak);
        measured.arg(guestctl.get_program()).args(guestctl.get_args());
        let peak = || fs::read_to_string(&peak).unwrap().trim().parse::<u64>().unwrap() << 10;

        let copying = time_alone(|| drop(project.sh("cp -a . ../copy")));
        let syncing = time_alone(|| succeed(&mut measured));
        first.push((name, [("cp -a", vec![copying]), ("guestctl", vec![syncing])]));
        let at_first = peak();
        later.push((name, (0..7).map(|_| time_alone(|| succeed(&mut measured))).collect()));
        let agent = |field| memory_bytes(bench.agent.pid(), field);
        sleep(Duration::from_secs(12));
        memory.push((
            format!("memory, {name}"),
            [
                ("guestctl or git, first sync", at_first),
                ("guestctl, nothing changed", peak()),
                ("guestd, peak", agent("VmHWM")),
                ("guestd, afterwards", agent("VmRSS")),
            ],
        ));
    }
    for (name, rows) in first {
        report(&format!("a first sync, {name}"), Amount::Once, rows);
    }
    report("nothing changed", Amount::Once, later);
    memory.iter().for_each(|(work, rows)| report_memory(work, rows));
}

pub fn copy() {
    let (bench, ssh) = (start(), Ssh::stripped());
    let project = project(&bench, FILES / 5);
    project.sh(&format!("rm -rf .git; head -c {HUGE_BYTES} /dev/urandom > ../huge"));
    for (work, amount, name) in [
        ("one file of 1 GiB", Amount::Bytes(HUGE_BYTES), "huge"),
        ("10,000 small files", Amount::Once, "tree"),
    ] {
        let source = project.path(name).display().to_string();
        let mut rows = ["cp -a", "guestctl cp, in", "guestctl cp, out", "rsync over ssh"]
            .map(|name| (name, Vec::new()));
        for round in 0..3 {
            let fresh = |kind| project.path(&format!("{name}-{round}-{kind}"));
            let in_guest = format!("TARGET:{name}-{round}");
            let cp = |from, to| succeed(&mut project.guestctl_command(&["cp", from, to]));
            let back = fresh("back").display().to_string();
            let times = [
                time_alone(|| succeed(Command::new("cp").args(["-a", &source]).arg(fresh("cp")))),
                time_alone(|| cp(&source, &in_guest)),
                time_alone(|| cp(&in_guest, &back)),
                time_alone(|| rsync(&ssh, &source, &remote(&fresh("rsync")))),
            ];
            rows.iter_mut().zip(times).for_each(|(row, time)| row.1.push(time));
            project.sh(&format!("rm -f ../huge-* {:?}/huge-*", bench.agent.workdir()));
        }
        report(&format!("copying {work}"), amount, rows);
    }
}
