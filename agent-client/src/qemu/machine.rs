//! Describes a VM, and turns that into QEMU's command line.

use std::{
    ffi::OsString,
    fs::File,
    path::{Path, PathBuf},
    process::Command,
};

use guestd_proto::Address;

use super::QemuError;
use crate::tool::{QEMU_IMG, Tool, ToolError};

const IS_ARM: bool = cfg!(target_arch = "aarch64");
pub(super) const QEMU: Tool = if IS_ARM {
    Tool { name: "qemu-system-aarch64", install: "apt install qemu-system-arm" }
} else {
    Tool { name: "qemu-system-x86_64", install: "apt install qemu-system-x86" }
};
pub(super) const VSOCK_DEVICE: Tool =
    Tool { name: "vhost-device-vsock", install: "cargo install --locked vhost-device-vsock" };

/// The port in the packaged config.
const AGENT_PORT: u32 = 7070;

/// What runs the guest's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Accelerator {
    /// The host's CPU.
    Kvm,
    /// QEMU's emulator: slow, but it works anywhere.
    Tcg,
}

impl Accelerator {
    /// KVM if this user may use it.
    pub fn best() -> Self {
        File::options().read(true).write(true).open("/dev/kvm").map_or(Self::Tcg, |_| Self::Kvm)
    }
}

/// A VM to start. It has no network unless [`Machine::connect`] adds one.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The kernel.
    pub kernel: PathBuf,
    /// The initrd.
    pub initrd: PathBuf,
    /// A qcow2 disk, which the guest writes to; see [`create_overlay`].
    pub disk: PathBuf,
    /// A private directory with a short path, for the sockets.
    pub socket_dir: PathBuf,
    /// Gets the first 8 MiB of the guest's console and of QEMU's own messages.
    pub console_log: PathBuf,
    /// What runs the guest's code.
    pub accelerator: Accelerator,
    /// The number of CPUs.
    pub cpus: u32,
    /// Memory, in MiB.
    pub memory_mib: u64,
    /// More for the kernel's command line, such as `root=/dev/vda1`.
    pub kernel_args: Vec<String>,
    /// More for QEMU's command line, such as a network card.
    pub qemu_args: Vec<OsString>,
}

/// Names the first program that a VM needs and the host lacks.
pub fn check_tools() -> Result<(), ToolError> {
    [QEMU, QEMU_IMG, VSOCK_DEVICE].into_iter().try_for_each(|tool| tool.path().map(drop))
}

/// Makes the qcow2 file `overlay`, which reads as the raw or qcow2 disk `base` and takes the
/// writes. `bytes` makes it larger than `base`, which must never change afterwards.
pub fn create_overlay(
    base: &Path,
    base_format: &str,
    overlay: &Path,
    bytes: Option<u64>,
) -> Result<(), ToolError> {
    QEMU_IMG.run(|run| {
        run.args(["create", "-f", "qcow2", "-F", base_format, "-b"]).arg(base).arg(overlay);
        run.args(bytes.map(|bytes| bytes.to_string()))
    })?;
    Ok(())
}

impl Machine {
    /// One CPU and 1 GiB, with `disk.qcow2`, `console.log` and the sockets in `directory`.
    pub fn new(kernel: &Path, initrd: &Path, directory: &Path, accelerator: Accelerator) -> Self {
        Self {
            kernel: kernel.into(),
            initrd: initrd.into(),
            disk: directory.join("disk.qcow2"),
            socket_dir: directory.into(),
            console_log: directory.join("console.log"),
            accelerator,
            cpus: 1,
            memory_mib: 1024,
            kernel_args: Vec::new(),
            qemu_args: Vec::new(),
        }
    }

    /// Where the guest's agent answers.
    pub fn address(&self) -> Address {
        Address::Hvsock { path: self.guest_socket(), port: AGENT_PORT }
    }

    pub(super) fn guest_socket(&self) -> PathBuf {
        self.socket_dir.join("vsock")
    }

    pub(super) fn device_socket(&self) -> PathBuf {
        self.socket_dir.join("vhost")
    }

    pub(super) fn vsock_command(&self) -> Result<Command, QemuError> {
        if self.socket_dir.as_os_str().len() > 90 {
            return Err(QemuError::SocketDirectory(self.socket_dir.clone()));
        }
        let mut command = VSOCK_DEVICE.command()?;
        command.arg("--socket").arg(self.device_socket());
        command.arg("--uds-path").arg(self.guest_socket());
        Ok(command)
    }

    pub(super) fn qemu_command(&self) -> Result<Command, QemuError> {
        let (accelerator, cpu) = match self.accelerator {
            Accelerator::Kvm => ("kvm", "host"),
            Accelerator::Tcg if IS_ARM => ("tcg", "max,pauth=off"),
            Accelerator::Tcg => ("tcg", "max,la57=off,erms=off,fsrm=off"),
        };
        // Not microvm: under emulation its kernel can hang for want of a reference clock.
        let board = if IS_ARM { "virt,gic-version=max" } else { "q35,sata=off,smbus=off" };
        let (disk, device_socket) = (escaped(&self.disk), escaped(&self.device_socket()));
        let memory = self.memory_mib;
        let mut command = QEMU.command()?;
        command.args(["-nodefaults", "-no-user-config", "-no-reboot"]);
        for (option, value) in [
            ("-display", "none"),
            ("-serial", "stdio"),
            ("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"),
            ("-accel", accelerator),
            ("-cpu", cpu),
            ("-smp", &self.cpus.to_string()),
            ("-machine", &format!("{board},memory-backend=ram")),
            ("-m", &format!("{memory}M")),
            // The vsock device reads and writes the guest's memory itself.
            ("-object", &format!("memory-backend-memfd,id=ram,size={memory}M,share=on")),
            ("-chardev", &format!("socket,id=vsock,path={device_socket}")),
            ("-device", "vhost-user-vsock-pci,chardev=vsock"),
            ("-drive", &format!("if=none,id=root,format=qcow2,discard=unmap,file={disk}")),
            ("-device", "virtio-blk-pci,drive=root"),
            ("-append", &self.kernel_command_line()),
        ] {
            command.args([option, value]);
        }
        command.arg("-kernel").arg(&self.kernel).arg("-initrd").arg(&self.initrd);
        command.args(&self.qemu_args);
        Ok(command)
    }

    fn kernel_command_line(&self) -> String {
        let console = if IS_ARM { "console=ttyAMA0" } else { "console=ttyS0" };
        // Without `lsm`, systemd spends over a second of emulation on a BPF program.
        let mut line = vec![console, "quiet panic=-1 guestd.announce lsm=landlock,yama audit=0"];
        if self.accelerator == Accelerator::Tcg {
            line.push("mitigations=off cryptomgr.notests no_timer_check tsc=reliable");
        }
        line.extend(self.kernel_args.iter().map(String::as_str));
        line.join(" ")
    }
}

/// A path as part of a QEMU option, where a comma would end it.
pub(super) fn escaped(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}
