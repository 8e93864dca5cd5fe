//! The files that go into an image with the agent; the Debian package holds the same ones.

pub const CONFIG: &str = include_str!("../../../packaging/config.toml");
pub const OPENRC_SCRIPT: &str = include_str!("../../../packaging/guestd.openrc");
pub const SUDOERS: &str = include_str!("../../../packaging/sudoers");
pub const SYSTEMD_UNIT: &str = include_str!("../../../packaging/guestd.service");

pub const ALL: [&str; 4] = [CONFIG, OPENRC_SCRIPT, SUDOERS, SYSTEMD_UNIT];
