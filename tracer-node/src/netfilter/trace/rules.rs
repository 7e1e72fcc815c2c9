//! The rules that flag selected packets. They read only headers, so they turn on no conntrack.

use std::net::IpAddr;

use tracer_model::net::octets;

use super::Selection;
use crate::netfilter::nft::batch::{Attachment, Batch, expression};
use crate::netfilter::nft::uapi::{
    FIRST_WORD_REGISTER, VERDICT_REGISTER, bitwise, cmp, immediate, lookup, meta, payload,
};
use crate::netfilter::wire::{DATA_VERDICT, VERDICT_CHAIN, VERDICT_CODE, Writer};

const SELECT: &str = "select";
const PORTS: &str = "ports";
const PROTOCOLS: &str = "protocols";
const TUNNEL_PORTS: &str = "tunnel-ports";
const REGISTER: u32 = FIRST_WORD_REGISTER;
const UDP: u8 = libc::IPPROTO_UDP as u8;
const TCP: u8 = libc::IPPROTO_TCP as u8;
/// `nft`'s numbers for types. It joins those of a concatenation six bits apart.
const PROTOCOL_TYPE: u32 = 12;
const PORT_TYPE: u32 = 13;
/// From the outer UDP header, past VXLAN and Ethernet.
const INNER_IP: u32 = 8 + 8 + 14;

struct IpVersion {
    set: &'static str,
    address_type: u32,
    address_len: u32,
    /// The header's first byte, under `first_byte_mask`, if the header has its usual length.
    first_byte: u8,
    first_byte_mask: u8,
    header_len: u32,
    protocol: u32,
    source: u32,
}

const VERSIONS: [IpVersion; 2] = [
    IpVersion {
        set: "translated4",
        address_type: 7,
        address_len: 4,
        first_byte: 0x45,
        first_byte_mask: 0xff,
        header_len: 20,
        protocol: 9,
        source: 12,
    },
    IpVersion {
        set: "translated6",
        address_type: 8,
        address_len: 16,
        first_byte: 0x60,
        first_byte_mask: 0xf0,
        header_len: 40,
        protocol: 6,
        source: 8,
    },
];

/// A header, and an offset from it.
type Place = (u32, u32);

pub fn add_selection(batch: &mut Batch, selection: &Selection, attachments: Vec<Attachment>) {
    batch.add_set(PROTOCOLS, PROTOCOL_TYPE, 1);
    batch.add_elements(PROTOCOLS, [vec![UDP], vec![TCP]]);
    batch.add_set(PORTS, PORT_TYPE, 2);
    add_ports(batch, &selection.ports);
    batch.add_set(TUNNEL_PORTS, PORT_TYPE, 2);
    batch.add_elements(
        TUNNEL_PORTS,
        selection
            .tunnel_ports
            .iter()
            .map(|port| port.to_be_bytes().to_vec()),
    );
    batch.add_chain(SELECT, None);

    let transport = (payload::TRANSPORT, 0);
    flag_by_port(batch, &[], transport);
    for version in &VERSIONS {
        let keys = selection.translated.iter().map(translated_key);
        let keys: Vec<_> = keys
            .filter(|key| key.len() == version.address_len as usize + 4)
            .collect();
        let has_translated = !keys.is_empty();
        if has_translated {
            batch.add_set(
                version.set,
                version.address_type << 6 | PORT_TYPE,
                version.address_len + 4,
            );
            batch.add_elements(version.set, keys);
            let network = (payload::NETWORK, 0);
            flag_translated(batch, &version.test(network), version, network, transport);
        }
        if !selection.tunnel_ports.is_empty() {
            let network = (payload::TRANSPORT, INNER_IP);
            let transport = (payload::TRANSPORT, INNER_IP + version.header_len);
            let mut guard = vec![
                load_protocol(),
                equals(&[UDP]),
                load((payload::TRANSPORT, 2), 2, REGISTER),
                is_in(TUNNEL_PORTS),
            ];
            guard.extend(version.test(network));
            guard.extend([
                load(
                    (payload::TRANSPORT, INNER_IP + version.protocol),
                    1,
                    REGISTER,
                ),
                is_in(PROTOCOLS),
            ]);
            flag_by_port(batch, &guard, transport);
            if has_translated {
                flag_translated(batch, &guard, version, network, transport);
            }
        }
    }
    for (index, attachment) in attachments.into_iter().enumerate() {
        let chain = format!("hook-{index}");
        batch.add_chain(&chain, Some(attachment));
        batch.add_rule(
            &chain,
            vec![load_protocol(), is_in(PROTOCOLS), jump(SELECT)],
        );
    }
}

