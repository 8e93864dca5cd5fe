//! Tells whoever started the agent that it listens.

use std::{
    env,
    fs::File,
    io::{self, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::OpenOptionsExt,
            net::{SocketAddr, UnixDatagram},
        },
    },
};

/// Notifies systemd, and a host that watches the console.
pub fn announce_ready() {
    if let Err(error) = notify_systemd() {
        tracing::warn!("cannot notify systemd: {error}");
    }
    if super::kernel_has_option("guestd.announce") {
        let console = File::options().write(true).custom_flags(libc::O_NOCTTY).open("/dev/console");
        let _ = console.and_then(|mut console| console.write_all(b"guestd: ready\n"));
    }
}

fn notify_systemd() -> io::Result<()> {
    let Ok(socket) = env::var("NOTIFY_SOCKET") else { return Ok(()) };
    let address = match socket.strip_prefix('@') {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(socket)?,
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address).map(drop)
}
