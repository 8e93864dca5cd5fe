//! Processes as the kernel sees them: starting one, and finding and ending all that it starts.

mod apart;
mod cgroup;
mod cgroup_root;
mod child;
mod scan;
mod slots;
mod spawn;
pub mod sys;
mod tree;
mod trees;

pub use cgroup_root::CgroupRoot;
pub use child::{Child, Exit};
pub use scan::Process;
pub use slots::Slots;
pub use spawn::{Plan, SpawnError, spawn};
pub use tree::{KILL_WAIT, Tree};
pub use trees::Trees;
