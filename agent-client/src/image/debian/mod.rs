//! Bootstraps Debian, without the agent, as a disk, a kernel and an initrd.

use std::{
    env,
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    path::Path,
    process::Stdio,
};

use nix::unistd::geteuid;

use super::{
    Result,
    error::{IoContext, refuse},
};
use crate::tool::Tool;

const MMDEBSTRAP: Tool = Tool { name: "mmdebstrap", install: "apt install mmdebstrap uidmap" };
const FAKEROOT: Tool = Tool { name: "fakeroot", install: "apt install fakeroot" };
const MKE2FS: Tool = Tool { name: "mke2fs", install: "apt install e2fsprogs" };
const SH: Tool = Tool { name: "sh", install: "apt install dash" };

const SUITE: &str = "trixie";
const SETUP: &str = include_str!("setup.sh");
const PACKAGES: &str = "bash,busybox-static,ca-certificates,curl,e2fsprogs,git,iproute2,kmod,less,\
    netbase,nodejs,npm,passwd,procps,python-is-python3,python3,python3-pip,python3-venv,sudo,\
    systemd-sysv,tzdata,udhcpc,zstd";
const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// Unpacks the tar on stdin and makes a disk of it, with mke2fs as $0 and the size as $1.
const PACK: &str = r#"tar --extract --preserve-permissions --numeric-owner --exclude='./dev/*' -C root &&
    mv root/boot/kernel root/boot/initrd . && truncate --size="$1" disk.raw &&
    "$0" -q -t ext4 -L root -E root_owner=0:0 -d root disk.raw"#;

/// What goes into a Debian image, beside bash, sudo, git and the four runtimes.
#[derive(Clone, Debug)]
pub struct Recipe {
    /// More Debian packages.
    pub packages: Vec<String>,
    /// A mirror's URL or an apt sources file, in place of Debian's own servers.
    pub mirror: Option<String>,
    /// The size of the disk, which is sparse. The guest grows into a larger one at boot.
    pub disk_bytes: u64,
}

impl Default for Recipe {
    fn default() -> Self {
        Self { packages: Vec::new(), mirror: None, disk_bytes: 8 << 30 }
    }
}

impl Recipe {
    /// The same for recipes that give the same system.
    pub(super) fn key(&self) -> String {
        let recipe = format!("{self:?}{SUITE}{SETUP}{PACKAGES}{ARCHITECTURE}{PACK}");
        blake3::hash(recipe.as_bytes()).to_hex()[..16].to_owned()
    }

    /// Leaves `disk.raw`, `kernel` and `initrd` in `directory`.
    pub(super) fn bootstrap(&self, directory: &Path, progress: &dyn Fn(&str)) -> Result<()> {
        if !(1 << 30..=1 << 40).contains(&self.disk_bytes) {
            refuse!("the disk's size must be from 1 GiB to 1 TiB");
        }
        let (root, pack_log) = (directory.join("root"), directory.join("pack.log"));
        let packer = if geteuid().is_root() { SH } else { FAKEROOT };
        let mut pack = packer.command()?;
        pack.args((!geteuid().is_root()).then_some("sh"));
        pack.args(["-c", PACK]).arg(MKE2FS.path()?).arg(self.disk_bytes.to_string());
        fs::create_dir(&root).doing("create", &root)?;
        pack.current_dir(directory).stderr(File::create(&pack_log).doing("create", &pack_log)?);

        let mut mmdebstrap = self.mmdebstrap()?.spawn().map_err(MMDEBSTRAP.cannot_start())?;
        let packing = pack.stdin(mmdebstrap.stdout.take().expect("piped")).spawn();
        drop(pack);
        let log = report(mmdebstrap.stderr.take().expect("piped"), progress);
        let bootstrapped = mmdebstrap.wait().map_err(MMDEBSTRAP.cannot_start())?;
        progress("making the disk");
        let packed = packing.and_then(|mut child| child.wait()).map_err(packer.cannot_start())?;
        if !bootstrapped.success() {
            return Err(MMDEBSTRAP.failed(bootstrapped, &log).into());
        } else if !packed.success() {
            return Err(MKE2FS.failed(packed, &fs::read(&pack_log).unwrap_or_default()).into());
        }
        fs::remove_file(&pack_log).doing("remove", &pack_log)?;
        fs::remove_dir_all(&root).doing("remove", &root)
    }

    fn mmdebstrap(&self) -> Result<std::process::Command> {
        let mut command = MMDEBSTRAP.command()?;
        command.args(["--mode=unshare", "--variant=apt", "--format=tar", "--include", PACKAGES]);
        command.args(self.packages.iter().map(|package| format!("--include={package}")));
        for unwanted in ["doc", "locale", "man"] {
            command.arg(format!("--dpkgopt=path-exclude=/usr/share/{unwanted}/*"));
        }
        command.arg("--dpkgopt=path-include=/usr/share/doc/*/copyright");
        // npm in the new tree must trust what the host's npm does, as behind a company's proxy.
        if env::var_os("NODE_EXTRA_CA_CERTS").is_some_and(|file| Path::new(&file).is_file()) {
            command.arg(r#"--customize-hook=cp "$NODE_EXTRA_CA_CERTS" "$1/tmp/ca.pem""#);
        }
        command.env("SETUP", SETUP);
        command.arg(format!(r#"--customize-hook=chroot "$1" sh -c "$SETUP" setup {ARCHITECTURE}"#));
        command.args(["--", SUITE, "-"]).args(&self.mirror);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }
}

/// Passes on mmdebstrap's steps, and returns the end of all that it said.
fn report(stderr: impl io::Read, progress: &dyn Fn(&str)) -> Vec<u8> {
    const KEPT_BYTES: usize = 16 << 10;
    const STEPS: [&str; 6] =
        ["running apt", "downloading", "extracting", "installing", "setting up", "creating tar"];
    let mut log = Vec::new();
    for line in BufReader::new(stderr).split(b'\n').map_while(io::Result::ok) {
        let line = String::from_utf8_lossy(&line);
        match line.strip_prefix("I: ") {
            Some(step) if STEPS.iter().any(|start| step.starts_with(start)) => {
                progress(step.trim_end_matches('.'));
            }
            Some(_) => {}
            None => drop(writeln!(log, "{line}")),
        }
        log.drain(..log.len().saturating_sub(KEPT_BYTES));
    }
    log
}
