//! Which addresses a guest may send to.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::Deserialize;

/// QEMU's own network. To QEMU, every address in it but the name server means the host's loopback.
const VIRTUAL: Ipv4Net = net([10, 0, 2, 0], 24);
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 3);

const NOT_PUBLIC: [Ipv4Net; 15] = [
    net([0, 0, 0, 0], 8),
    net([10, 0, 0, 0], 8),
    net([100, 64, 0, 0], 10),
    net([127, 0, 0, 0], 8),
    // Azure's host agent, which has a public-looking address.
    net([168, 63, 129, 16], 32),
    net([169, 254, 0, 0], 16),
    net([172, 16, 0, 0], 12),
    net([192, 0, 0, 0], 24),
    net([192, 0, 2, 0], 24),
    net([192, 88, 99, 0], 24),
    net([192, 168, 0, 0], 16),
    net([198, 18, 0, 0], 15),
    net([198, 51, 100, 0], 24),
    net([203, 0, 113, 0], 24),
    // Multicast, reserved and broadcast.
    net([224, 0, 0, 0], 3),
];

const fn net([a, b, c, d]: [u8; 4], length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), length)
}

/// What the user lets guests reach. The default is public addresses only.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkAccess {
    /// Without this, guests get no network card.
    pub enabled: bool,
    /// Networks that are open although they are not public.
    #[serde(deserialize_with = "networks")]
    pub allow: Vec<Ipv4Net>,
    /// Whether the host's loopback is open, as 10.0.2.2.
    pub allow_host: bool,
}

impl Default for NetworkAccess {
    fn default() -> Self {
        Self { enabled: true, allow: Vec::new(), allow_host: false }
    }
}

fn networks<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<Ipv4Net>, D::Error> {
    let parse = |text: String| {
        text.parse().or_else(|_| text.parse::<Ipv4Addr>().map(Into::into)).map_err(|_| {
            serde::de::Error::custom(format!("write {text:?} like 192.168.1.5 or 10.1.0.0/16"))
        })
    };
    Vec::deserialize(input)?.into_iter().map(parse).collect()
}

/// What a packet is for, as far as the policy cares.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Dhcp,
    Dns,
    Other,
}

impl NetworkAccess {
    /// `own` are the networks that the host is on, which may be public ones.
    pub(super) fn permits(&self, address: Ipv4Addr, service: Service, own: &[Ipv4Net]) -> bool {
        let is_in =
            |networks: &[Ipv4Net]| networks.iter().any(|network| network.contains(&address));
        match (address, service) {
            (Ipv4Addr::BROADCAST | GATEWAY, Service::Dhcp) | (NAME_SERVER, Service::Dns) => true,
            _ if VIRTUAL.contains(&address) => self.allow_host && address == GATEWAY,
            _ if address.is_loopback() || address.is_unspecified() || address.is_broadcast() => {
                false
            }
            _ => is_in(&self.allow) || !(is_in(&NOT_PUBLIC) || is_in(own)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: [Ipv4Net; 1] = [net([45, 1, 2, 3], 24)];

    fn open(access: &NetworkAccess, addresses: &str) -> String {
        let permits = |text: &&str| access.permits(text.parse().unwrap(), Service::Other, &OWN);
        addresses.split_whitespace().filter(permits).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn by_default_only_public_addresses_are_open() {
        let public =
            "1.1.1.1 9.255.255.255 11.0.0.0 45.1.3.1 100.128.0.0 172.32.0.0 223.255.255.255";
        assert_eq!(open(&NetworkAccess::default(), public), public);
        let closed = "0.0.0.0 0.1.2.3 127.0.0.1 10.0.2.2 10.0.2.3 10.0.2.77 10.9.9.9 172.31.255.255 \
                      192.168.0.1 100.64.0.1 45.1.2.3 45.1.2.200 224.0.0.251 240.0.0.1 255.255.255.255 \
                      169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16 192.0.0.192";
        assert_eq!(open(&NetworkAccess::default(), closed), "");
    }

    #[test]
    fn the_user_opens_networks_and_the_host_apart() {
        let all = "10.1.2.3 10.0.2.2 10.0.2.9 127.0.0.1 0.0.0.0 45.1.2.4 192.168.1.1";
        let wide: NetworkAccess = toml::from_str("allow = ['0.0.0.0/1', '45.1.2.4']").unwrap();
        assert_eq!(open(&wide, all), "10.1.2.3 45.1.2.4");
        assert_eq!(open(&toml::from_str("allow_host = true").unwrap(), all), "10.0.2.2");
    }

    #[test]
    fn dhcp_and_dns_are_open_only_where_qemu_serves_them() {
        let permits = |address: [u8; 4], service| {
            NetworkAccess::default().permits(address.into(), service, &[])
        };
        assert!(permits([255; 4], Service::Dhcp) && permits([10, 0, 2, 3], Service::Dns));
        assert!(!permits([10, 0, 2, 2], Service::Dns) && !permits([192, 168, 0, 1], Service::Dns));
        assert!(!permits([10, 0, 2, 3], Service::Dhcp) && !permits([255; 4], Service::Dns));
    }
}
