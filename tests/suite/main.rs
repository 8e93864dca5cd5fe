//! Black-box tests of the real binaries, one module per behaviour.

mod files;
mod sync;