pub fn add_ports(batch: &mut Batch, ports: &[u16]) {
    batch.add_elements(PORTS, ports.iter().map(|port| port.to_be_bytes().to_vec()));
}

pub fn set_trace_flag() -> Vec<Writer> {
    let one = Writer::default()
        .number(immediate::DESTINATION, REGISTER)
        .value(immediate::DATA, &[1]);
    let assign = Writer::default()
        .number(meta::KEY, meta::TRACE)
        .number(meta::SOURCE, REGISTER);
    vec![expression("immediate", one), expression("meta", assign)]
}

fn flag_by_port(batch: &mut Batch, guard: &[Writer], (header, ports): Place) {
    for offset in [ports, ports + 2] {
        let test = [load((header, offset), 2, REGISTER), is_in(PORTS)];
        batch.add_rule(SELECT, [guard, &test, &set_trace_flag()].concat());
    }
}

fn flag_translated(
    batch: &mut Batch,
    guard: &[Writer],
    version: &IpVersion,
    network: Place,
    transport: Place,
) {
    let len = version.address_len;
    for (address, port) in [(version.source, 2), (version.source + len, 0)] {
        let test = [
            load((network.0, network.1 + address), len, REGISTER),
            load((transport.0, transport.1 + port), 2, REGISTER + len / 4),
            is_in(version.set),
        ];
        batch.add_rule(SELECT, [guard, &test, &set_trace_flag()].concat());
    }
}

fn translated_key((address, port): &(IpAddr, u16)) -> Vec<u8> {
    [&octets(*address)[..], &port.to_be_bytes(), &[0, 0]].concat()
}

impl IpVersion {
    /// Reading the header works in every family and inside a tunnel, which `meta` does not.
    fn test(&self, network: Place) -> Vec<Writer> {
        let registers = Writer::default()
            .number(bitwise::SOURCE, REGISTER)
            .number(bitwise::DESTINATION, REGISTER);
        let mask = registers
            .number(bitwise::LEN, 1)
            .value(bitwise::MASK, &[self.first_byte_mask])
            .value(bitwise::XOR, &[0]);
        vec![
            load(network, 1, REGISTER),
            expression("bitwise", mask),
            equals(&[self.first_byte]),
        ]
    }
}

fn load((header, offset): Place, len: u32, register: u32) -> Writer {
    let place = Writer::default()
        .number(payload::BASE, header)
        .number(payload::OFFSET, offset);
    expression(
        "payload",
        place
            .number(payload::LEN, len)
            .number(payload::DESTINATION, register),
    )
}

fn load_protocol() -> Writer {
    expression(
        "meta",
        Writer::default()
            .number(meta::KEY, meta::TRANSPORT_PROTOCOL)
            .number(meta::DESTINATION, REGISTER),
    )
}

fn equals(value: &[u8]) -> Writer {
    let test = Writer::default()
        .number(cmp::SOURCE, REGISTER)
        .number(cmp::OPERATION, cmp::EQUAL);
    expression("cmp", test.value(cmp::DATA, value))
}

fn is_in(set: &str) -> Writer {
    expression(
        "lookup",
        Writer::default()
            .string(lookup::SET, set)
            .number(lookup::SOURCE, REGISTER),
    )
}

fn jump(chain: &str) -> Writer {
    let verdict = Writer::default()
        .number(VERDICT_CODE, crate::platform::abi::NFT_JUMP as u32)
        .string(VERDICT_CHAIN, chain);
    let data = Writer::default().nested(DATA_VERDICT, verdict);
    expression(
        "immediate",
        Writer::default()
            .number(immediate::DESTINATION, VERDICT_REGISTER)
            .nested(immediate::DATA, data),
    )
}
