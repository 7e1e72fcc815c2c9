//! The model as the bytes of map entries. Zeros at the end of a key or a value are left out.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;

use super::dns_proxy;
use super::map::Entries;
use super::model::{Endpoint, HOST, Model, REMOTE_NODE, WORLD, identity_of, service_id};
use super::options::Release;
use super::pins::Pins;
use super::policy::{Action, Direction, workload_of};
use crate::plan::{Family, hash};
use crate::proxy::Protocol;

pub fn write(model: &Model, pins: &Pins) -> Result<()> {
    let [services, backends, reverse_nat] = balancer(model);
    pins.backends.replace_all(&backends)?;
    pins.reverse_nat.replace_all(&reverse_nat)?;
    pins.services.replace_all(&services)?;
    pins.endpoints.replace_all(&endpoints(model))?;
    pins.ipcache.replace_all(&ipcache(model))?;
    let mut policies = model.endpoints.iter().zip(&pins.policies);
    policies.try_for_each(|(endpoint, map)| map.replace_all(&policy(model, endpoint)))
}

/// pkg/loadbalancer/maps/types.go@0bd12c6d and bpf/lib/common.h@f3dd25f6. The order of the slots
/// is that of pkg/loadbalancer/reconciler/bpf_reconciler.go@7101c64c.
fn balancer(model: &Model) -> [Entries; 3] {
    let [mut services, mut backends, mut reverse_nat] = [const { Entries::new() }; 3];
    let is_recent = model.options.release >= Release::Current;
    let shift: &[u8] = model.options.unknown_layout.map_or(&[], |_| &[0; 4]);
    for service in &model.services {
        let protocol = if is_recent {
            number(service.protocol)
        } else {
            0
        };
        let (frontend, id) = (
            with_port(service.address),
            service_id(service).to_be_bytes(),
        );
        let mut set_slot = |slot: u16, backend: u32, count: u16, idle: u16| {
            let key = [&frontend[..], &slot.to_ne_bytes(), &[protocol]].concat();
            let (backend, count, idle) = (
                backend.to_ne_bytes(),
                count.to_ne_bytes(),
                idle.to_ne_bytes(),
            );
            // A ClusterIP has none of the flags.
            services.insert(key, [shift, &backend, &count, &id, &[0, 0], &idle].concat());
        };
        let is_terminating = |address: &SocketAddr| model.terminating.contains(address);
        let (terminating, active): (Vec<_>, Vec<_>) =
            service.endpoints.iter().copied().partition(is_terminating);
        let (count, idle) = match active.len() {
            0 => (terminating.len(), 0),
            count => (count, terminating.len() * usize::from(is_recent)),
        };
        set_slot(0, 0, count as u16, idle as u16);
        for (slot, &address) in (1..).zip(active.iter().chain(&terminating)) {
            let backend = 1 + (hash((address, protocol)) % 1_000_000) as u32;
            if usize::from(slot) <= count + idle {
                set_slot(slot, backend, 0, 0);
            }
            let value = [
                with_port(address),
                vec![protocol, is_terminating(&address).into()],
            ];
            backends.insert(backend.to_ne_bytes().into(), value.concat());
        }
        reverse_nat.insert(id.into(), frontend);
    }
    [services, backends, reverse_nat]
}

/// bpf/lib/eps.h@057312d1 and bpf/lib/common.h@f3dd25f6.
fn endpoints(model: &Model) -> Entries {
    const IS_HOST: u32 = 1;
    let key = |address| {
        let mut key = octets(address);
        key.resize(16, 0);
        key.push(family_number(address));
        key
    };
    let host = [0, 0, IS_HOST].map(u32::to_ne_bytes).concat();
    let hosts = (model.host_addresses).map(|address| (key(address), host.clone()));
    let pods = model.endpoints.iter().map(|endpoint| {
        let mut value = vec![0; 36];
        value[..4].copy_from_slice(&endpoint.ifindex.to_ne_bytes());
        value[6..8].copy_from_slice(&endpoint.id.to_ne_bytes());
        value[16..22].copy_from_slice(&endpoint.mac);
        value[24..30].copy_from_slice(&endpoint.host_side_mac);
        if model.options.release > Release::Oldest {
            value[32..].copy_from_slice(&endpoint.identity().to_ne_bytes());
        }
        (key(endpoint.pod.ip()), value)
    });
    pods.chain(hosts).collect()
}

