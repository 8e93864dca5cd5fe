//! Combining a local edit with the sandbox's.

use std::fs;

use guestd_worktree::At;

use super::{Result, git::Git, originals::is_text, store::Store};

/// Both sides' changes to `original`; `None` if they touch the same or neighbouring lines.
pub(super) fn merge(
    store: &Store,
    original: &[u8],
    ours: &[u8],
    theirs: &[u8],
) -> Result<Option<Vec<u8>>> {
    let versions = [("ours", ours), ("original", original), ("theirs", theirs)];
    if !versions.iter().all(|version| is_text(version.1)) {
        return Ok(None);
    }
    let scratch = store.scratch()?;
    for (name, content) in versions {
        fs::write(scratch.path().join(name), content).at(scratch.path())?;
    }
    let git = Git::new(scratch.path(), &[], "merge-file").args(["--stdout", "--quiet"]);
    Ok(git.args(versions.map(|version| version.0)).run().ok())
}
