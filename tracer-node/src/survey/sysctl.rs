//! Reads the few network settings that decide a packet's fate.

use tracer_model::node::{Link, Sysctls};

const OF_EACH_LINK: [&str; 7] = [
    "accept_local",
    "arp_filter",
    "arp_ignore",
    "forwarding",
    "proxy_arp",
    "rp_filter",
    "src_valid_mark",
];

pub fn read_sysctls(links: &[Link]) -> Sysctls {
    let fixed = [
        "net/bridge/bridge-nf-call-iptables",
        "net/bridge/bridge-nf-call-ip6tables",
        "net/ipv4/ip_forward",
        "net/ipv4/vs/expire_nodest_conn",
        "net/ipv6/conf/all/forwarding",
        "net/netfilter/nf_conntrack_tcp_be_liberal",
    ];
    // A bridge's ports do no routing of their own.
    let routers = links
        .iter()
        .filter(|link| !link.loopback && link.master.is_none());
    let per_link = routers
        .map(|link| link.name.as_str())
        .chain(["all"])
        .flat_map(|link| OF_EACH_LINK.map(|name| format!("net/ipv4/conf/{link}/{name}")));
    let read = |path: String| {
        let value = std::fs::read_to_string(format!("/proc/sys/{path}")).ok()?;
        Some((path.into(), value.trim().parse().ok()?))
    };
    Sysctls(
        fixed
            .map(str::to_owned)
            .into_iter()
            .chain(per_link)
            .filter_map(read)
            .collect(),
    )
}
