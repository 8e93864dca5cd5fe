//! The default provider: a VM of its own for each sandbox.

use std::{path::PathBuf, time::Duration};

use guestd_worktree::At;

use super::{
    Disk, Provider,
    disk::{INITRD, KERNEL},
};
use crate::{
    Client,
    image::{DEFAULT_IMAGE, Image, ImageError, ImageStore, Installer, Recipe, find_agent_beside},
    qemu::{self, Accelerator, Machine, RunningVm},
    sandbox::{Result, Sandbox, Sandboxes, folder::Endpoint, plan::Hardware},
};

const KVM_BOOT: Duration = Duration::from_secs(60);
const EMULATED_BOOT: Duration = Duration::from_secs(300);
/// After this the power is cut.
const SHUTDOWN: Duration = Duration::from_secs(120);

pub struct Qemu {
    images: ImageStore,
    guestctl: PathBuf,
    running: Option<(Machine, RunningVm)>,
}

impl Qemu {
    pub fn new(all: &Sandboxes) -> Self {
        Self { images: ImageStore::at(all.home()), guestctl: all.guestctl.clone(), running: None }
    }

    fn image(&self, sandbox: &Sandbox) -> Result<Image> {
        match self.images.get(&sandbox.record.hardware.image) {
            Err(ImageError::NotFound(name)) if name == DEFAULT_IMAGE => {
                sandbox.all.note("building the default image, which takes a few minutes, once");
                let installer = Installer::new(find_agent_beside(&self.guestctl)?);
                let progress = |step: &str| sandbox.all.note(step);
                Ok(self.images.build(&name, &Recipe::default(), &installer, false, &progress)?)
            }
            image => Ok(image?),
        }
    }

    fn boot(&mut self, sandbox: &Sandbox, accelerator: Accelerator) -> Result<Endpoint> {
        let (folder, hardware, settings) =
            (&sandbox.folder, &sandbox.record.hardware, sandbox.all.settings());
        let mut machine = Machine {
            socket_dir: folder.sockets()?,
            cpus: hardware.cpus.min(settings.ceilings.cpus.get()),
            memory_mib: hardware.memory_bytes.min(settings.ceilings.memory.as_u64()) >> 20,
            ..Machine::new(&folder.file(KERNEL), &folder.file(INITRD), &folder.0, accelerator)
        };
        if hardware.has_network && settings.network.enabled {
            machine.connect(&settings.network)?;
        }
        let vm = machine.start()?;
        vm.wait_ready(if accelerator == Accelerator::Kvm { KVM_BOOT } else { EMULATED_BOOT })?;
        let endpoint = Endpoint { address: machine.address().to_string(), token: None };
        self.running = Some((machine, vm));
        Ok(endpoint)
    }
}

impl Provider for Qemu {
    fn check(&self) -> Result<()> {
        Ok(qemu::check_tools()?)
    }

    fn create(&mut self, sandbox: &Sandbox) -> Result<Option<Disk>> {
        Disk::create(&sandbox.folder.0, &self.image(sandbox)?, sandbox.record.hardware.disk_bytes)
            .map(Some)
    }

    fn image_id(&self, hardware: &Hardware) -> Option<String> {
        self.images.get(&hardware.image).ok().map(|image| image.id)
    }

    fn start(&mut self, sandbox: &Sandbox) -> Result<Endpoint> {
        if let Some(chosen) = sandbox.all.settings().accelerator {
            return self.boot(sandbox, chosen);
        }
        // Inside another VM, /dev/kvm may open and still run nothing.
        let why = match Accelerator::best() {
            Accelerator::Tcg => "this user cannot open /dev/kvm",
            Accelerator::Kvm => match self.boot(sandbox, Accelerator::Kvm) {
                Ok(endpoint) => return Ok(endpoint),
                Err(_) => "the VM did not boot with KVM",
            },
        };
        sandbox.all.note(&format!("{why}, so the sandbox is emulated, which is many times slower"));
        self.boot(sandbox, Accelerator::Tcg)
    }

    fn is_running(&mut self) -> bool {
        self.running.as_ref().is_some_and(|(_, vm)| vm.wait_stopped(Duration::ZERO).is_err())
    }

    fn stop(&mut self, sandbox: &Sandbox) -> Result<()> {
        let is_running = self.is_running();
        let Some((machine, vm)) = self.running.take().filter(|_| is_running) else { return Ok(()) };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.at(&sandbox.folder.0)?.block_on(async {
            let client = Client::builder(machine.address()).wait_for_agent(Duration::from_secs(5));
            client.connect().await?.shutdown(false).await
        })?;
        Ok(vm.wait_stopped(SHUTDOWN)?)
    }

    fn destroy(&mut self, sandbox: &Sandbox) -> Result<()> {
        Disk::remove(&sandbox.folder.0);
        Ok(())
    }
}
