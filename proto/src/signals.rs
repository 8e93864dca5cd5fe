//! What this process has inherited.
#![allow(unsafe_code)]

use std::ptr;

use nix::libc;

/// Whether this process ignores `signal`.
pub fn is_ignored(signal: i32) -> bool {
    // The kernel's `sigaction`, which begins with the handler. libc's call hides two signals.
    let mut action = [0_usize; 4];
    // SAFETY: with no new action the call changes nothing, and it writes at most those four words.
    unsafe {
        libc::syscall(libc::SYS_rt_sigaction, signal, ptr::null::<u8>(), &raw mut action, 8_usize)
    };
    action[0] == libc::SIG_IGN
}
