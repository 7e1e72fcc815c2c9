//! Reads XFRM's policies and error counters. It never asks for states, which hold keys.

use std::net::IpAddr;

use ipnet::IpNet;
use tracer_model::net::{Family, address_from};
use tracer_model::node::{Ipsec, IpsecPolicy};

use crate::host::is_present;
use crate::platform::{Connection, abi, attribute};

// From `linux/xfrm.h`, with the offsets of 64-bit machines.
const GET_POLICY: u16 = 21;
const POLICY_LEN: usize = 168;
const TEMPLATES: u16 = 5;
const TEMPLATE_LEN: usize = 64;
const MARK: u16 = 21;
const INTERFACE_ID: u16 = 31;
const MODE_TUNNEL: u8 = 1;

pub fn read_ipsec() -> Ipsec {
    // Opening the socket would load the module.
    if !is_present("xfrm_user", "xfrm_user_rcv_msg") {
        return Ipsec::default();
    }
    let messages = Connection::open(abi::NETLINK_XFRM)
        .and_then(|connection| connection.dump(GET_POLICY, &[]))
        .inspect_err(|error| log::debug!("xfrm: {error}"));
    let messages = messages.unwrap_or_default();
    if messages.is_empty() {
        return Ipsec::default();
    }
    let counters = std::fs::read_to_string("/proc/thread-self/net/xfrm_stat").unwrap_or_default();
    let errors = counters.lines().filter_map(|line| {
        let (name, count) = line.split_once(char::is_whitespace)?;
        Some((name.into(), count.trim().parse().ok().filter(|it| *it > 0)?))
    });
    Ipsec {
        policies: (messages.iter().filter_map(|one| policy_from(&one.payload))).collect(),
        errors: errors.collect(),
    }
}

/// From `struct xfrm_userpolicy_info`. `None` for one of a socket, or of an xfrm interface.
pub(super) fn policy_from(payload: &[u8]) -> Option<IpsecPolicy> {
    let (info, attributes) = payload.split_first_chunk::<POLICY_LEN>()?;
    let number =
        |bytes: &[u8], at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    let port = |at: usize| u16::from_be_bytes([info[at], info[at + 1]]);
    let range = |at: usize, length| IpNet::new(address(&info[at..], info[40])?, length).ok();
    if attribute(attributes, INTERFACE_ID).is_some() {
        return None;
    }
    let templates = attribute(attributes, TEMPLATES).unwrap_or_default();
    let mut templates = templates.as_chunks::<TEMPLATE_LEN>().0.iter();
    let required = templates.find(|template| template[50] == 0);
    Some(IpsecPolicy {
        direction: (*["in", "out", "fwd"].get(usize::from(info[160]))?).into(),
        priority: number(info, 152)?,
        destination: range(0, info[42])?,
        source: range(16, info[43])?,
        protocol: info[44],
        destination_port: port(32),
        source_port: port(36),
        mark: attribute(attributes, MARK).and_then(|mark| number(mark, 0).zip(number(mark, 4))),
        blocks: info[161] != 0,
        encrypts: required.is_some(),
        peer: (required.filter(|template| template[48] == MODE_TUNNEL))
            .and_then(|template| address(template, template[24])),
    })
}

fn address(bytes: &[u8], family: u8) -> Option<IpAddr> {
    match Family::from_number(family)? {
        Family::Ip6 => address_from(bytes.get(..16)?),
        _ => address_from(bytes.get(..4)?),
    }
}
