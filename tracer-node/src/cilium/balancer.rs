//! Cilium's Services and their backends.
//!
//! The layouts are those of bpf/lib/common.h@f3dd25f6 and pkg/loadbalancer/maps/types.go@0bd12c6d.
//! A Service's slot 0 holds its flags and a count, and that many slots after it each hold the id of
//! a backend that can be chosen.

use std::io;
use std::net::SocketAddr;

use tracer_model::net::{Protocol, address_from, octets};
use tracer_model::netfilter::Refusal;
use tracer_model::text::{Text, sorted_set};

use super::cannot_read;
use super::pins::{Layout, Map, Pins, not_pinned};
use crate::platform::MapKind::Hash;
use crate::platform::PinnedMap;

const EXTERNAL_IP: u16 = 1;
const NODE_PORT: u16 = 1 << 1;
const EXTERNAL_POLICY_IS_LOCAL: u16 = 1 << 2;
const HOST_PORT: u16 = 1 << 3;
const LOAD_BALANCER: u16 = 1 << 5;
const GOES_TO_ENVOY: u16 = 1 << 10;
const INTERNAL_POLICY_IS_LOCAL: u16 = 1 << 12;

/// Clients in the cluster have an entry of their own only where the traffic policies differ.
#[derive(Clone, Copy)]
enum Scope {
    Anyone,
    InTheCluster,
}

pub struct Entry {
    pub address: SocketAddr,
    /// Older releases keep none, and serve both TCP and UDP.
    pub protocol: Option<Protocol>,
    pub is_cluster_ip: bool,
    pub backends: Vec<SocketAddr>,
    pub refusal: Option<Refusal>,
}

pub struct Balancer<M = PinnedMap>(pub Vec<FamilyMaps<M>>);

pub struct FamilyMaps<M> {
    pub address_len: usize,
    pub services: M,
    pub backends: M,
}

struct Slot {
    backend: [u8; 4],
    count: u16,
    flags: u16,
}

impl Balancer {
    pub fn open(pins: &Pins) -> Result<Self, Text> {
        let mut families = Vec::new();
        for (version, address_len) in [(4, 4), (6, 16)] {
            let open = |name, known: &[Layout]| {
                pins.open(&format!("cilium_lb{version}_{name}"), "", known)
            };
            let Some(services) =
                open("services", &[Layout::new("_v2", Hash, address_len + 8, 12)])?
            else {
                continue;
            };
            let backends = [
                Layout::new("_v2", Hash, 4, address_len + 4),
                Layout::new("_v3", Hash, 4, address_len + 8),
            ];
            families.push(FamilyMaps {
                address_len,
                services,
                backends: open("backends", &backends)?.ok_or_else(|| not_pinned("of backends"))?,
            });
        }
        match families.is_empty() {
            true => Err(not_pinned("of Services")),
            false => Ok(Self(families)),
        }
    }
}

impl<M: Map> Balancer<M> {
    pub fn entries(&self) -> Result<Vec<Entry>, Text> {
        let mut entries = Vec::new();
        for maps in &self.0 {
            let keys = maps.services.keys().map_err(cannot_read)?;
            let frontends = keys.iter().map(|key| {
                (
                    socket_address(key, maps.address_len),
                    key[maps.address_len + 4],
                )
            });
            for (address, protocol) in sorted_set(frontends) {
                entries.extend(maps.entry(address, protocol).map_err(cannot_read)?);
            }
        }
        Ok(entries)
    }

    pub fn backends_of(&self, protocol: Protocol, address: SocketAddr) -> Option<Vec<SocketAddr>> {
        let maps = (self.0.iter()).find(|maps| (maps.address_len == 4) == address.is_ipv4())?;
        let entry = |protocol| maps.entry(address, protocol).ok()?;
        Some(
            entry(protocol.number(address.ip()))
                .or_else(|| entry(0))?
                .backends,
        )
    }
}

impl<M: Map> FamilyMaps<M> {
    fn entry(&self, address: SocketAddr, protocol: u8) -> io::Result<Option<Entry>> {
        let slot = |scope: Scope, number: u16| {
            let (port, number) = (address.port().to_be_bytes(), number.to_ne_bytes());
            let key = [
                &octets(address.ip())[..],
                &port,
                &number,
                &[protocol, scope as u8],
            ];
            io::Result::Ok(self.services.get(&key.concat())?.map(|value| Slot {
                backend: [value[0], value[1], value[2], value[3]],
                count: u16::from_ne_bytes([value[4], value[5]]),
                flags: u16::from_le_bytes([value[8], value[9]]),
            }))
        };
        let Some(general) = slot(Scope::Anyone, 0)? else {
            return Ok(None);
        };
        let (scope, count) = match slot(Scope::InTheCluster, 0)? {
            Some(own) => (Scope::InTheCluster, own.count),
            None => (Scope::Anyone, general.count),
        };
        let mut backends = Vec::new();
        for number in (1..=count).filter(|_| general.flags & GOES_TO_ENVOY == 0) {
            if let Some(slot) = slot(scope, number)? {
                let value = self.backends.get(&slot.backend)?;
                backends.extend(value.map(|value| socket_address(&value, self.address_len)));
            }
        }
        Ok(Some(Entry {
            address,
            protocol: Protocol::from_number(protocol),
            is_cluster_ip: general.flags & (EXTERNAL_IP | NODE_PORT | HOST_PORT | LOAD_BALANCER)
                == 0,
            backends: Vec::from_iter(sorted_set(backends)),
            refusal: refusal(&general, count),
        }))
    }
}

fn refusal(general: &Slot, count_in_the_cluster: u16) -> Option<Refusal> {
    let has = |flag| general.flags & flag != 0;
    match (count_in_the_cluster, general.count) {
        _ if has(GOES_TO_ENVOY) => None,
        (0, _) if has(INTERNAL_POLICY_IS_LOCAL) => Some(Refusal::NoLocalEndpoints),
        (0, _) => Some(Refusal::NoEndpoints),
        (_, 0) if has(EXTERNAL_POLICY_IS_LOCAL) => Some(Refusal::NoLocalEndpoints),
        _ => None,
    }
}

/// Both a Service's key and a backend's value start with one.
fn socket_address(bytes: &[u8], address_len: usize) -> SocketAddr {
    let (address, port) = bytes.split_at(address_len);
    let address = address_from(address).expect("the layouts have addresses of 4 or 16 bytes");
    SocketAddr::new(address, u16::from_be_bytes([port[0], port[1]]))
}

#[cfg(test)]
#[test]
fn an_empty_service_is_refused_unless_envoy_takes_it() {
    let of = |flags, [inside, outside]: [u16; 2]| {
        let backend = [0; 4];
        refusal(
            &Slot {
                backend,
                count: outside,
                flags,
            },
            inside,
        )
    };
    assert_eq!(of(0, [2, 2]), None);
    assert_eq!(of(0, [0, 0]), Some(Refusal::NoEndpoints));
    assert_eq!(of(GOES_TO_ENVOY, [0, 0]), None);
    assert_eq!(
        of(INTERNAL_POLICY_IS_LOCAL, [0, 0]),
        Some(Refusal::NoLocalEndpoints)
    );
    assert_eq!(
        of(EXTERNAL_POLICY_IS_LOCAL, [2, 0]),
        Some(Refusal::NoLocalEndpoints)
    );
    assert_eq!(
        of(EXTERNAL_POLICY_IS_LOCAL, [0, 0]),
        Some(Refusal::NoEndpoints)
    );
}
