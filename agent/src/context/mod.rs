//! Contexts: interpreters that stay alive between commands.
//!
//! `table` knows them by name, and `roll` remembers the names across a restart. An `interpreter`
//! runs a driver, which takes one `snippet` at a time. To the rest of the agent a snippet is a
//! command with pipes of its own, and a `turn` in the place of a first process.

mod driver;
mod interpreter;
mod offspring;
mod roll;
mod snippet;
mod table;
mod turn;

pub use snippet::{Prepared, Snippet, prepare};
pub use table::Contexts;
pub use turn::Turn;
