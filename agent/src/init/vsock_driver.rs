//! Loads the virtio vsock driver where no udev has done so yet.

use std::{fs, process::Command};

const MODULE: &str = "vmw_vsock_virtio_transport";
const VIRTIO_ID: &str = "0x0013";

/// Whether the virtio vsock device has a driver; `None` if there is no such device.
pub fn device_has_driver() -> Option<bool> {
    let mut devices = fs::read_dir("/sys/bus/virtio/devices").ok()?.flatten().map(|e| e.path());
    let vsock = devices.find(|device| {
        fs::read_to_string(device.join("device")).is_ok_and(|id| id.trim() == VIRTIO_ID)
    })?;
    Some(vsock.join("driver").exists())
}

/// Call before listening on vsock. Without a virtio device it does nothing: the kernel takes only
/// one transport, and Hyper-V and VMware need theirs.
pub fn load_vsock_driver() {
    if device_has_driver() != Some(false) {
        return;
    }
    match Command::new("modprobe").env("PATH", super::SYSTEM_PATH).arg(MODULE).status() {
        Ok(status) if status.success() => {}
        Ok(status) => tracing::warn!("`modprobe {MODULE}` failed: {status}"),
        Err(error) => tracing::warn!("cannot run `modprobe {MODULE}`: {error}"),
    }
}
