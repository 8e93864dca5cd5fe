//! A started VM: its two processes and its console.

use std::{
    fs::{self, File},
    io::{self, PipeReader, Read, Write},
    process::{Child, Command},
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use parking_lot::{Condvar, Mutex};

use super::{
    Machine, QemuError,
    machine::{QEMU, VSOCK_DEVICE},
};
use crate::tool::{Tool, ToolError, last_lines, spawn_tied};

const CONSOLE_BYTES: usize = 8 << 20;
/// What the agent prints on the console when the kernel has the option `guestd.announce`.
const READY: &str = "guestd: ready";

#[derive(Default)]
struct State {
    console: Vec<u8>,
    qemu: Option<Process>,
    stopped: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

/// Dropping it cuts the VM's power, and so does the death of this process.
pub struct RunningVm {
    shared: Arc<Shared>,
    keeper: Option<JoinHandle<()>>,
}

impl Machine {
    /// Starts the VM, and returns while it boots.
    pub fn start(&self) -> Result<RunningVm, QemuError> {
        let (machine, shared) = (self.clone(), Arc::<Shared>::default());
        let (report, launched) = mpsc::sync_channel(1);
        // The children die with the thread that started them, so it lives as long as they do.
        let keeper = thread::spawn({
            let shared = shared.clone();
            move || match launch(&machine) {
                Err(error) => drop(report.send(Err(error))),
                Ok(Launched { device, qemu, console, log }) => {
                    shared.state.lock().qemu = Some(qemu);
                    let _ = report.send(Ok(()));
                    shared.record(console, log);
                    drop((shared.state.lock().qemu.take(), device));
                    shared.state.lock().stopped = true;
                    shared.changed.notify_all();
                }
            }
        });
        let vm = RunningVm { shared, keeper: Some(keeper) };
        launched.recv().expect("the keeper reports").map(|()| vm)
    }
}

impl RunningVm {
    /// Waits until the agent listens. Dialling earlier can wedge the vsock device.
    pub fn wait_ready(&self, limit: Duration) -> Result<(), QemuError> {
        self.wait_for_console(READY, limit)
    }

    /// Waits until the console has shown `text`.
    pub fn wait_for_console(&self, text: &str, limit: Duration) -> Result<(), QemuError> {
        let mut searched = 0;
        self.wait(&format!("print {text:?}"), limit, |state| {
            let found = memchr::memmem::find(&state.console[searched..], text.as_bytes());
            searched = state.console.len().saturating_sub(text.len());
            found.is_some()
        })
    }

    /// Waits until the guest has powered off, rebooted or panicked: QEMU exits on each.
    pub fn wait_stopped(&self, limit: Duration) -> Result<(), QemuError> {
        self.wait("power off", limit, |state| state.stopped)
    }

    /// What the console has shown. The guest controls this text.
    pub fn console(&self) -> String {
        String::from_utf8_lossy(&self.shared.state.lock().console).into_owned()
    }

    fn wait(
        &self,
        awaited: &str,
        limit: Duration,
        mut done: impl FnMut(&State) -> bool,
    ) -> Result<(), QemuError> {
        let mut state = self.shared.state.lock();
        let mut reached = false;
        let pending = |state: &mut State| {
            reached = reached || done(state);
            !reached && !state.stopped
        };
        self.shared.changed.wait_while_for(&mut state, pending, limit);
        if reached {
            return Ok(());
        }
        let console = last_lines(&state.console);
        Err(if state.stopped {
            QemuError::Stopped { console }
        } else {
            QemuError::TimedOut { awaited: awaited.to_owned(), limit, console }
        })
    }
}

impl Drop for RunningVm {
    fn drop(&mut self) {
        drop(self.shared.state.lock().qemu.take());
        if let Some(keeper) = self.keeper.take() {
            let _ = keeper.join();
        }
    }
}

impl Shared {
    /// Returns once QEMU has exited.
    fn record(&self, mut console: PipeReader, mut log: File) {
        let mut buffer = [0; 4096];
        loop {
            let length = match console.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => return,
                Ok(length) => length,
            };
            let mut state = self.state.lock();
            let kept = &buffer[..length.min(CONSOLE_BYTES - state.console.len())];
            // A full disk must not stop the guest.
            let _ = log.write_all(kept);
            state.console.extend(kept);
            self.changed.notify_all();
        }
    }
}

/// A child that is killed when dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

struct Launched {
    device: Process,
    qemu: Process,
    console: PipeReader,
    log: File,
}

fn launch(machine: &Machine) -> Result<Launched, QemuError> {
    let (mut device, mut qemu) = (machine.vsock_command()?, machine.qemu_command()?);
    let path = &machine.console_log;
    let cannot_log = |source| QemuError::Io { path: path.clone(), source };
    let log = File::create(path).map_err(cannot_log)?;
    for stale in [machine.device_socket(), machine.guest_socket()] {
        let _ = fs::remove_file(stale);
    }
    // The guest can make the device complain without end.
    device.env("RUST_LOG", "off").stderr(log.try_clone().map_err(cannot_log)?);
    let mut device = spawn(VSOCK_DEVICE, device)?;
    let deadline = Instant::now() + Duration::from_secs(30);
    while !machine.device_socket().exists() && Instant::now() < deadline {
        if let Ok(Some(status)) = device.0.try_wait() {
            return Err(VSOCK_DEVICE.failed(status, &fs::read(path).unwrap_or_default()).into());
        }
        thread::sleep(Duration::from_millis(2));
    }
    let (console, writer) = io::pipe().map_err(cannot_log)?;
    qemu.stdout(writer.try_clone().map_err(cannot_log)?).stderr(writer);
    Ok(Launched { device, qemu: spawn(QEMU, qemu)?, console, log })
}

fn spawn(tool: Tool, mut command: Command) -> Result<Process, ToolError> {
    spawn_tied(&mut command, Signal::SIGKILL).map(Process).map_err(tool.cannot_start())
}
