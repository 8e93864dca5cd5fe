//! Builds VM images, and adds the agent to existing ones. Everything here blocks.
//!
//! [`Installer`] reads an image through a `Tree`, plans every change, and only then applies the
//! plan, so a directory and a disk get the same treatment.

mod accounts;
mod agent;
mod debian;
mod directory;
mod disk;
mod error;
mod ext4;
mod files;
mod install;
mod plan;
mod startup;
mod store;
mod tree;

pub use agent::find_agent;
pub(crate) use agent::find_agent_beside;
pub use debian::Recipe;
pub use error::ImageError;
pub use install::{Installed, Installer};
pub use startup::Init;
pub use store::{DEFAULT_IMAGE, Image, ImageStore};

type Result<T, E = ImageError> = std::result::Result<T, E>;
