//! Rebuilds a packet from what a capture keeps of it. It ends where that does, as if cut short.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, bail};
use etherparse::{IpHeaders, IpNumber, Ipv4Header, PacketBuilder, PacketBuilderStep, TcpHeader};
use hickory_proto::op::Query;
use hickory_proto::rr::Name;
use hickory_proto::serialize::binary::BinEncodable;
use tracer_diagnose::report::Hop;
use tracer_model::net::{Direction, Protocol};
use tracer_model::record::{Content, DnsSummary, IcmpError};

const HOP_LIMIT: u8 = 64;
/// Of UDP and ICMP, and what an ICMP error is sure to quote of any transport.
const SHORT_HEADER_LEN: usize = 8;
const MAX_TCP_OPTIONS_LEN: usize = 40;

/// The bytes that are known, and the packet's whole length.
pub fn rebuild(hop: &Hop, direction: Direction) -> Result<(Vec<u8>, u32)> {
    let headers = hop.headers.as_ref().context("a hop has no headers")?;
    let (source, destination) = (hop.source, hop.destination);
    let ip_len = if source.is_ipv4() {
        Ipv4Header::MIN_LEN
    } else {
        etherparse::Ipv6Header::LEN
    };
    let after_ip = (headers.length.min(u16::MAX.into()) as usize).saturating_sub(ip_len);
    let packet = ip(source.ip(), destination.ip(), headers.id)?;
    let mut bytes = Vec::new();
    // The rest is filled with zeroes, so that the lengths in the headers come out right.
    let padded = |start: &[u8], header_len: usize| {
        let mut payload = start.to_vec();
        payload.resize(start.len().max(after_ip.saturating_sub(header_len)), 0);
        payload
    };
    let known_len = match &headers.content {
        Content::Datagram { dns } => {
            let known = dns.as_ref().and_then(dns_start).unwrap_or_default();
            packet
                .udp(source.port(), destination.port())
                .write(&mut bytes, &padded(&known, SHORT_HEADER_LEN))?;
            SHORT_HEADER_LEN + known.len()
        }
        &Content::Segment {
            flags,
            sequence,
            acknowledged,
            payload,
        } => {
            let mut header = tcp(source, destination, sequence, flags);
            header.acknowledgment_number = acknowledged;
            let options_len = after_ip.saturating_sub(TcpHeader::MIN_LEN + payload as usize);
            header.set_options_raw(&vec![0; options_len.min(MAX_TCP_OPTIONS_LEN)])?;
            let header_len = header.header_len();
            packet
                .tcp_header(header)
                .write(&mut bytes, &padded(&[], header_len))?;
            header_len
        }
        Content::Echo => {
            let payload = padded(&[], SHORT_HEADER_LEN);
            match (direction, source.is_ipv4()) {
                (Direction::Request, true) => packet
                    .icmpv4_echo_request(source.port(), 0)
                    .write(&mut bytes, &payload),
                (Direction::Request, false) => packet
                    .icmpv6_echo_request(source.port(), 0)
                    .write(&mut bytes, &payload),
                (Direction::Reply, true) => packet
                    .icmpv4_echo_reply(destination.port(), 0)
                    .write(&mut bytes, &payload),
                (Direction::Reply, false) => packet
                    .icmpv6_echo_reply(destination.port(), 0)
                    .write(&mut bytes, &payload),
            }?;
            SHORT_HEADER_LEN
        }
        &Content::Error { from, error } => {
            let quote_len = after_ip.saturating_sub(SHORT_HEADER_LEN + ip_len);
            let mut quote = quoted(packet, hop, headers.protocol, quote_len)?;
            quote.truncate(ip_len + SHORT_HEADER_LEN);
            let (payload, outer) = (
                padded(&quote, SHORT_HEADER_LEN),
                ip(from, source.ip(), headers.id)?,
            );
            let ((kind, code), (kind6, code6)) = icmp_numbers(error);
            match from {
                IpAddr::V4(_) => outer
                    .icmpv4_raw(kind, code, [0; 4])
                    .write(&mut bytes, &payload),
                IpAddr::V6(_) => outer
                    .icmpv6_raw(kind6, code6, [0; 4])
                    .write(&mut bytes, &payload),
            }?;
            SHORT_HEADER_LEN + quote.len()
        }
    };
    let whole_len = headers.length.max(bytes.len() as u32);
    bytes.truncate(ip_len + known_len);
    Ok((bytes, whole_len))
}