/// bpf/lib/eps.h@057312d1.
fn ipcache(model: &Model) -> Entries {
    let entry = |address: IpAddr, identity: u32| {
        let octets = octets(address);
        let bits = if address.is_unspecified() {
            0
        } else {
            8 * octets.len() as u32
        };
        let key = [
            &(32 + bits).to_ne_bytes()[..],
            &[0, 0, 0, family_number(address)],
            &octets,
        ];
        (key.concat(), identity.to_ne_bytes().into())
    };
    let pods = (model.pods()).map(|pod| entry(pod.ip(), identity_of(&workload_of(pod))));
    pods.chain(model.host_addresses.map(|address| entry(address, HOST)))
        .chain([
            entry(model.remote_node, REMOTE_NODE),
            entry(Family::of(model.remote_node).any(), WORLD),
        ])
        .collect()
}

fn policy(model: &Model, endpoint: &Endpoint) -> Entries {
    let mut entries = Vec::new();
    for direction in [Direction::Ingress, Direction::Egress] {
        let entry = |peer, port, action| PolicyEntry {
            direction,
            peer,
            port,
            action,
        };
        if !model.enforces(endpoint, direction) {
            entries.push(entry(0, None, Action::Allow));
        } else if direction == Direction::Ingress {
            // For kubelet's probes.
            entries.push(entry(HOST, None, Action::Allow));
        }
        entries.extend(model.rules_on(endpoint, direction).iter().map(|(_, rule)| {
            let peer = rule.peer.as_deref().map_or(0, identity_of);
            entry(peer, Some((rule.protocol, rule.port)), rule.action)
        }));
    }
    // Of two with one key the later stays, and that must be the denial.
    entries.sort_by_key(|entry| entry.action == Action::Deny);
    let release = model.options.release;
    (entries.iter())
        .map(|entry| (entry.key(release), entry.value(release)))
        .collect()
}

/// The sources are beside the maps' sizes, in `pins.rs`.
struct PolicyEntry {
    direction: Direction,
    /// An identity, or 0 for anyone.
    peer: u32,
    port: Option<(Protocol, u16)>,
    action: Action,
}

impl PolicyEntry {
    fn protocol_and_port_bits(&self) -> u8 {
        self.port.map_or(0, |_| 24)
    }

    fn key(&self, release: Release) -> Vec<u8> {
        let (protocol, port) =
            (self.port).map_or((0, 0), |(protocol, port)| (number(protocol), port));
        let (peer, port) = (self.peer.to_ne_bytes(), port.to_be_bytes());
        let is_egress = u8::from(self.direction == Direction::Egress);
        if release == Release::Oldest {
            return [&peer[..], &port, &[protocol, is_egress]].concat();
        }
        let prefix = 40 + u32::from(self.protocol_and_port_bits());
        [
            &prefix.to_ne_bytes()[..],
            &peer,
            &[is_egress, protocol],
            &port,
        ]
        .concat()
    }

    fn value(&self, release: Release) -> Vec<u8> {
        const ANY_PROTOCOL_AND_PORT: u8 = 0b110;
        let (denies, proxy_port, precedence) = match self.action {
            Action::Allow => (0, 0, 1),
            Action::AllowNames(_) => (0, dns_proxy::PORT, 2),
            Action::Deny => (1, 0, u32::MAX),
        };
        let specificity = match release {
            Release::Oldest => 0,
            Release::Older => self.port.map_or(ANY_PROTOCOL_AND_PORT, |_| 0),
            Release::Current | Release::Newest => self.protocol_and_port_bits() << 3,
        };
        let mut value = [proxy_port.to_be_bytes(), [denies | specificity, 0]].concat();
        if release == Release::Newest {
            value.extend(precedence.to_ne_bytes());
        }
        value
    }
}

fn number(protocol: Protocol) -> u8 {
    match protocol {
        Protocol::Tcp => 6,
        Protocol::Udp => 17,
    }
}

fn family_number(address: IpAddr) -> u8 {
    Family::of(address).pick(1, 2)
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn with_port(address: SocketAddr) -> Vec<u8> {
    [octets(address.ip()), address.port().to_be_bytes().into()].concat()
}
