//! What makes and runs a sandbox's machine. To add a provider, add a row to [`named`].

mod command;
mod disk;
mod local;
mod qemu;

pub use disk::Disk;

use super::{Result, Sandbox, SandboxError, Sandboxes, folder::Endpoint, plan::Hardware};

/// Every method blocks. The sandbox's keeper calls `start`, `is_running` and `stop` on one value
/// and one thread; any other call may come from any process.
pub trait Provider {
    /// Fails if the host lacks something that it needs.
    fn check(&self) -> Result<()>;

    /// Prepares a new sandbox for its first start. Gives its disk, if that can be cached.
    fn create(&mut self, _sandbox: &Sandbox) -> Result<Option<Disk>> {
        Ok(None)
    }

    /// Tells one build of an image from the next.
    fn image_id(&self, _hardware: &Hardware) -> Option<String> {
        None
    }

    /// Starts the machine, and says where its agent will answer.
    fn start(&mut self, sandbox: &Sandbox) -> Result<Endpoint>;

    /// `false` once the machine is known to have stopped by itself.
    fn is_running(&mut self) -> bool;

    /// Stops the machine and keeps its disk. Also called after a keeper has died.
    fn stop(&mut self, sandbox: &Sandbox) -> Result<()>;

    /// Deletes all that it has made for a stopped sandbox.
    fn destroy(&mut self, sandbox: &Sandbox) -> Result<()>;
}

pub fn named(name: &str, all: &Sandboxes) -> Result<Box<dyn Provider>> {
    Ok(match name {
        "qemu" => Box::new(qemu::Qemu::new(all)),
        "command" => Box::new(command::UserPrograms::new(all)?),
        "local" => Box::new(local::Local::new(all)),
        _ => {
            let why = format!("there is no provider {name:?}; choose qemu, command or local");
            return Err(SandboxError::Config(why));
        }
    })
}
