//! `guestctl image install`, on small images that the tests make.

mod directory;
mod disk;

use std::{fs, process::Command};

use guestd_tests::{Ran, binary};
use nix::unistd::geteuid;
use serde_json::Value;
use tempfile::TempDir;

/// The smallest tree that looks like a system, in `root`.
const SYSTEM: &str = "mkdir -p root/{bin,etc,sbin,usr/bin}
    printf 'root:x:0:0::/root:/bin/sh\\ndaemon:x:999:998::/:/bin/false' >root/etc/passwd
    printf 'root:x:0:\\ndaemon:x:998:\\n' >root/etc/group";

/// A directory to make images in. It holds `agent`, which passes for a static guestd and is never run.
struct Workshop(TempDir);

impl Workshop {
    fn new(script: &str) -> Self {
        let workshop = Self(TempDir::new().unwrap());
        fs::write(workshop.0.path().join("agent"), elf(62)).unwrap();
        fs::write(workshop.0.path().join("arm-program"), elf(183)).unwrap();
        workshop.sh(SYSTEM);
        workshop.sh(script);
        workshop
    }

    /// Runs bash there as root, real or faked.
    fn run(&self, script: &str) -> Ran {
        let mut command = Command::new(if geteuid().is_root() { "env" } else { "fakeroot" });
        if !geteuid().is_root() {
            let owners = self.0.path().join(".owners");
            fs::File::options().create(true).append(true).open(&owners).unwrap();
            command.arg("-i").arg(&owners).arg("-s").arg(&owners);
        }
        command.args(["bash", "-euo", "pipefail", "-c"]);
        command.arg(format!("umask 022; PATH=$PATH:/usr/sbin:/sbin\n{script}"));
        Ran::of(command.current_dir(&self.0).env("GUESTCTL", binary("guestctl")))
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.run(script).ok()
    }

    fn try_install(&self, arguments: &str) -> Ran {
        let agent = if arguments.contains("--agent") { "" } else { "--agent agent" };
        self.run(&format!("\"$GUESTCTL\" --output json image install {agent} {arguments}"))
    }

    #[track_caller]
    fn install(&self, arguments: &str) -> Value {
        let ran = self.try_install(arguments);
        assert_eq!(ran.status, 0, "{ran:?}");
        ran.json()
    }

    /// Every name in the workshop, with its kind, mode, owner and content.
    fn contents(&self) -> String {
        self.sh("find . -mindepth 1 ! -name .owners -printf '%p %y %m %U:%G %l\\n' | sort
            find . -type f ! -name .owners -exec cksum {} + | sort")
    }

    /// The installation fails, says `why`, and leaves nothing changed or lying about.
    #[track_caller]
    fn assert_refuses(&self, arguments: &str, why: &str) {
        let before = self.contents();
        let ran = self.try_install(arguments);
        assert!(ran.status == 125 && ran.stderr.contains(why), "{why}: {ran:?}");
        assert_eq!(self.contents(), before);
    }
}

/// Just the header of a 64-bit program for this ELF machine, and the name of our API.
fn elf(machine: u8) -> Vec<u8> {
    let mut bytes = [&b"\x7fELF\x02\x01\x01"[..], &[0; 57], b"guestd.v1"].concat();
    (bytes[16], bytes[18], bytes[20], bytes[52]) = (2, machine, 1, 64);
    bytes
}
