//! What is kept of a packet's headers.

use std::net::{IpAddr, SocketAddr};

use bytes::Buf;
use network_types::ip::{Ipv4Hdr, Ipv6Hdr};
use network_types::tcp::TcpHdr;
use network_types::udp::UdpHdr;

use super::dns::DnsSummary;
use crate::net::{Protocol, Tuple, address_from};
use crate::text::{Phrase, Redact, Text};

const MORE_FRAGMENTS: u16 = 0x2000;
const ICMP_HEADER_LEN: usize = 8;

/// For an ICMP error, `protocol` and `tuple` are those of the packet that it quotes.
#[derive(Clone, Debug, PartialEq, Redact)]
pub struct Headers {
    pub protocol: Protocol,
    pub tuple: Tuple,
    /// Of the whole IP packet.
    pub length: u32,
    /// IPv4's identification field.
    pub id: u16,
    /// It is the first fragment of several.
    pub fragment: bool,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub enum Content {
    Datagram {
        dns: Option<DnsSummary>,
    },
    Segment {
        flags: u8,
        sequence: u32,
        /// Zero where it was not recorded.
        acknowledged: u32,
        payload: u32,
    },
    Echo,
    Error {
        from: IpAddr,
        error: IcmpError,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Redact)]
pub enum IcmpError {
    NetworkUnreachable,
    HostUnreachable,
    PortUnreachable,
    Prohibited,
    TooBig,
    TimeExceeded,
    Other,
}

impl Content {
    pub const FIN: u8 = 0x01;
    pub const SYN: u8 = 0x02;
    pub const RST: u8 = 0x04;
    pub const ACK: u8 = 0x10;

    pub fn has_flag(&self, flag: u8) -> bool {
        matches!(self, Self::Segment { flags, .. } if flags & flag != 0)
    }

    pub fn dns(&self) -> Option<&DnsSummary> {
        if let Self::Datagram { dns } = self {
            dns.as_ref()
        } else {
            None
        }
    }
}

struct Ip<'a> {
    source: IpAddr,
    destination: IpAddr,
    protocol: u8,
    id: u16,
    fragment: bool,
    length: u32,
    header_len: usize,
    rest: &'a [u8],
}

impl<'a> Ip<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let word = |at: usize| Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let (addresses, mut protocol, id, length, mut header_len) = match bytes.first()? >> 4 {
            4 => {
                let addresses = bytes.get(12..Ipv4Hdr::LEN)?;
                (
                    addresses,
                    bytes[9],
                    word(4)?,
                    word(2)?.into(),
                    usize::from(bytes[0] & 0xf) * 4,
                )
            }
            6 => {
                let addresses = bytes.get(8..Ipv6Hdr::LEN)?;
                (
                    addresses,
                    bytes[6],
                    0,
                    u32::from(word(4)?) + Ipv6Hdr::LEN as u32,
                    Ipv6Hdr::LEN,
                )
            }
            _ => return None,
        };
        let (source, destination) = addresses.split_at(addresses.len() / 2);
        let mut fragment = source.len() == 4 && word(6)? & MORE_FRAGMENTS != 0;
        // Hop-by-hop, routing, fragment and destination options.
        while source.len() == 16 && matches!(protocol, 0 | 43 | 44 | 60) {
            let [next, extra, _, flags] = *bytes.get(header_len..)?.first_chunk()?;
            fragment |= protocol == 44 && flags & 1 != 0;
            (protocol, header_len) = (next, header_len + (usize::from(extra) + 1) * 8);
        }
        let (source, destination) = (address_from(source)?, address_from(destination)?);
        Some(Self {
            source,
            destination,
            protocol,
            id,
            fragment,
            length,
            header_len,
            rest: bytes.get(header_len..)?,
        })
    }

    fn tuple(&self) -> Option<Tuple> {
        let mut rest = self.rest;
        let (first, second) = (rest.try_get_u16().ok()?, rest.try_get_u16().ok()?);
        let ports = match Protocol::from_number(self.protocol) {
            Some(Protocol::Icmp) if matches!(first >> 8, 8 | 128) => (rest.try_get_u16().ok()?, 0),
            Some(Protocol::Icmp) => (0, rest.try_get_u16().ok()?),
            Some(_) => (first, second),
            None => (0, 0),
        };
        let (source, destination) = ((self.source, ports.0), (self.destination, ports.1));
        Some(Tuple {
            source: SocketAddr::from(source),
            destination: SocketAddr::from(destination),
        })
    }
}

impl Headers {
    /// `bytes` start at an IP header. The payload is looked at only if `is_dns`.
    pub fn parse(bytes: &[u8], is_dns: bool) -> Option<Self> {
        let ip = Ip::parse(bytes)?;
        let (mut protocol, mut tuple) = (Protocol::from_number(ip.protocol)?, ip.tuple()?);
        let content = match protocol {
            Protocol::Udp => {
                let payload = ip.rest.get(UdpHdr::LEN..).filter(|_| is_dns);
                Content::Datagram {
                    dns: payload.and_then(DnsSummary::parse),
                }
            }
            Protocol::Tcp => {
                let header = ip.rest.get(..TcpHdr::LEN)?;
                let headers_len = (ip.header_len + usize::from(header[12] >> 4) * 4) as u32;
                let (sequence, payload) = (
                    (&header[4..]).get_u32(),
                    ip.length.saturating_sub(headers_len),
                );
                Content::Segment {
                    flags: header[13],
                    sequence,
                    acknowledged: (&header[8..]).get_u32(),
                    payload,
                }
            }
            Protocol::Icmp => match IcmpError::from(ip.source.is_ipv4(), ip.rest[0], ip.rest[1]) {
                None => Content::Echo,
                Some(error) => {
                    let quoted = Ip::parse(ip.rest.get(ICMP_HEADER_LEN..)?)?;
                    (protocol, tuple) = (Protocol::from_number(quoted.protocol)?, quoted.tuple()?);
                    Content::Error {
                        from: ip.source,
                        error,
                    }
                }
            },
            Protocol::Sctp => return None,
        };
        Some(Self {
            protocol,
            tuple,
            length: ip.length,
            id: ip.id,
            fragment: ip.fragment,
            content,
        })
    }

