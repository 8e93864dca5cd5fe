//! A guest's way out. Its card leads only to us, and we pass on to QEMU's user-mode network what
//! the policy permits. That takes no privileges, and if we fail the guest has no network at all.

mod frame;
mod policy;

use std::{
    fs,
    io::{self, BufReader, BufWriter, Read, Write},
    net::Shutdown,
    os::unix::net::{UnixListener, UnixStream},
    thread,
    time::{Duration, Instant},
};

use ipnet::Ipv4Net;
use parking_lot::Mutex;

use self::frame::{Verdict, judge};
pub use self::policy::NetworkAccess;
use super::{Machine, QemuError, machine::escaped};

const LARGEST_FRAME: usize = 128 << 10;
/// A laptop changes networks while its guests run.
const RELEARN_EVERY: Duration = Duration::from_secs(2);

impl Machine {
    /// Gives the VM a network card for its next start. It needs QEMU 7.2.
    pub fn connect(&mut self, access: &NetworkAccess) -> Result<(), QemuError> {
        let mut listen = |name: &str| {
            let path = self.socket_dir.join(name);
            let netdev =
                format!("stream,id={name},server=off,addr.type=unix,addr.path={}", escaped(&path));
            self.qemu_args.extend(["-netdev".into(), netdev.into()]);
            let _ = fs::remove_file(&path);
            UnixListener::bind(&path).map_err(|source| QemuError::Io { path, source })
        };
        let (inner, outer) = (listen("inner")?, listen("outer")?);
        let arguments = [
            ["-device", "virtio-net-pci,netdev=inner,romfile="],
            ["-netdev", "user,id=user,ipv6=off"],
            ["-netdev", "hubport,id=to-user,hubid=0,netdev=user"],
            ["-netdev", "hubport,id=to-outer,hubid=0,netdev=outer"],
        ];
        self.qemu_args.extend(arguments.concat().into_iter().map(Into::into));
        let access = access.clone();
        thread::spawn(move || relay(&inner.accept()?.0, &outer.accept()?.0, &access));
        Ok(())
    }
}

/// Returns once QEMU has closed either socket.
fn relay(guest: &UnixStream, outside: &UnixStream, access: &NetworkAccess) -> io::Result<()> {
    let (to_guest, to_outside) =
        (Mutex::new(BufWriter::new(guest)), Mutex::new(BufWriter::new(outside)));
    let (mut own, mut learnt) = (own_networks()?, Instant::now());
    thread::scope(|scope| {
        scope.spawn(|| each_frame(outside, &to_guest, |frame| send(&to_guest, frame)));
        let ended = each_frame(guest, &to_outside, |frame| {
            if learnt.elapsed() > RELEARN_EVERY {
                (own, learnt) = (own_networks()?, Instant::now());
            }
            match judge(frame, |address, service| access.permits(address, service, &own)) {
                Verdict::Pass => send(&to_outside, frame),
                Verdict::Refuse(refusal) => {
                    send(&to_guest, &refusal).and_then(|()| to_guest.lock().flush())
                }
                Verdict::Drop => Ok(()),
            }
        });
        outside.shutdown(Shutdown::Both).and(ended)
    })
}

type Outlet<'a> = Mutex<BufWriter<&'a UnixStream>>;

/// QEMU sends each frame after its length. `outlet` is flushed before every wait.
fn each_frame(
    source: &UnixStream,
    outlet: &Outlet<'_>,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let (mut source, mut frame) =
        (BufReader::with_capacity(LARGEST_FRAME, source), vec![0; LARGEST_FRAME]);
    loop {
        if source.buffer().is_empty() {
            outlet.lock().flush()?;
        }
        let mut length = [0; 4];
        source.read_exact(&mut length)?;
        let frame = frame
            .get_mut(..u32::from_be_bytes(length) as usize)
            .ok_or(io::ErrorKind::InvalidData)?;
        source.read_exact(frame)?;
        take(frame)?;
    }
}

fn send(outlet: &Outlet<'_>, frame: &[u8]) -> io::Result<()> {
    let mut outlet = outlet.lock();
    outlet.write_all(&(frame.len() as u32).to_be_bytes()).and_then(|()| outlet.write_all(frame))
}

fn own_networks() -> io::Result<Vec<Ipv4Net>> {
    let network = |interface: nix::ifaddrs::InterfaceAddress| {
        let [address, mask] =
            [interface.address, interface.netmask].map(|it| Some(it?.as_sockaddr_in()?.ip()));
        Ipv4Net::with_netmask(address?, mask?).ok()
    };
    Ok(nix::ifaddrs::getifaddrs()?.filter_map(network).collect())
}
