//! A file for each context, so that after a restart its next caller learns that the state is gone.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

const VERSION: &str = "1";

pub struct Roll(pub PathBuf);

/// A context of an earlier agent.
pub struct Former {
    pub key: u64,
    pub name: String,
    pub runtime: String,
}

impl Roll {
    /// Blocks until the disk has it, since a power cut is one way to lose a context.
    pub fn add(&self, key: u64, name: &str, runtime: &str) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        let mut file = File::create(self.path(key))?;
        file.write_all(format!("{VERSION} {name} {runtime}").as_bytes())?;
        file.sync_all()?;
        File::open(&self.0)?.sync_all()
    }

    pub fn remove(&self, key: u64) {
        let _ = fs::remove_file(self.path(key));
    }

    pub fn read(&self) -> Vec<Former> {
        let read = |entry: fs::DirEntry| {
            let key = u64::from_str_radix(entry.file_name().to_str()?, 16).ok()?;
            let text = fs::read_to_string(entry.path()).ok()?;
            let [VERSION, name, runtime] = text.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(Former { key, name: name.into(), runtime: runtime.into() })
        };
        fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(read).collect()
    }

    fn path(&self, key: u64) -> PathBuf {
        self.0.join(format!("{key:016x}"))
    }
}
