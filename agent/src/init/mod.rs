//! The agent's place in the guest's boot and shutdown: under an init, or as the init.

mod mounts;
mod pid1;
mod power;
mod ready;
mod sys;
mod upgrade;
mod vsock_driver;

use std::fs;

pub use pid1::supervise_if_pid1;
pub use power::shut_down;
pub use ready::announce_ready;
pub use upgrade::idle_after_hangup;
pub use vsock_driver::{device_has_driver, load_vsock_driver};

/// Where `modprobe` and `poweroff` are; the kernel gives an init no PATH.
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

fn kernel_has_option(option: &str) -> bool {
    fs::read_to_string("/proc/cmdline")
        .is_ok_and(|line| line.split_whitespace().any(|o| o == option))
}
