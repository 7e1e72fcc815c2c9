//! Addresses and names, drawn from a seed so that nettrace cannot come to depend on them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::V4
        } else {
            Self::V6
        }
    }

    pub fn pick<T>(self, v4: T, v6: T) -> T {
        match self {
            Self::V4 => v4,
            Self::V6 => v6,
        }
    }

    pub fn other(self) -> Self {
        self.pick(Self::V6, Self::V4)
    }

    /// As in nft's `ip6 daddr`, and `ip6tables`.
    pub fn keyword(self) -> &'static str {
        self.pick("ip", "ip6")
    }

    pub fn any(self) -> IpAddr {
        self.pick(Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into())
    }

    pub fn loopback(self) -> IpAddr {
        self.pick(Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into())
    }

    pub fn forwarding_sysctl(self) -> &'static str {
        self.pick("net.ipv4.ip_forward", "net.ipv6.conf.all.forwarding")
    }
}

#[derive(Clone)]
pub struct Plan {
    /// The main family first.
    pub families: Vec<Family>,
    pub bridge: &'static str,
    seed: u64,
    pod_block: u8,
    service_block: u8,
    lan_block: u8,
}

impl Plan {
    pub fn new(seed: u64, families: Vec<Family>) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            families,
            bridge: ["cni0", "cbr0", "kube-bridge", "mynet0"][random.usize(..4)],
            seed,
            pod_block: random.u8(128..250),
            service_block: random.u8(16..120),
            lan_block: random.u8(1..200),
        }
    }

    pub fn family(&self) -> Family {
        self.families[0]
    }

    pub fn in_each_family(&self, address: impl Fn(Family) -> IpAddr) -> Vec<IpAddr> {
        self.families.iter().copied().map(address).collect()
    }

    /// Host 1 of a node's range is the pods' gateway.
    pub fn pod(&self, family: Family, node: u8, host: u8) -> IpAddr {
        private_address(family, self.pod_block, node, host)
    }

    pub fn pod_range(&self, family: Family, node: u8) -> IpNet {
        subnet_of(self.pod(family, node, 0))
    }

    pub fn cluster_range(&self, family: Family) -> IpNet {
        IpNet::new_assert(self.pod(family, 0, 0), family.pick(16, 48))
    }

    pub fn service(&self, family: Family, host: u8) -> IpAddr {
        private_address(family, self.service_block, 0, host)
    }

    pub fn service_range(&self, family: Family) -> IpNet {
        IpNet::new_assert(self.service(family, 0), family.pick(16, 112))
    }

    /// An address on a network between machines. Network 0 is the one that they all share.
    pub fn lan(&self, family: Family, network: u8, host: u8) -> IpAddr {
        let subnet = self.lan_block + network;
        let v6 = Ipv6Addr::new(0x2001, 0xdb8, 0, subnet.into(), 0, 0, 0, host.into());
        family.pick(Ipv4Addr::new(172, 22, subnet, host).into(), v6.into())
    }

    /// Eight letters, the same for the same seed and `purpose`.
    pub fn word(&self, purpose: &str) -> String {
        let mut random = fastrand::Rng::with_seed(hash((self.seed, purpose)));
        (0..8).map(|_| random.lowercase()).collect()
    }

    pub fn uid(&self, pod: &str) -> String {
        let mut random = fastrand::Rng::with_seed(hash((self.seed, pod)));
        let group = |length| (0..length).map(|_| random.digit(16)).collect::<String>();
        [8, 4, 4, 4, 12].map(group).join("-")
    }
}

/// `address` with the prefix length of one link.
pub fn subnet_of(address: IpAddr) -> IpNet {
    IpNet::new_assert(address, Family::of(address).pick(24, 64))
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn private_address(family: Family, block: u8, subnet: u8, host: u8) -> IpAddr {
    let v6 = Ipv6Addr::new(
        0xfd00,
        0x10,
        block.into(),
        subnet.into(),
        0,
        0,
        0,
        host.into(),
    );
    family.pick(Ipv4Addr::new(10, block, subnet, host).into(), v6.into())
}
