//! Stand-ins for addresses that keep every subnet whole, so routes and rules match as before.
//!
//! Each bit is flipped, or not, by a keyed hash of the bits before it. Two addresses then share
//! as long a prefix as they did. The key is random and is never stored.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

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
/// The last bits are kept, and with them the order of neighbours and the ranges between them.
const KEPT_BITS: u8 = 8;
/// Past an IPv6 site's prefix, groups keep their leading zeroes, so that the address stays short.
const SITE_BITS: u8 = 48;

static RANGES: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    UNCHANGED
        .iter()
        .chain(&CLASSES)
        .flat_map(|range| range.parse())
        .collect()
});

#[derive(Default)]
pub struct Addresses(RandomState);

impl Addresses {
    pub fn address(&self, address: IpAddr) -> IpAddr {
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
        // Up to here, a flip would move it into or out of a special range.
        let fixed = RANGES
            .iter()
            .filter(|range| range.max_prefix_len() == width)
            .map(|range| {
                let shared = (left_aligned(range.addr()).0 ^ bits).leading_zeros() as u8;
                (shared + 1).min(range.prefix_len())
            });
        let is_leading_zero = |at: u8| {
            let group_so_far = (bits >> (127 - at)) as u16 & (u16::MAX >> (15 - at % 16));
            at >= SITE_BITS && group_so_far <= 1
        };
        let free = (fixed.max().unwrap_or(0)..width - KEPT_BITS).filter(|&at| !is_leading_zero(at));
        let mut stand_in = bits;
        for (index, at) in free.enumerate() {
            let before = bits & !(u128::MAX >> at);
            // The first always flips, so that nothing stands for itself.
            let flips = index == 0 || self.0.hash_one((width, at, before)) & 1 == 1;
            stand_in ^= u128::from(flips) << (127 - at);
        }
        match address {
            IpAddr::V4(_) => Ipv4Addr::from((stand_in >> 96) as u32).into(),
            IpAddr::V6(_) => Ipv6Addr::from(stand_in).into(),
        }
    }

    /// For `address/length`, which is either a subnet or an interface's address in one.
    pub fn with_length(&self, address: IpAddr, length: u8) -> IpAddr {
        let stand_in = self.address(address);
        match (IpNet::new(address, length), IpNet::new(stand_in, length)) {
            (Ok(real), Ok(subnet)) if real.network() == address => subnet.network(),
            _ => stand_in,
        }
    }

    /// A locally administered address, which names no maker.
    pub fn mac(&self, mac: &str) -> String {
        let mac = mac.to_ascii_lowercase();
        if matches!(&*mac, "00:00:00:00:00:00" | "ff:ff:ff:ff:ff:ff") {
            return mac;
        }
        let [a, b, c, d, e, ..] = self.0.hash_one(mac).to_le_bytes();
        format!("02:{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}")
    }
}

fn left_aligned(address: IpAddr) -> (u128, u8) {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96, 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    }
}
