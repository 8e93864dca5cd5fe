//! The files of a tree at one moment.

use guestd_worktree::{Globs, Manifest};

/// The names and hashes of the files that a sync covers.
#[derive(Clone, Debug, Default)]
pub struct Listing(pub(super) Manifest);

impl Listing {
    /// A hash of the names and content of the files that `globs` select, as in
    /// [`Push::only`](super::Push::only).
    pub fn digest(&self, globs: &[String]) -> String {
        let globs = Globs::new(globs);
        let selected = self.0.filtered(|path| globs.selects(path));
        blake3::Hash::from(selected.digest()).to_hex().to_string()
    }
}
