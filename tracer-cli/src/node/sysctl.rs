//! The few network settings that decide a packet's fate.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::link::Link;

/// By path under `/proc/sys`. Interface names may hold dots, so the paths keep their slashes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sysctls(BTreeMap<String, i64>);

impl Sysctls {
    pub fn read(links: &[Link]) -> Self {
        let fixed = [
            "net/bridge/bridge-nf-call-iptables",
            "net/bridge/bridge-nf-call-ip6tables",
            "net/ipv4/ip_forward",
            "net/ipv4/conf/all/rp_filter",
            "net/ipv4/vs/expire_nodest_conn",
            "net/ipv6/conf/all/forwarding",
            "net/netfilter/nf_conntrack_tcp_be_liberal",
        ];
        // A bridge's ports do no routing of their own.
        let routers = links
            .iter()
            .filter(|link| !link.loopback && link.master.is_none());
        let per_link = routers.flat_map(|link| {
            ["forwarding", "rp_filter"].map(|name| format!("net/ipv4/conf/{}/{name}", link.name))
        });
        let read = |path: String| {
            let value = std::fs::read_to_string(format!("/proc/sys/{path}")).ok()?;
            Some((path, value.trim().parse().ok()?))
        };
        Self(
            fixed
                .map(str::to_owned)
                .into_iter()
                .chain(per_link)
                .filter_map(read)
                .collect(),
        )
    }

    pub fn get(&self, path: &str) -> Option<i64> {
        self.0.get(path).copied()
    }

    pub fn of_link(&self, link: &str, name: &str) -> Option<i64> {
        self.get(&format!("net/ipv4/conf/{link}/{name}"))
    }
}
