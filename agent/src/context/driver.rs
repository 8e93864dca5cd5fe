//! The programs that make a stock interpreter serve snippets. To add one, add a row to [`DRIVERS`].
//!
//! A driver starts in a directory with its files and three FIFOs:
//!
//! - `requests`: for each snippet, a 32-bit little-endian length and then fields with NULs between
//!   them: its number, the FIFOs for its stdout and stderr, a directory to enter or nothing, its
//!   source, and any `NAME=VALUE`.
//! - `replies`: `S` and a zero once the snippet can be interrupted; `D` and its exit code once the
//!   driver has closed both FIFOs.
//! - `interrupts`: the number of a snippet to interrupt, as a line.
//!
//! Its stdin is one pipe for life, which has a writer only while a snippet has input.

use crate::error::{Error, Result};

pub struct Driver {
    pub runtime: &'static str,
    /// They go before the first of `files`.
    pub flags: &'static [&'static str],
    pub files: &'static [(&'static str, &'static str)],
    /// Interrupts a snippet. Without one, the `interrupts` FIFO is used.
    pub interrupt_signal: Option<i32>,
    /// Makes it reseed its generators. Without one, Resume ends it.
    pub reseed_signal: Option<i32>,
}

const DRIVERS: &[Driver] = &[
    Driver {
        runtime: "PYTHON",
        flags: &["-u"],
        files: &[("_guestd_context.py", include_str!("drivers/_guestd_context.py"))],
        interrupt_signal: Some(libc::SIGINT),
        reseed_signal: Some(63),
    },
    Driver {
        runtime: "NODE",
        // For Node's own parser, and the switch that lets it outlive a stopped callback.
        flags: &["--expose-internals"],
        files: &[
            ("context.cjs", include_str!("drivers/context.cjs")),
            ("interrupter.cjs", include_str!("drivers/interrupter.cjs")),
            ("rewrite.cjs", include_str!("drivers/rewrite.cjs")),
            ("stdio.cjs", include_str!("drivers/stdio.cjs")),
        ],
        interrupt_signal: None,
        // Nothing in Node reseeds the generator behind `crypto` and TLS.
        reseed_signal: None,
    },
];

impl Driver {
    pub fn of(runtime: &str) -> Result<&'static Self> {
        DRIVERS.iter().find(|driver| driver.runtime == runtime).ok_or_else(|| {
            Error::Invalid(format!(
                "a context cannot run {runtime}; set `runtime` to PYTHON or NODE, or drop `context`"
            ))
        })
    }
}
