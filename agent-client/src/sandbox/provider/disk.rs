//! A sandbox's copy-on-write disk: its own writes, over perhaps a cached layer, over an image.
//!
//! The lower layers are hard links in its directory and are named relative to it. So a layer can
//! be shared between sandboxes, and outlives its image and its place in the cache.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use guestd_worktree::At;

use crate::{image::Image, qemu::create_overlay, sandbox::Result};

const IMAGE: &str = "image.raw";
const CACHED: &str = "cached.qcow2";
const OWN: &str = "disk.qcow2";
const DRAFT: &str = "draft.qcow2";
pub const KERNEL: &str = "kernel";
pub const INITRD: &str = "initrd";

pub struct Disk {
    pub image_id: String,
    directory: PathBuf,
}

impl Disk {
    pub fn create(directory: &Path, image: &Image, bytes: u64) -> Result<Self> {
        for (file, name) in [(&image.disk, IMAGE), (&image.kernel, KERNEL), (&image.initrd, INITRD)]
        {
            fs::hard_link(file, directory.join(name)).at(file)?;
        }
        let disk = Self { image_id: image.id.clone(), directory: directory.into() };
        let bytes = bytes.max(image.disk.metadata().at(&image.disk)?.len());
        disk.lay_over(IMAGE, "raw", Some(bytes.next_multiple_of(1 << 20)))?;
        Ok(disk)
    }

    pub fn remove(directory: &Path) {
        for name in [OWN, DRAFT, CACHED, IMAGE, KERNEL, INITRD] {
            let _ = fs::remove_file(directory.join(name));
        }
    }

    /// Throws its own writes away, and has it read as `cached`.
    pub fn start_from(&self, cached: &Path) -> Result<()> {
        fs::hard_link(cached, self.directory.join(CACHED)).at(cached)?;
        self.lay_over(CACHED, "qcow2", None)
    }

    /// Turns what has been written so far into a layer that never changes, and gives that.
    pub fn freeze(&self) -> Result<PathBuf> {
        let own = self.directory.join(OWN);
        File::open(&own).and_then(|file| file.sync_all()).at(&own)?;
        self.start_from(&own)?;
        Ok(self.directory.join(CACHED))
    }

    fn lay_over(&self, lower: &str, format: &str, bytes: Option<u64>) -> Result<()> {
        let draft = self.directory.join(DRAFT);
        create_overlay(Path::new(lower), format, &draft, bytes)?;
        Ok(fs::rename(&draft, self.directory.join(OWN)).at(draft)?)
    }
}
