//! Scans, compares and changes file trees. The host and the guest share this one implementation.
//!
//! A path inside a tree is bytes, with `/` between its parts and none at either end; the root is
//! the empty path. Nothing here follows a link below a tree's root. Everything blocks.

pub mod copy;
mod draft;
mod entry;
mod error;
mod git_index;
mod item;
mod listing;
mod pack;
pub mod path;
mod rules;
mod scan;
pub mod stored;
mod table;
mod tree;

pub use draft::{Draft, Over};
pub use entry::{Change, Entry, Kind, MAX_FILES, Manifest, Stamp};
pub use error::{At, Error, Result};
pub use git_index::{GIT_INDEX_FLAGS, git_index_digest};
pub use item::{Found, Item};
pub use listing::ScanCache;
pub use pack::Packer;
pub use rules::{Globs, IGNORE_FILE, MAX_IGNORE_FILE_BYTES, Matcher, Overlay, only_ignores_more};
pub use scan::{Forced, RuleSource, Scan, Scanner};
pub use table::{Table, Value};
pub use tree::Tree;
