//! Real guests for the tests in `tests/vm`: emulated, with no network, on a throwaway overlay.

use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::OnceLock,
    thread,
    time::Duration,
};

use guestd_client::{
    image::{DEFAULT_IMAGE, Image, ImageStore, Installer, Recipe},
    qemu::{Accelerator, Machine, RunningVm, create_overlay},
};
use tempfile::TempDir;

use crate::{Ran, guestctl};

/// How long a guest may take to boot or to stop, on a machine that is busy with other things.
pub const DEADLINE: Duration = Duration::from_secs(240);

/// A file or directory that scripts/test-vm names in the environment.
pub fn provided(variable: &str) -> PathBuf {
    env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is unset; run scripts/test-vm"))
        .into()
}

/// This checkout's images, on the bootstrapped Debian that all checkouts share.
pub fn store() -> ImageStore {
    ImageStore::at(&provided("GUESTD_TEST_VM_DIR"))
}

/// Prints the steps of an image's build.
pub fn progress(step: &str) {
    eprintln!("image: {step}");
}

/// What `guestctl image build` makes, with the agent under test.
pub fn debian() -> &'static Image {
    static IMAGE: OnceLock<Image> = OnceLock::new();
    IMAGE.get_or_init(|| {
        let installer = Installer::new(provided("GUESTD_TEST_AGENT"));
        must(store().build(DEFAULT_IMAGE, &Recipe::default(), &installer, false, &progress))
    })
}

/// Like `unwrap`, but keeps the lines of a console log apart.
#[track_caller]
fn must<T, E: std::error::Error>(result: Result<T, E>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => {
            panic!("{error} {}", error.source().map(|e| e.to_string()).unwrap_or_default())
        }
    }
}

/// A guest, which is gone once this is dropped. Its console logs stay in `target/vm/console`.
pub struct Vm {
    running: Option<RunningVm>,
    /// What the next boot uses.
    pub machine: Machine,
    boots: u32,
    directory: TempDir,
}

impl Vm {
    /// Boots [`debian`] under systemd, with one CPU and 1 GiB, and waits for the agent.
    pub fn boot() -> Self {
        Self::debian().started()
    }

    /// Like [`Vm::boot`] with the agent as PID 1, which takes less than half as long.
    pub fn boot_without_systemd() -> Self {
        Self::debian().kernel_arg("init=/usr/bin/guestd").started()
    }

    /// [`debian`], powered off.
    pub fn debian() -> Self {
        Self::on_disk(&debian().disk, "raw")
    }

    /// A powered-off guest on an overlay of `disk`, with the kernel of [`debian`].
    pub fn on_disk(disk: &Path, format: &str) -> Self {
        let directory = TempDir::with_prefix("guestd-vm-").unwrap();
        let machine =
            Machine::new(&debian().kernel, &debian().initrd, directory.path(), Accelerator::Tcg);
        must(create_overlay(disk, format, &machine.disk, None));
        Self { running: None, machine, boots: 0, directory }
    }

    /// Adds to the kernel's command line.
    pub fn kernel_arg(mut self, argument: &str) -> Self {
        self.machine.kernel_args.push(argument.to_owned());
        self
    }

    /// Powers on and waits for the agent.
    pub fn started(mut self) -> Self {
        self.power_cycle();
        self
    }

    /// Cuts the power if it is on, and boots the same disk without waiting.
    pub fn power_on(&mut self) {
        self.running = None;
        self.boots += 1;
        let logs = provided("GUESTD_TEST_VM_DIR").join("console");
        fs::create_dir_all(&logs).unwrap();
        let test = thread::current().name().unwrap_or("vm").replace("::", "-");
        self.machine.console_log = logs.join(format!("{test}-{}.log", self.boots));
        self.running = Some(must(self.machine.start()));
    }

    /// Cuts the power if it is on, boots the same disk and waits for the agent, at the same address.
    pub fn power_cycle(&mut self) {
        self.power_on();
        must(self.running().wait_ready(DEADLINE));
    }

    /// Waits for a guest that was told to power off or reboot; QEMU exits on both.
    pub fn wait_stopped(&self) {
        must(self.running().wait_stopped(DEADLINE));
    }

    /// Waits until this boot's console has shown `text`.
    pub fn wait_for_console(&self, text: &str) {
        must(self.running().wait_for_console(text, DEADLINE));
    }

    /// What this boot's console has shown.
    pub fn console(&self) -> String {
        self.running().console()
    }

    /// The agent's `hvsock:` address.
    pub fn address(&self) -> String {
        self.machine.address().to_string()
    }

    /// Runs guestctl with these arguments, `TARGET` among them standing for this guest.
    pub fn guestctl(&self, arguments: &[&str]) -> Ran {
        let address = self.address();
        Ran::of(guestctl().args(arguments.iter().map(|word| word.replace("TARGET", &address))))
    }

    /// Runs shell source as the default user, and returns its stdout given that it succeeds.
    #[track_caller]
    pub fn shell(&self, source: &str) -> String {
        self.guestctl(&["exec", "command", "TARGET", source, "--wait"]).ok()
    }

    /// Like [`Vm::shell`], as root.
    #[track_caller]
    pub fn root_shell(&self, source: &str) -> String {
        self.guestctl(&["exec", "command", "TARGET", source, "--wait", "--user", "root"]).ok()
    }

    /// A scratch directory on the host, removed with the guest.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    fn running(&self) -> &RunningVm {
        self.running.as_ref().expect("the guest is powered on")
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the guest's console is in {}", self.machine.console_log.display());
        }
    }
}
