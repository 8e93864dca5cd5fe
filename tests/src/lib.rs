//! What the black-box tests and the benchmark share.

mod agent;
mod binaries;
mod clients;
mod forward;
mod guestctl;
pub mod processes;
mod project;
mod relay;
mod running;
mod sandboxed;
mod seeded;
mod tools;
mod transcript;
pub mod vm;
mod waiting;

pub use agent::{Agent, AgentBuilder};
pub use binaries::{binary, repository};
pub use clients::{Proxy, examples, grpcurl};
pub use forward::Forward;
pub use guestctl::{Ran, guestctl};
pub use project::{Project, files_below};
pub use relay::{Faults, Relay};
pub use running::{counted, ending, ran, read_until, shell};
pub use sandboxed::Sandboxed;
pub use seeded::Seeded;
pub use tools::{conda_programs, path_with_node, tool};
pub use transcript::Transcript;
pub use waiting::{PATIENCE, eventually, wait_until};
