//! What this process has inherited.

use std::{fs::File, io::Read};

/// The signals that this process ignores: bit 0 is signal 1.
pub fn ignored_signals() -> Option<u64> {
    let mut status = String::with_capacity(4096);
    File::open("/proc/self/status").ok()?.take(1 << 20).read_to_string(&mut status).ok()?;
    status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok())
}
