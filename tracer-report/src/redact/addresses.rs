//! Stand-ins for addresses that keep every subnet whole, so routes and rules match as before.
//!
//! Each bit is flipped, or not, by a keyed hash of the bits before it. Two addresses then share
//! as long a prefix as they did. The key is random and is never stored.
//!
//! A private address stays in its range and keeps its last bits, which tell nobody whose it is. A
//! public one keeps nothing. Flips alone cannot do that to its first byte, which would have to stay
//! next to the private ranges, so that byte is drawn by lot.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use ipnet::IpNet;
use tracer_model::net::{is_link_local, is_private};

/// These are the same on every machine, and netmasks are among them.
const UNCHANGED: [&str; 6] = [
    "0.0.0.0/8",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "224.0.0.0/3",
    "::/120",
    "ff00::/8",
];
/// An address in one of these stays in it, and no other comes in.
const CLASSES: [&str; 7] = [
    "10.0.0.0/8",
    "100.64.0.0/10",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "2000::/3",
    "fd00::/8",
    "fe80::/64",
];
/// Of a private address, the last bits are kept, and with them the order of neighbours and the ranges between them.
const KEPT_BITS: u8 = 8;
/// Past a private IPv6 site's prefix, groups keep their leading zeroes, so that the address stays short.
const SITE_BITS: u8 = 48;

static RANGES: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    UNCHANGED
        .iter()
        .chain(&CLASSES)
        .flat_map(|range| range.parse())
        .collect()
});

#[derive(Clone, Default)]
pub struct Addresses {
    key: RandomState,
    /// Of public IPv4 addresses.
    first_bytes: HashMap<u8, u8>,
}

impl Addresses {
    pub fn address(&mut self, address: IpAddr) -> IpAddr {
        if let IpAddr::V6(v6) = address
            && let Some(v4) = v6.to_ipv4_mapped()
        {
            return match self.address(v4.into()) {
                IpAddr::V4(stand_in) => stand_in.to_ipv6_mapped().into(),
                stand_in => stand_in,
            };
        }
        if RANGES[..UNCHANGED.len()]
            .iter()
            .any(|range| range.contains(&address))
        {
            return address;
        }
        let (bits, width) = left_aligned(address);
        let stand_in = match address {
            _ if is_private(address) || is_link_local(address) => self.of_private(bits, width),
            IpAddr::V4(v4) => {
                let first = u128::from(self.first_byte(v4.octets()[0])) << 120;
                first | self.flipped(bits, width, 8..width) & u128::MAX >> 8
            }
            IpAddr::V6(_) => self.flipped(bits, width, fixed_bits(bits, width)..width),
        };
        match address {
            IpAddr::V4(_) => Ipv4Addr::from((stand_in >> 96) as u32).into(),
            IpAddr::V6(_) => Ipv6Addr::from(stand_in).into(),
        }
    }

    /// For a subnet, or an address with the length of its subnet.
    pub fn range(&mut self, range: IpNet) -> IpNet {
        let is_a_subnet = range.trunc() == range;
        // One as wide as this says nothing of anybody.
        if is_a_subnet && range.addr().is_ipv4() && range.prefix_len() < 8 {
            return range;
        }
        let stand_in = IpNet::new_assert(self.address(range.addr()), range.prefix_len());
        if is_a_subnet {
            stand_in.trunc()
        } else {
            stand_in
        }
    }

    /// A locally administered address, which names no maker.
    pub fn mac(&self, mac: &str) -> String {
        let mac = mac.to_ascii_lowercase();
        if matches!(&*mac, "00:00:00:00:00:00" | "ff:ff:ff:ff:ff:ff") {
            return mac;
        }
        let [a, b, c, d, e, ..] = self.key.hash_one(mac).to_le_bytes();
        format!("02:{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}")
    }

    fn of_private(&self, bits: u128, width: u8) -> u128 {
        let is_leading_zero = |at: u8| {
            let group_so_far = (bits >> (127 - at)) as u16 & (u16::MAX >> (15 - at % 16));
            at >= SITE_BITS && group_so_far <= 1
        };
        let mut free =
            (fixed_bits(bits, width)..width - KEPT_BITS).filter(|&at| !is_leading_zero(at));
        // So few are free that the first always flips, or some would stand for themselves.
        let first = free.next().map_or(0, |at| 1 << (127 - at));
        self.flipped(bits, width, free) ^ first
    }

    fn flipped(&self, bits: u128, width: u8, places: impl Iterator<Item = u8>) -> u128 {
        let flip = |at: u8| {
            let before = bits & !(u128::MAX >> at);
            u128::from(self.key.hash_one((width, at, before)) & 1) << (127 - at)
        };
        places.fold(bits, |so_far, at| so_far ^ flip(at))
    }

    fn first_byte(&mut self, real: u8) -> u8 {
        if let Some(drawn) = self.first_bytes.get(&real) {
            return *drawn;
        }
        let is_free =
            |byte: &u8| *byte != real && self.first_bytes.values().all(|taken| taken != byte);
        let wholly_public = (1..224).filter(|byte| ![10, 100, 127, 169, 172, 192].contains(byte));
        // With nearly all of the Internet seen, they run out, and reserved ones have to do.
        let drawn = (wholly_public
            .filter(is_free)
            .min_by_key(|byte| self.key.hash_one((real, *byte))))
        .or_else(|| (240..=254).find(is_free));
        *self.first_bytes.entry(real).or_insert(drawn.unwrap_or(254))
    }
}

/// Up to here, a flip would move an address into or out of a special range.
fn fixed_bits(bits: u128, width: u8) -> u8 {
    let ranges = RANGES
        .iter()
        .filter(|range| range.max_prefix_len() == width);
    let shared = |range: &IpNet| (left_aligned(range.addr()).0 ^ bits).leading_zeros() as u8;
    ranges
        .map(|range| (shared(range) + 1).min(range.prefix_len()))
        .max()
        .unwrap_or(0)
}

fn left_aligned(address: IpAddr) -> (u128, u8) {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96, 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    }
}
