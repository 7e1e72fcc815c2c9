//! Finds the two ends of a packet, looking through tunnels and into ICMP errors.

use network_types::eth::EthHdr;
use network_types::ip::{IpProto, Ipv4Hdr, Ipv6Hdr};
use network_types::udp::UdpHdr;
use tracer_common::filter::{Endpoint, port};

use crate::kernel::{Address, blur};
use crate::maps::port_flags;
use crate::watch;

pub const TCP: u8 = IpProto::Tcp as u8;
pub const UDP: u8 = IpProto::Udp as u8;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;
pub const SYN_OR_RST: u8 = SYN | RST;
const ICMP: u8 = IpProto::Icmp as u8;
const ICMPV6: u8 = IpProto::Ipv6Icmp as u8;
pub const IPV4_IN_IP: u8 = IpProto::Ipv4 as u8;
const IPV6_IN_IP: u8 = IpProto::Ipv6 as u8;
const GRE: u8 = IpProto::Gre as u8;
const HOP_BY_HOP: u8 = IpProto::HopOpt as u8;
const ROUTING: u8 = IpProto::Ipv6Route as u8;
const FRAGMENT: u8 = IpProto::Ipv6Frag as u8;
const DESTINATION_OPTIONS: u8 = IpProto::Ipv6Opts as u8;

const ICMP_HEADER_LEN: u32 = 8;
const ETHERNET_IN_GRE: u16 = 0x6558;
/// VXLAN's header and Geneve's fixed one have the same length.
pub const TUNNEL_OVERHEAD: u32 = (UdpHdr::LEN + 8 + EthHdr::LEN) as u32;
/// A tunnel, an ICMP error in it, and the packet that the error quotes.
const MAX_LAYERS: usize = 3;
/// Each kind once, and destination options twice.
const MAX_EXTENSION_HEADERS: usize = 5;

#[derive(Clone, Copy)]
pub enum Reading {
    Whole,
    /// It is not IP, or is a kind of ICMP that is not followed.
    Foreign,
    /// Its IP header lies in a page fragment, if it has one.
    NoIpHeader,
    LaterFragment,
    UnknownProtocol,
    /// Its ports lie in a page fragment, or past its end.
    OutOfReach,
    TooManyExtensionHeaders,
    TooManyLayers,
}

impl Reading {
    /// The packet has ports, or seems to, but they were not reached.
    #[inline(always)]
    pub fn missed_the_ports(self) -> bool {
        matches!(
            self,
            Self::OutOfReach | Self::TooManyExtensionHeaders | Self::TooManyLayers
        )
    }
}

#[derive(Clone, Copy)]
pub struct Ends {
    pub source: Endpoint,
    pub destination: Endpoint,
    /// How far the followed packet's IP header is from the outermost one.
    pub inner_offset: u16,
    /// The start of a datagram's payload, which in DNS is its id. It may lie in a page fragment.
    pub first_word: Option<u16>,
    pub tcp_flags: u8,
    /// As the packet has it. It and the next are read only in a watch of everything.
    pub sequence: u32,
    /// The IP packet's length, until its TCP header has been read, and then that of its data.
    pub length: u16,
    /// The ends are those of the packet that an ICMP error quotes.
    pub is_quoted: bool,
}

impl Ends {
    const NOWHERE: Endpoint = Endpoint {
        address: [0; 4],
        port: 0,
        protocol: 0,
        version: 0,
    };
    pub const EMPTY: Self = Self {
        source: Self::NOWHERE,
        destination: Self::NOWHERE,
        inner_offset: 0,
        first_word: None,
        tcp_flags: 0,
        sequence: 0,
        length: 0,
        is_quoted: false,
    };

    #[inline(always)]
    pub fn is_a_syn(&self) -> bool {
        self.source.protocol == TCP && self.tcp_flags & (SYN | ACK) == SYN && !self.is_quoted
    }

