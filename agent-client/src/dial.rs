//! Opens a byte stream to an agent.

use std::{
    io::{self, ErrorKind},
    path::Path,
    time::Duration,
};

use guestd_proto::{Address, QuietSocket};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpStream, UnixStream},
    time::timeout,
};
use tokio_vsock::{VsockAddr, VsockStream};

use crate::{Error, Result};

/// A hypervisor may never answer a `CONNECT` that reaches it while the guest boots.
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_REPLY: usize = 32;

/// A connected byte stream of any kind.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Connects once, within 5 seconds. The next byte on the stream is HTTP/2.
pub async fn dial(address: &Address) -> Result<Box<dyn Socket>> {
    let connect = async {
        io::Result::<Box<dyn Socket>>::Ok(match address {
            Address::Unix(path) => Box::new(connect_unix(path, "guestd").await?),
            Address::Hvsock { path, port } => {
                let mut socket = connect_unix(path, "the VM").await?;
                handshake(&mut socket, *port).await?;
                Box::new(socket)
            }
            Address::Tcp { host, port } => {
                let socket = TcpStream::connect((host.as_str(), *port)).await?;
                socket.set_nodelay(true)?;
                Box::new(socket)
            }
            Address::Vsock { cid: Some(cid), port } => {
                Box::new(VsockStream::connect(VsockAddr::new(*cid, *port)).await?)
            }
            Address::Vsock { cid: None, port } => {
                let message =
                    format!("a client needs the guest's context id; write vsock:CID:{port}");
                return Err(io::Error::new(ErrorKind::InvalidInput, message));
            }
        })
    };
    let connected = timeout(DIAL_TIMEOUT, connect).await;
    let connected =
        connected.unwrap_or_else(|_| Err(io::Error::new(ErrorKind::TimedOut, "no answer in 5 s")));
    connected.map_err(|source| Error::Connect { address: address.clone(), source })
}

async fn connect_unix(path: &Path, owner: &str) -> io::Result<QuietSocket> {
    UnixStream::connect(path).await.and_then(QuietSocket::new).map_err(|error| {
        let hint = match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => format!("is {owner} running?"),
            ErrorKind::PermissionDenied => "only the socket's owner may use it".into(),
            _ => return error,
        };
        io::Error::new(error.kind(), format!("{error}; {hint}"))
    })
}

/// Asks the hypervisor for a port in the guest.
async fn handshake(socket: &mut impl Socket, port: u32) -> io::Result<()> {
    socket.write_all(format!("CONNECT {port}\n").as_bytes()).await?;
    let mut reply = Vec::new();
    // Byte by byte: the agent's first frame may follow in the same packet.
    while reply.len() < LONGEST_REPLY && !reply.ends_with(b"\n") {
        reply.push(socket.read_u8().await.map_err(|_| {
            let message = format!(
                "nothing listens on vsock port {port} in the guest; is guestd running there?"
            );
            io::Error::new(ErrorKind::ConnectionRefused, message)
        })?);
    }
    if reply.starts_with(b"OK ") && reply.ends_with(b"\n") {
        return Ok(());
    }
    let message = format!(
        "the reply to CONNECT was \"{}\"; is this a hypervisor's vsock socket?",
        reply.escape_ascii()
    );
    Err(io::Error::new(ErrorKind::InvalidData, message))
}
