//! Where files go that must give way to a push but that the host never had.
//!
//! They are kept beside the agent's state, not in the synced directory, where test runners would
//! find them and `git clean` would remove them.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, lchown},
    path::PathBuf,
    time::SystemTime,
};

use guestd_proto::v1::Pushed;
use guestd_worktree::{At, Tree, copy::relocate, path};
use humantime_serde::re::humantime::format_rfc3339_seconds;

use super::Place;
use crate::error::Result;

pub struct SetAside {
    /// The user's own folder, or why there is none.
    home: Option<guestd_worktree::Result<PathBuf>>,
    tree: Option<Tree>,
    count: u64,
}

impl SetAside {
    /// Call with the agent's own rights.
    pub fn new(place: &Place) -> Self {
        let mut all = place.state_dir.clone().into_os_string();
        all.push("-set-aside");
        let all = PathBuf::from(all);
        let home = all.join(place.user.uid.to_string());
        let make = || {
            fs::create_dir_all(&home)?;
            fs::set_permissions(&all, Permissions::from_mode(0o711))?;
            fs::set_permissions(&home, Permissions::from_mode(0o700))?;
            lchown(&home, Some(place.user.uid), None)
        };
        let made = if home.is_dir() { Ok(()) } else { make().at(&home) };
        Self { home: Some(made.map(|()| home)), tree: None, count: 0 }
    }

    /// Moves whatever is at `path` out of `from`.
    pub fn take(&mut self, from: &mut Tree, path: &[u8]) -> Result<()> {
        if let Some(home) = self.home.take() {
            let time = format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "");
            self.tree = Some(Tree::create(
                home?.join(format!("{time}-{}", &guestd_proto::random_id()[..4])),
            )?);
        }
        relocate(from, path, self.tree.as_mut().expect("a push ends at its first error"))?;
        self.count += 1;
        Ok(())
    }

    pub fn report(&self) -> Pushed {
        let set_aside_in =
            self.tree.as_ref().map(|tree| path::quote_os(tree.location())).unwrap_or_default();
        Pushed { set_aside_count: self.count, set_aside_in, kept_refs: Vec::new() }
    }
}
