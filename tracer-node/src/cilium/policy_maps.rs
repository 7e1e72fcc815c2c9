//! Puts a flow to the policy maps of its two ends, as Cilium's programs do.

use std::io;
use std::net::IpAddr;

use tracer_model::net::octets;
use tracer_model::node::{Decree, Flow, Identity, NetnsId, Node, ProgramOwner, Ruling};
use tracer_model::text::Text;

use super::cannot_read;
use super::pins::{Layout, Pins};
use crate::platform::MapKind::{Hash, PrefixTrie};
use crate::platform::PinnedMap;

/// This and the next are in bpf/lib/common.h@f3dd25f6 and bpf/lib/eps.h@057312d1.
const ENDPOINTS: [Layout; 1] = [Layout::new("", Hash, 20, 48)];
const IDENTITIES: [Layout; 2] = [
    Layout::new("", PrefixTrie, 24, 12),
    Layout::new("_v2", PrefixTrie, 24, 24),
];
/// Each value starts with the proxy's port, and then a byte whose lowest bit denies.
const POLICIES: [Layout; 5] = [
    // bpf/lib/policy.h@3b0ef6a0
    Layout::new("", Hash, 8, 24),
    // bpf/lib/common.h@f3dd25f6 and bpf/lib/policy.h@66382ef3
    Layout::new("", PrefixTrie, 12, 24),
    // pkg/maps/policymap/policymap.go@0489e164
    Layout::new("_v2", PrefixTrie, 12, 8),
    // bpf/lib/policy.h@010e7c21
    Layout::new("_v2", PrefixTrie, 12, 12),
    // pkg/maps/policymap/policymap.go@07722a59
    Layout::new("_v3", PrefixTrie, 12, 12),
];
const WORLD: u32 = 2;
const ANYONE: u32 = 0;

pub struct PolicyMaps<'a> {
    pins: &'a Pins<'a>,
    endpoints: PinnedMap,
    identities: PinnedMap,
}

impl<'a> PolicyMaps<'a> {
    pub fn open(pins: &'a Pins) -> Result<Self, Text> {
        Ok(Self {
            pins,
            endpoints: pins.require("cilium_lxc", &ENDPOINTS)?,
            identities: pins.require("cilium_ipcache", &IDENTITIES)?,
        })
    }

    pub fn unknown_pods(&self, node: &Node) -> Result<Vec<NetnsId>, Text> {
        let mut unknown = Vec::new();
        for port in &node.host.links {
            let is_ciliums =
                port.name.starts_with("lxc") || port.has_a_program_of(ProgramOwner::Cilium);
            let Some(pod) = port.pod.filter(|_| is_ciliums).and_then(|id| node.pod(id)) else {
                continue;
            };
            let ids = pod
                .routable_addresses()
                .map(|address| self.endpoint_at(address));
            let ids: Vec<_> = ids.collect::<Result<_, _>>().map_err(cannot_read)?;
            unknown.extend(ids.iter().all(Option::is_none).then_some(pod.id));
        }
        Ok(unknown)
    }

    /// One for each end that is a pod of this node, with that pod's endpoint id.
    pub fn rulings(&self, flow: Flow) -> Result<Vec<(u16, Ruling)>, Text> {
        let ends = [flow.source, flow.destination.ip()];
        let [source, destination] = ends.map(|end| self.identity_of(end).map_err(cannot_read));
        let (source, destination) = (source?, destination?);
        let mut rulings = Vec::new();
        for (own, is_egress, peer) in [(ends[0], true, destination), (ends[1], false, source)] {
            let Some(endpoint) = self.endpoint_at(own).map_err(cannot_read)? else {
                continue;
            };
            let Some(map) =
                self.pins
                    .open("cilium_policy", &format!("_{endpoint:05}"), &POLICIES)?
            else {
                continue;
            };
            let identity = |number| Identity {
                number,
                labels: Vec::new(),
            };
            let ruling = Ruling {
                flow,
                is_egress,
                decree: decree(&map, flow, is_egress, peer).map_err(cannot_read)?,
                source: identity(source),
                destination: identity(destination),
                policies: Vec::new(),
                dns_proxy: None,
            };
            rulings.push((endpoint, ruling));
        }
        Ok(rulings)
    }

    /// The node's own addresses are listed too, with id 0.
    fn endpoint_at(&self, address: IpAddr) -> io::Result<Option<u16>> {
        let mut key = octets(address);
        key.resize(16, 0);
        key.push(family(address));
        let id = self
            .endpoints
            .get(&key)?
            .map(|value| u16::from_ne_bytes([value[6], value[7]]));
        Ok(id.filter(|id| *id != 0))
    }

    fn identity_of(&self, address: IpAddr) -> io::Result<u32> {
        let octets = octets(address);
        let bits = 32 + 8 * octets.len() as u32;
        let key = [
            &bits.to_ne_bytes()[..],
            &[0, 0, 0, family(address)],
            &octets,
        ];
        let value = self.identities.get(&key.concat())?;
        Ok(value.map_or(WORLD, |value| bytemuck::pod_read_unaligned(&value[..4])))
    }
}

fn family(address: IpAddr) -> u8 {
    if address.is_ipv4() { 1 } else { 2 }
}

/// Of the peer's own entry and anyone's, a denial wins.
fn decree(map: &PinnedMap, flow: Flow, is_egress: bool, peer: u32) -> io::Result<Decree> {
    let (protocol, [high, low]) = (
        flow.protocol.number(flow.source),
        flow.destination.port().to_be_bytes(),
    );
    let direction = u8::from(is_egress);
    let mut entries = Vec::new();
    for peer in [peer, ANYONE].map(u32::to_ne_bytes) {
        let keys = match map.shape().kind {
            PrefixTrie => {
                vec![[64u32.to_ne_bytes(), peer, [direction, protocol, high, low]].concat()]
            }
            _ => vec![
                [peer, [high, low, protocol, direction]].concat(),
                [peer, [0, 0, 0, direction]].concat(),
            ],
        };
        for key in keys {
            entries.extend(map.get(&key)?);
        }
    }
    Ok(match () {
        () if entries.is_empty() => Decree::NotAllowed,
        () if entries.iter().any(|entry| entry[2] & 1 != 0) => Decree::Denied,
        () if entries.iter().any(|entry| entry[..2] != [0, 0]) => Decree::Proxied,
        () => Decree::Allowed,
    })
}