fn ip(source: IpAddr, destination: IpAddr, id: u16) -> Result<PacketBuilderStep<IpHeaders>> {
    Ok(match (source, destination) {
        (IpAddr::V4(source), IpAddr::V4(destination)) => {
            // The builder fills in the length and the protocol.
            let header = Ipv4Header::new(
                0,
                HOP_LIMIT,
                IpNumber::UDP,
                source.octets(),
                destination.octets(),
            )?;
            let header = Ipv4Header {
                identification: id,
                dont_fragment: false,
                ..header
            };
            PacketBuilder::ip(IpHeaders::Ipv4(header, Default::default()))
        }
        (IpAddr::V6(source), IpAddr::V6(destination)) => {
            PacketBuilder::ipv6(source.octets(), destination.octets(), HOP_LIMIT)
        }
        _ => bail!("a packet from {source} to {destination} is of two IP families"),
    })
}

fn tcp(source: SocketAddr, destination: SocketAddr, sequence: u32, flags: u8) -> TcpHeader {
    let mut header = TcpHeader::new(source.port(), destination.port(), sequence, u16::MAX);
    let TcpHeader {
        fin,
        syn,
        rst,
        psh,
        ack,
        urg,
        ece,
        cwr,
        ..
    } = &mut header;
    for (bit, flag) in [fin, syn, rst, psh, ack, urg, ece, cwr]
        .into_iter()
        .enumerate()
    {
        *flag = flags >> bit & 1 == 1;
    }
    header
}

/// The packet that an ICMP error is about, `len` bytes long after its IP header.
fn quoted(
    packet: PacketBuilderStep<IpHeaders>,
    hop: &Hop,
    protocol: Protocol,
    len: usize,
) -> Result<Vec<u8>> {
    let (source, destination) = (hop.source, hop.destination);
    let (mut bytes, payload) = (Vec::new(), vec![0; len.saturating_sub(SHORT_HEADER_LEN)]);
    match protocol {
        Protocol::Tcp => packet
            .tcp_header(tcp(source, destination, 0, 0))
            .write(&mut bytes, &vec![0; len.saturating_sub(TcpHeader::MIN_LEN)]),
        Protocol::Icmp if source.is_ipv4() => packet
            .icmpv4_echo_request(source.port(), 0)
            .write(&mut bytes, &payload),
        Protocol::Icmp => packet
            .icmpv6_echo_request(source.port(), 0)
            .write(&mut bytes, &payload),
        Protocol::Udp | Protocol::Sctp => packet
            .udp(source.port(), destination.port())
            .write(&mut bytes, &payload),
    }?;
    Ok(bytes)
}

/// The type and code in ICMP and in ICMPv6. Where nettrace merges several, this is the usual one.
fn icmp_numbers(error: IcmpError) -> ((u8, u8), (u8, u8)) {
    match error {
        IcmpError::NetworkUnreachable => ((3, 0), (1, 0)),
        IcmpError::HostUnreachable => ((3, 1), (1, 3)),
        IcmpError::PortUnreachable => ((3, 3), (1, 4)),
        IcmpError::Prohibited => ((3, 13), (1, 1)),
        IcmpError::TooBig => ((3, 4), (2, 0)),
        IcmpError::TimeExceeded => ((11, 0), (3, 0)),
        IcmpError::Other => ((3, u8::MAX), (1, u8::MAX)),
    }
}

/// A DNS message's header and question.
fn dns_start(dns: &DnsSummary) -> Option<Vec<u8>> {
    const IS_RESPONSE: u16 = 0x8000;
    const WANTS_RECURSION: u16 = 0x0100;
    let (name, kind) = dns.question.as_deref()?;
    let question = Query::query(Name::from_ascii(name.as_str()).ok()?, kind.parse().ok()?);
    let flags = WANTS_RECURSION | dns.code.map_or(0, |code| IS_RESPONSE | code & 0xf);
    let header = [dns.id, flags, 1, 0, 0, 0].map(u16::to_be_bytes);
    Some([header.as_flattened(), &question.to_bytes().ok()?].concat())
}
