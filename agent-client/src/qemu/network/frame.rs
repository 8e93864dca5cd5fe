//! What becomes of one Ethernet frame from the guest.

use std::net::Ipv4Addr;

use etherparse::{
    EtherType, Ethernet2Slice, Icmpv4Type, IpNumber, Ipv4HeaderSlice, PacketBuilder,
    icmpv4::DestUnreachableHeader,
};

use super::policy::Service;

const DHCP_PORT: u16 = 67;
const DNS_PORT: u16 = 53;
/// How much of a packet its refusal quotes: the header, and the ports and sequence number.
const QUOTED_BYTES: usize = 28;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Pass,
    Drop,
    /// Send this frame back, so that the guest's program fails at once instead of timing out.
    Refuse(Vec<u8>),
}

pub fn judge(frame: &[u8], permits: impl FnOnce(Ipv4Addr, Service) -> bool) -> Verdict {
    let Ok(ethernet) = Ethernet2Slice::from_slice_without_fcs(frame) else { return Verdict::Drop };
    let packet = ethernet.payload_slice();
    let header = match (ethernet.ether_type(), Ipv4HeaderSlice::from_slice(packet)) {
        (EtherType::ARP, _) => return Verdict::Pass,
        // Options can hold another route.
        (EtherType::IPV4, Ok(header)) if header.options().is_empty() => header,
        _ => return Verdict::Drop,
    };
    // A later fragment could overwrite the port.
    let port = packet.get(22..24).filter(|_| !header.is_fragmenting_payload());
    let service = match (header.protocol(), port.map(|port| u16::from_be_bytes([port[0], port[1]])))
    {
        (IpNumber::UDP, Some(DHCP_PORT)) => Service::Dhcp,
        (IpNumber::UDP | IpNumber::TCP, Some(DNS_PORT)) => Service::Dns,
        _ => Service::Other,
    };
    if permits(header.destination_addr(), service) {
        return Verdict::Pass;
    }
    let mut refusal = Vec::new();
    let written = PacketBuilder::ethernet2(ethernet.destination(), ethernet.source())
        .ipv4([10, 0, 2, 2], header.source(), 64)
        .icmpv4(Icmpv4Type::DestinationUnreachable(DestUnreachableHeader::HostProhibited))
        .write(&mut refusal, &packet[..packet.len().min(QUOTED_BYTES)]);
    written.map_or(Verdict::Drop, |()| Verdict::Refuse(refusal))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn datagram(port: u16) -> Vec<u8> {
        let mut frame = Vec::new();
        let builder =
            PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([10, 0, 2, 15], [10, 0, 2, 3], 64);
        builder.udp(4000, port).write(&mut frame, b"data").unwrap();
        frame
    }

    fn judged(frame: &[u8]) -> Verdict {
        judge(frame, |address, service| {
            (address.octets(), service) == ([10, 0, 2, 3], Service::Dns)
        })
    }

    #[test]
    fn a_frame_is_judged_by_its_address_and_port() {
        assert_eq!(judged(&datagram(53)), Verdict::Pass);
        let Verdict::Refuse(refusal) = judged(&datagram(54)) else { panic!("not refused") };
        assert_eq!((&refusal[..6], &refusal[34..36]), (&[2; 6][..], &[3, 10][..]));
    }

    #[test]
    fn nothing_that_hides_its_destination_passes() {
        // IPv6, a VLAN tag, IP options, a first fragment and a later one.
        for (at, byte) in [(12, 0x86), (12, 0x81), (14, 0x46), (20, 0x20), (21, 1)] {
            let mut frame = datagram(53);
            frame[at] = byte;
            assert_ne!(judged(&frame), Verdict::Pass, "{at}");
        }
        assert!((0..38).all(|length| judged(&datagram(53)[..length]) != Verdict::Pass));
    }
}
