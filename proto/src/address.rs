//! The addresses that an agent listens on and that a client dials.

use std::{fmt, path::PathBuf, str::FromStr};

/// Where an agent listens, or how a client reaches it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    /// `unix:PATH`
    Unix(PathBuf),
    /// `tcp:HOST:PORT`
    Tcp {
        /// A name or an IP address, without brackets.
        host: String,
        /// The TCP port.
        port: u16,
    },
    /// `vsock:PORT` to listen, `vsock:CID:PORT` to dial.
    Vsock {
        /// The guest's context id.
        cid: Option<u32>,
        /// The vsock port.
        port: u32,
    },
    /// `hvsock:PATH:PORT`: a guest's vsock port, behind the hypervisor's Unix socket.
    Hvsock {
        /// The hypervisor's socket.
        path: PathBuf,
        /// The vsock port in the guest.
        port: u32,
    },
}

/// Text that is no [`Address`].
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not an address; write {expected}")]
pub struct AddressError {
    text: String,
    expected: &'static str,
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        let (address, expected) = match scheme.to_ascii_lowercase().as_str() {
            "unix" => (socket_path(rest).map(Self::Unix), "unix:PATH"),
            "tcp" => (tcp(rest), "tcp:HOST:PORT"),
            "vsock" => (vsock(rest), "vsock:PORT to listen or vsock:CID:PORT to connect"),
            "hvsock" => (hvsock(rest), "hvsock:PATH:PORT"),
            _ => (
                None,
                "unix:PATH, tcp:HOST:PORT, vsock:PORT (to listen), vsock:CID:PORT or hvsock:PATH:PORT",
            ),
        };
        address.ok_or_else(|| AddressError { text: text.to_owned(), expected })
    }
}

/// Also takes gRPC's spelling, `unix:///path`.
fn socket_path(text: &str) -> Option<PathBuf> {
    let path = if text.starts_with("///") { &text[2..] } else { text };
    (!path.is_empty() && !path.contains('\0')).then(|| path.into())
}

fn tcp(text: &str) -> Option<Address> {
    let (host, port) = text.trim_start_matches('/').rsplit_once(':')?;
    let host = host.trim_matches(['[', ']']);
    let port = port.parse().ok()?;
    let is_host = host.chars().all(|letter| letter.is_alphanumeric() || ".-_:%".contains(letter));
    (is_host && !host.is_empty()).then(|| Address::Tcp { host: host.to_owned(), port })
}

fn vsock(text: &str) -> Option<Address> {
    let (cid, port) = match text.split_once(':') {
        Some((cid, port)) => (Some(cid.parse().ok()?), port),
        None => (None, text),
    };
    Some(Address::Vsock { cid, port: port.parse().ok()? })
}

fn hvsock(text: &str) -> Option<Address> {
    let (path, port) = text.rsplit_once(':')?;
    Some(Address::Hvsock { path: socket_path(path)?, port: port.parse().ok()? })
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Tcp { host, port } if host.contains(':') => write!(f, "tcp:[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "tcp:{host}:{port}"),
            Self::Vsock { cid: Some(cid), port } => write!(f, "vsock:{cid}:{port}"),
            Self::Vsock { cid: None, port } => write!(f, "vsock:{port}"),
            Self::Hvsock { path, port } => write!(f, "hvsock:{}:{port}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read_and_printed() {
        for (text, printed) in [
            ("unix:/run/a.sock", "unix:/run/a.sock"),
            ("UNIX:///run/a.sock", "unix:/run/a.sock"),
            ("unix:a:b", "unix:a:b"),
            ("tcp:localhost:1", "tcp:localhost:1"),
            ("tcp://[::1]:80", "tcp:[::1]:80"),
            ("vsock:7070", "vsock:7070"),
            ("vsock:3:7070", "vsock:3:7070"),
            ("hvsock:/vm/a:b.sock:7070", "hvsock:/vm/a:b.sock:7070"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn a_bad_address_is_told_its_form() {
        for (text, form) in [
            ("/run/a.sock", "unix:PATH"),
            ("unix:", "unix:PATH"),
            ("tcp:host", "tcp:HOST:PORT"),
            ("tcp:[/[host:1", "tcp:HOST:PORT"),
            ("tcp:a\0b:1", "tcp:HOST:PORT"),
            ("tcp:host:70000", "tcp:HOST:PORT"),
            ("vsock:a:1", "vsock:CID:PORT"),
            ("hvsock:/vm.sock", "hvsock:PATH:PORT"),
        ] {
            assert!(text.parse::<Address>().unwrap_err().to_string().contains(form), "{text}");
        }
    }
}
