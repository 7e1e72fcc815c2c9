//! A fixed-size summary of any number of Service ports.
//!
//! A fleet cannot send every Service to every node, nor have every node's sent back. So the ports
//! are dealt into buckets by their address, each bucket is the sum of its ports' hashes, and only
//! the ports of buckets that differ travel. A sum lets one node's digest be had from another's by
//! the few ports in which the two differ.

use std::hash::Hasher;
use std::net::SocketAddr;

use fnv::FnvHasher;
use serde::{Deserialize, Serialize};

use crate::net::{Protocol, octets};

const PORTS_PER_BUCKET: usize = 8;
const MAX_BUCKETS: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest(Vec<u64>);

impl Digest {
    pub fn with_room_for(ports: usize) -> Self {
        Self(vec![0; (ports / PORTS_PER_BUCKET).clamp(1, MAX_BUCKETS)])
    }

    /// With the same buckets, and no port.
    pub fn emptied(&self) -> Self {
        Self(vec![0; self.0.len().max(1)])
    }

    pub fn bucket_of(&self, address: SocketAddr) -> usize {
        (hash(0, address) % self.0.len() as u64) as usize
    }

    pub fn add(&mut self, protocol: Protocol, address: SocketAddr, endpoints: &[SocketAddr]) {
        let bucket = self.bucket_of(address);
        self.0[bucket] = self.0[bucket].wrapping_add(of_port(protocol, address, endpoints));
    }

    pub fn remove(&mut self, protocol: Protocol, address: SocketAddr, endpoints: &[SocketAddr]) {
        let bucket = self.bucket_of(address);
        self.0[bucket] = self.0[bucket].wrapping_sub(of_port(protocol, address, endpoints));
    }

    /// In order.
    pub fn buckets_unlike(&self, other: &Self) -> Vec<usize> {
        let buckets = 0..self.0.len();
        buckets
            .filter(|at| self.0.get(*at) != other.0.get(*at))
            .collect()
    }
}

fn of_port(protocol: Protocol, address: SocketAddr, endpoints: &[SocketAddr]) -> u64 {
    let port = hash(protocol.number(address.ip()).into(), address);
    let endpoints = endpoints.iter().map(|endpoint| hash(port, *endpoint));
    endpoints.fold(port, u64::wrapping_add)
}

/// The same on every machine. FNV alone is too nearly linear for its values to be summed.
fn hash(seed: u64, address: SocketAddr) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(&seed.to_be_bytes());
    hasher.write(&octets(address.ip()));
    hasher.write(&address.port().to_be_bytes());
    fastrand::Rng::with_seed(hasher.finish()).u64(..)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(host: u8, port: u16) -> SocketAddr {
        ([10, 0, 0, host], port).into()
    }

    fn of(ports: &[(SocketAddr, &[SocketAddr])]) -> Digest {
        let mut digest = Digest::with_room_for(1000);
        for (address, endpoints) in ports {
            digest.add(Protocol::Tcp, *address, endpoints);
        }
        digest
    }

    #[test]
    fn order_does_not_count_and_each_endpoint_does() {
        let digest = of(&[(at(1, 80), &[at(2, 1), at(3, 2)]), (at(9, 80), &[])]);
        assert_eq!(
            digest,
            of(&[(at(9, 80), &[]), (at(1, 80), &[at(3, 2), at(2, 1)])])
        );
        let swapped = of(&[(at(1, 80), &[at(2, 2), at(3, 1)]), (at(9, 80), &[])]);
        assert_eq!(
            digest.buckets_unlike(&swapped),
            [digest.bucket_of(at(1, 80))]
        );
        let without_the_empty_one = of(&[(at(1, 80), &[at(2, 1), at(3, 2)])]);
        assert_eq!(
            digest.buckets_unlike(&without_the_empty_one),
            [digest.bucket_of(at(9, 80))]
        );
    }
}
