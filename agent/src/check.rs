//! `guestd check`: what an image lacks, found without disturbing an agent that runs.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, anyhow, bail, ensure};
use guestd_proto::Address;
use nix::{
    fcntl::{AT_FDCWD, AtFlags},
    unistd::{AccessFlags, faccessat},
};

use crate::{
    agent::default_user,
    command::Environment,
    config::Config,
    init, machine,
    process::CgroupRoot,
    runtime::{Runtime, Runtimes, Versions, find_program},
    user::{self, User},
};

/// What was found, or what is missing and how to add it.
type Finding = anyhow::Result<String>;

#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// Without it the agent does not start, or a plain command fails.
    Required,
    Optional,
}

/// Prints a line for each thing, and fails if a required one is missing.
pub fn check(config: &Config) -> anyhow::Result<()> {
    let mut env = Environment::default();
    env.extend(&config.defaults.env);
    let find = |program: &str| find_program(program, env.path(), Path::new("/"));
    let runtimes = Runtimes::new(&config.runtimes);

    let mut findings = Vec::new();
    match default_user(config) {
        Ok((user, workdir)) => findings.extend([
            ("user", Need::Required, Ok(describe(&user))),
            ("workdir", Need::Required, writable(&user, &workdir)),
            ("sudo", Need::Optional, sudo(&user, find("sudo").as_deref())),
        ]),
        Err(error) => findings.push(("user", Need::Required, Err(error))),
    }
    for runtime in runtimes.all() {
        let need = if runtime.name == "SHELL" { Need::Required } else { Need::Optional };
        findings.push((&runtime.name, need, interpreter(runtime, find)));
    }
    // These describe the running kernel, which in a chroot is not the guest's.
    if config.listen.iter().any(|address| matches!(address, Address::Vsock { .. })) {
        findings.push((
            "vsock",
            if in_chroot() { Need::Optional } else { Need::Required },
            vsock(),
        ));
    }
    findings.extend([("cgroup", Need::Optional, cgroup()), ("kernel", Need::Optional, kernel())]);

    let mut missing = Vec::new();
    for (name, need, finding) in findings {
        let (verdict, text) = match (finding, need) {
            (Ok(found), _) => ("ok", found),
            (Err(error), Need::Optional) => ("warning", format!("{error:#}")),
            (Err(error), Need::Required) => {
                missing.push(name);
                ("MISSING", format!("{error:#}"))
            }
        };
        writeln!(io::stdout(), "{verdict:8} {name:11} {text}")?;
    }
    ensure!(missing.is_empty(), "the agent cannot work without: {}", missing.join(", "));
    Ok(())
}

fn in_chroot() -> bool {
    let identity = |path| fs::metadata(path).ok().map(|root| (root.dev(), root.ino()));
    identity("/proc/1/root") != identity("/")
}

fn describe(user: &User) -> String {
    let remark = if user::can_switch() { "" } else { "; run this as root to check the real user" };
    format!("{}, uid {}{remark}", user.name, user.uid)
}

fn writable(user: &User, directory: &Path) -> Finding {
    let rights = AccessFlags::W_OK | AccessFlags::X_OK;
    let (name, shown) = (&user.name, directory.display());
    user.act_as(|| faccessat(AT_FDCWD, &directory.join("."), rights, AtFlags::AT_EACCESS))?
        .with_context(|| {
            format!("{name} cannot write to {shown}; run `install -d -o {name} {shown}`")
        })?;
    Ok(shown.to_string())
}

fn sudo(user: &User, sudo: Option<&Path>) -> Finding {
    let sudo = sudo.context("not installed, so commands cannot become root by themselves")?;
    // The outer sudo becomes the user, with its groups.
    let mut command = Command::new(sudo);
    command.args(["-n", "-u", &user.name]).arg(sudo).args(["-n", "true"]).stdin(Stdio::null());
    let output = command.output()?;
    let said = String::from_utf8_lossy(&output.stderr).trim().replace('\n', "; ");
    ensure!(output.status.success(), "{said}; `guestctl image install` adds a rule for buddy");
    Ok("works without a password".into())
}

fn interpreter(runtime: &Runtime, find: impl Fn(&str) -> Option<PathBuf>) -> Finding {
    let ask = |program: &Path| {
        String::from_utf8(Command::new(program).arg("--version").output().ok()?.stdout).ok()
    };
    let (_, program) = Versions::default().choose(runtime, find, ask).ok_or(runtime.missing())?;
    Ok(program.display().to_string())
}

fn vsock() -> Finding {
    match init::device_has_driver() {
        Some(true) => Ok("a virtio device, with its driver".into()),
        Some(false) => {
            bail!("no driver; add the kernel module vmw_vsock_virtio_transport and modprobe")
        }
        None if Path::new("/sys/module/hv_sock").exists() => Ok("Hyper-V sockets".into()),
        None => bail!("this machine has no virtio vsock device; give the VM one"),
    }
}

fn cgroup() -> Finding {
    let own = CgroupRoot::own_cgroup()
        .map_err(|error| anyhow!("{error}, so Kill may miss processes and limits are refused"))?;
    let lists =
        own.ancestors().map_while(|up| fs::read_to_string(up.join("cgroup.controllers")).ok());
    let top = lists.last().unwrap_or_default();
    let mut absent = vec!["cpu", "memory", "pids"];
    absent.retain(|name| !top.split_whitespace().any(|found| found == *name));
    ensure!(
        absent.is_empty(),
        "v2 lacks {}, so those limits are refused; boot with cgroup_no_v1=all",
        absent.join(", ")
    );
    Ok("v2, with cpu, memory and pids".into())
}

fn kernel() -> Finding {
    let release = machine::health(Path::new("/")).kernel;
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    let features = [
        ([5, 7], "CLONE_INTO_CGROUP (quick starts)"),
        ([5, 14], "cgroup.kill (kills in one step)"),
        ([5, 19], "memory.peak (peak memory in records)"),
    ];
    let absent = features.iter().filter(|(since, _)| version[..] < since[..]);
    let absent: Vec<_> = absent.map(|(_, name)| *name).collect();
    ensure!(absent.is_empty(), "{release} lacks {}; 5.19 has all", absent.join(", "));
    Ok(release)
}
