//! Starts the program in place of Rust's runtime, which spends a thirtieth of a short run on
//! reading `/proc/self/maps`, only to word the message of a stack overflow.
//! glibc hands the standard library its arguments without the runtime's help.
#![allow(unsafe_code)]

use std::{ffi::c_int, panic, process};

use nix::libc;

/// What Rust's runtime exits with.
const PANICKED: c_int = 101;

// SAFETY: the crate is `no_main`, so this is the only symbol of that name.
#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    // A socket or file must never take the place of a closed standard stream.
    for stream in 0..3 {
        // SAFETY: the first call only asks; the second gets a C string, and the lowest free number.
        let is_open = unsafe {
            libc::fcntl(stream, libc::F_GETFD) >= 0
                || libc::open(c"/dev/null".as_ptr(), libc::O_RDWR) == stream
        };
        if !is_open {
            process::abort();
        }
    }
    // SAFETY: this installs no handler. Writes to a closed pipe then fail, and do not kill.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    let _ = panic::catch_unwind(crate::main);
    PANICKED
}
