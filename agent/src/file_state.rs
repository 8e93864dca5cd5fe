//! Tells whether a file is still the one from which something was learnt.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileState {
    device: u64,
    inode: u64,
    ctime: i64,
    ctime_nanos: i64,
}

impl FileState {
    pub fn of(path: impl AsRef<Path>) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self {
            device: file.dev(),
            inode: file.ino(),
            ctime: file.ctime(),
            ctime_nanos: file.ctime_nsec(),
        })
    }

    /// False if the file could change again within the same tick of its clock, unnoticed.
    pub fn is_settled(&self) -> bool {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        now.is_ok_and(|now| (now.as_secs() as i64).abs_diff(self.ctime) > 2)
    }
}
