//! Talks to guestd from the host.

mod home;
pub mod image;
pub mod qemu;
pub mod tool;

pub use home::home;