    /// A tunnel packet's own ends. IP-in-IP and GRE have no ports, and get zeroes.
    pub fn outer_tuple(bytes: &[u8]) -> Option<Tuple> {
        Ip::parse(bytes)?.tuple()
    }

    /// A tunnel packet's own IP protocol, unless that is UDP.
    pub fn outer_protocol(bytes: &[u8]) -> Option<u8> {
        Some(Ip::parse(bytes)?.protocol).filter(|number| Protocol::from_number(*number).is_none())
    }

    /// Whether two sightings can be of one packet: this compares what NAT leaves alone.
    pub fn is_same_packet(&self, other: &Self) -> bool {
        self.id == other.id
            && match (&self.content, &other.content) {
                (Content::Datagram { .. }, Content::Datagram { .. }) => true,
                (Content::Error { error, .. }, Content::Error { error: other, .. }) => {
                    error == other
                }
                (content, other) => content == other,
            }
    }
}

impl IcmpError {
    fn from(is_v4: bool, kind: u8, code: u8) -> Option<Self> {
        Some(match (is_v4, kind, code) {
            (true, 0 | 8, _) | (false, 128 | 129, _) => return None,
            (true, 3, 0 | 6) | (false, 1, 0) => Self::NetworkUnreachable,
            (true, 3, 1 | 7) | (false, 1, 3) => Self::HostUnreachable,
            (true, 3, 3) | (false, 1, 4) => Self::PortUnreachable,
            (true, 3, 9 | 10 | 13) | (false, 1, 1 | 5 | 6) => Self::Prohibited,
            (true, 3, 4) | (false, 2, _) => Self::TooBig,
            (true, 11, _) | (false, 3, _) => Self::TimeExceeded,
            _ => Self::Other,
        })
    }
}

impl Phrase for IcmpError {
    fn add_to(&self, text: &mut Text) {
        let meaning = match self {
            Self::NetworkUnreachable => "network unreachable",
            Self::HostUnreachable => "host unreachable",
            Self::PortUnreachable => "port unreachable",
            Self::Prohibited => "administratively prohibited",
            Self::TooBig => "packet too big",
            Self::TimeExceeded => "time exceeded",
            Self::Other => "error",
        };
        meaning.add_to(text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ipv4(protocol: u8, source: [u8; 4], destination: [u8; 4], rest: &[u8]) -> Vec<u8> {
        let start = [
            0x45,
            0,
            0,
            20 + rest.len() as u8,
            0,
            7,
            0,
            0,
            64,
            protocol,
            0,
            0,
        ];
        [&start[..], &source, &destination, rest].concat()
    }

    fn query() -> Vec<u8> {
        let udp =
            b"\x9c\x40\0\x35\0\x1c\0\0\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x02a\x1b\0\0\x01\0\x01";
        ipv4(17, [10, 0, 0, 2], [10, 96, 0, 10], udp)
    }

    #[test]
    fn a_payload_is_read_only_for_dns_and_its_name_is_escaped() {
        assert_eq!(
            Headers::parse(&query(), false).unwrap().content,
            Content::Datagram { dns: None }
        );
        let headers = Headers::parse(&query(), true).unwrap();
        let question = Some(std::sync::Arc::new(("a\\033.".into(), "A".into())));
        assert_eq!(
            headers.content.dns(),
            Some(&DnsSummary {
                id: 0x1234,
                code: None,
                question,
                is_odd: false,
                is_emptied: false,
            })
        );
    }

    #[test]
    fn an_icmp_error_takes_the_ends_of_the_packet_that_it_quotes() {
        let error = [&[3, 13, 0, 0, 0, 0, 0, 0], &query()[..28]].concat();
        let headers = Headers::parse(&ipv4(1, [10, 0, 0, 1], [10, 0, 0, 2], &error), true).unwrap();
        assert_eq!(headers.tuple.to_string(), "10.0.0.2:40000 → 10.96.0.10:53");
        assert_eq!(
            headers.content,
            Content::Error {
                from: [10, 0, 0, 1].into(),
                error: IcmpError::Prohibited
            }
        );
    }

    #[test]
    fn ipv6_extension_headers_are_skipped() {
        let (source, destination) = ([1; 16], [2; 16]);
        let options = [17, 0, 0, 0, 0, 0, 0, 0];
        let packet = [
            &[0x60, 0, 0, 0, 0, 16, 60, 64][..],
            &source,
            &destination,
            &options,
            &query()[20..28],
        ];
        let headers = Headers::parse(&packet.concat(), true).unwrap();
        assert_eq!(
            (headers.protocol, headers.tuple.destination.port()),
            (Protocol::Udp, 53)
        );
    }

    #[test]
    fn corrupt_packets_never_panic() {
        let mut random = fastrand::Rng::with_seed(2);
        let parsed = (0..50_000).filter_map(|_| {
            let mut packet = query();
            for _ in 0..3 {
                let at = random.usize(..packet.len());
                packet[at] = random
                    .choice([0, 1, 3, 6, 58, 0x45, 0x60, 0xc0, 0xff])
                    .unwrap();
            }
            Headers::parse(&packet[..random.usize(..=packet.len())], true)
        });
        assert!(parsed.count() > 0);
    }
}
