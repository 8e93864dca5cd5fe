//! The sockets that the agent listens on, and who may connect to each.

use std::{
    fs, io,
    net::{IpAddr, SocketAddr},
};

use anyhow::{Context, bail, ensure};
use guestd_proto::{Address, QuietSocket};
use nix::unistd::geteuid;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, UnixListener},
};
use tokio_vsock::{VMADDR_CID_ANY, VsockAddr, VsockListener};

use crate::config::Config;

const BACKLOG: u32 = 4096;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub struct Listener {
    /// With the port that the kernel chose, if it was left to.
    pub address: Address,
    pub needs_token: bool,
    kind: Kind,
}

enum Kind {
    Unix(UnixListener),
    Tcp(TcpListener),
    Vsock { listener: VsockListener, peers: Vec<u32> },
}

impl Listener {
    /// Call before any other thread creates files: it changes the umask for a moment.
    pub fn bind_all(config: &Config) -> anyhow::Result<Vec<Self>> {
        let bind = |address| {
            Self::bind(address, config).with_context(|| format!("cannot listen on {address}"))
        };
        config.listen.iter().map(bind).collect()
    }

    fn bind(address: &Address, config: &Config) -> anyhow::Result<Self> {
        let is_unix = |address: &Address| matches!(address, Address::Unix(_));
        // A Unix socket has its owner check. It takes the token only if nothing else would.
        let needs_token =
            config.token_file.is_some() && (!is_unix(address) || config.listen.iter().all(is_unix));
        let mut address = address.clone();
        let kind = match &mut address {
            Address::Unix(path) => {
                Kind::Unix(UnixListener::from_std(guestd_proto::bind_private(path)?)?)
            }
            Address::Tcp { host, port } => {
                ensure!(
                    needs_token,
                    "TCP always needs a token, as a workload can reach it; add --token-file"
                );
                let listener = bind_tcp(host, *port)?;
                *port = listener.local_addr()?.port();
                Kind::Tcp(listener)
            }
            Address::Vsock { cid: None, port } => {
                let listener = VsockListener::bind(VsockAddr::new(VMADDR_CID_ANY, *port)).context(
                    "the guest needs a vsock device and its driver, vmw_vsock_virtio_transport",
                )?;
                Kind::Vsock { listener, peers: config.vsock_peers.clone() }
            }
            Address::Vsock { port, .. } | Address::Hvsock { port, .. } => {
                bail!("that is how a client dials; in the guest, listen on vsock:{port}")
            }
        };
        Ok(Self { address, needs_token, kind })
    }

    /// The next connection, or `None` if its peer is not allowed.
    pub async fn accept(&self) -> io::Result<Option<Box<dyn Socket>>> {
        Ok(match &self.kind {
            Kind::Unix(listener) => {
                let (socket, _) = listener.accept().await?;
                let uid = socket.peer_cred()?.uid();
                let socket = QuietSocket::new(socket)?;
                (uid == geteuid().as_raw() || uid == 0).then(|| Box::new(socket) as _)
            }
            Kind::Tcp(listener) => {
                let (socket, _) = listener.accept().await?;
                socket.set_nodelay(true).is_ok().then(|| Box::new(socket) as _)
            }
            Kind::Vsock { listener, peers } => {
                let (socket, peer) = listener.accept().await?;
                peers.contains(&peer.cid()).then(|| Box::new(socket) as _)
            }
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            let _ = fs::remove_file(path);
        }
    }
}

fn bind_tcp(host: &str, port: u16) -> anyhow::Result<TcpListener> {
    // Resolving any other name would load the guest's NSS modules.
    let ip: IpAddr = match host {
        "localhost" => [127, 0, 0, 1].into(),
        _ => host.parse().context("give an IP address")?,
    };
    ensure!(
        is_private(ip),
        "the agent has no TLS, so it refuses a wildcard or public address; give the guest's own \
         address on its private link to the host"
    );
    let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(SocketAddr::new(ip, port))?;
    Ok(socket.listen(BACKLOG)?)
}

fn is_private(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => {
            let is_shared = matches!(ip.octets(), [100, 64..128, ..]);
            ip.is_loopback() || ip.is_private() || ip.is_link_local() || is_shared
        }
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_loopback_and_private_addresses_are_private() {
        let is_private = |text: &str| super::is_private(text.parse().unwrap());
        for ip in [
            "127.0.0.1",
            "10.0.2.15",
            "172.16.0.2",
            "192.168.1.2",
            "169.254.0.21",
            "100.64.0.1",
            "::1",
            "fd00::2",
        ] {
            assert!(is_private(ip), "{ip}");
        }
        for ip in [
            "0.0.0.0",
            "::",
            "::ffff:0.0.0.0",
            "192.0.2.1",
            "172.32.0.1",
            "100.128.0.1",
            "2001:db8::1",
            "::ffff:192.0.2.1",
        ] {
            assert!(!is_private(ip), "{ip}");
        }
    }
}