    /// Fills `self` from the packet at `start`.
    #[inline(never)]
    pub fn read(&mut self, start: Address, end: Address) -> Reading {
        let mut ip = start;
        for _ in 0..MAX_LAYERS {
            if ip.plus(Ipv4Hdr::LEN as u32).0 > end.0 {
                return if ip == start {
                    Reading::NoIpHeader
                } else {
                    Reading::OutOfReach
                };
            }
            let transport = match self.read_ip(ip) {
                Ok(transport) => transport,
                Err(reading) => return reading,
            };
            if transport.plus(8).0 > end.0 {
                return Reading::OutOfReach;
            }
            let bytes: [u8; 16] = transport.read(0);
            let word = |at: usize| u16::from_be_bytes([bytes[at], bytes[at + 1]]);
            (self.source.port, self.destination.port) = (word(0), word(2));
            let inner = match (self.source.protocol, bytes[0]) {
                (TCP, _) => {
                    self.tcp_flags = bytes[13];
                    if watch::is_on() {
                        let headers =
                            transport.0.wrapping_sub(ip.0) as u16 + u16::from(bytes[12] >> 4) * 4;
                        self.length = self.length.wrapping_sub(headers);
                        self.sequence =
                            u32::from_ne_bytes([bytes[4], bytes[5], bytes[6], bytes[7]]);
                    }
                    return Reading::Whole;
                }
                (UDP, _) => match port_flags(word(2)) & (port::VXLAN | port::GENEVE) {
                    0 => {
                        self.first_word = (transport.plus(10).0 <= end.0).then(|| word(8));
                        return Reading::Whole;
                    }
                    port::VXLAN => TUNNEL_OVERHEAD,
                    _ => TUNNEL_OVERHEAD + u32::from(bytes[8] & 0x3f) * 4,
                },
                (IPV4_IN_IP | IPV6_IN_IP, _) => 0,
                (GRE, flags) => match word(2) {
                    0x0800 | 0x86dd => gre_header_len(flags),
                    ETHERNET_IN_GRE => gre_header_len(flags) + EthHdr::LEN as u32,
                    _ => return Reading::UnknownProtocol,
                },
                (ICMP, 8) | (ICMPV6, 128) => {
                    (self.source.port, self.destination.port) = (word(4), 0);
                    return Reading::Whole;
                }
                (ICMP, 0) | (ICMPV6, 129) => {
                    (self.source.port, self.destination.port) = (0, word(4));
                    return Reading::Whole;
                }
                (ICMP, 3 | 11 | 12) | (ICMPV6, 1..=4) => {
                    self.is_quoted = true;
                    ICMP_HEADER_LEN
                }
                (HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS, _) => {
                    return Reading::TooManyExtensionHeaders;
                }
                (ICMP | ICMPV6, _) => return Reading::Foreign,
                _ => return Reading::UnknownProtocol,
            };
            ip = transport.plus(inner);
            if !self.is_quoted {
                self.inner_offset = ip.0.wrapping_sub(start.0) as u16;
            }
            blur(self);
        }
        Reading::TooManyLayers
    }

    /// Returns the transport header's address, or why this packet has none.
    #[inline(always)]
    fn read_ip(&mut self, ip: Address) -> Result<Address, Reading> {
        let v4: Ipv4Hdr = ip.read(0);
        match v4.version() {
            4 if v4.frag_offset() == 0 => {
                self.source.address = [u32::from_ne_bytes(v4.src_addr), 0, 0, 0];
                self.destination.address = [u32::from_ne_bytes(v4.dst_addr), 0, 0, 0];
                self.set_kind(4, v4.proto);
                self.length = v4.tot_len();
                Ok(ip.plus(v4.ihl().into()))
            }
            4 => Err(Reading::LaterFragment),
            6 => {
                // Its payload's length is where IPv4 has its id.
                self.length = v4.id().wrapping_add(Ipv6Hdr::LEN as u16);
                self.read_ipv6(ip)
            }
            _ => Err(Reading::Foreign),
        }
    }

    #[inline(always)]
    fn read_ipv6(&mut self, ip: Address) -> Result<Address, Reading> {
        self.source.address = ip.read(core::mem::offset_of!(Ipv6Hdr, src_addr) as u32);
        self.destination.address = ip.read(core::mem::offset_of!(Ipv6Hdr, dst_addr) as u32);
        let mut protocol: u8 = ip.read(core::mem::offset_of!(Ipv6Hdr, next_hdr) as u32);
        let mut next = ip.plus(Ipv6Hdr::LEN as u32);
        for _ in 0..MAX_EXTENSION_HEADERS {
            if !matches!(
                protocol,
                HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS
            ) {
                break;
            }
            let [following, length, offset_high, offset_low]: [u8; 4] = next.read(0);
            if protocol == FRAGMENT && (offset_high | (offset_low & 0xf8)) != 0 {
                return Err(Reading::LaterFragment);
            }
            // A fragment header's length byte is zero, which gives its fixed eight bytes.
            (protocol, next) = (following, next.plus((u32::from(length) + 1) * 8));
        }
        self.set_kind(6, protocol);
        Ok(next)
    }

    #[inline(always)]
    fn set_kind(&mut self, version: u8, protocol: u8) {
        (self.source.version, self.source.protocol) = (version, protocol);
        (self.destination.version, self.destination.protocol) = (version, protocol);
    }
}

/// A checksum, a key and a sequence number each add four bytes.
#[inline(always)]
fn gre_header_len(flags: u8) -> u32 {
    4 * u32::from(1 + (flags >> 7) + ((flags >> 5) & 1) + ((flags >> 4) & 1))
}
