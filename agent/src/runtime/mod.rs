//! Runtimes: how source text becomes a program and its arguments.

mod scratch;
mod script;
mod search;
mod table;

pub use scratch::Scratch;
pub use script::{Script, remove_saved};
pub use search::{Versions, find_program};
pub use table::{Launcher, Runtime, Runtimes};
