//! Reads the few network settings that decide a packet's fate.

use std::fs::File;
use std::io::Read;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use tracer_model::node::{Link, Sysctls};

/// No diagnosis asks these of a pod.
const OF_THE_NODE: [&str; 6] = [
    "net/bridge/bridge-nf-call-iptables",
    "net/bridge/bridge-nf-call-ip6tables",
    "net/ipv4/ip_forward",
    "net/ipv4/vs/expire_nodest_conn",
    "net/ipv6/conf/all/forwarding",
    "net/netfilter/nf_conntrack_tcp_be_liberal",
];

const LINKS: &str = "net/ipv4/conf";
const OF_EACH_LINK: [&str; 7] = [
    "accept_local",
    "arp_filter",
    "arp_ignore",
    "forwarding",
    "proxy_arp",
    "rp_filter",
    "src_valid_mark",
];

pub fn add_node_settings(sysctls: &mut Sysctls) {
    let read = |path: &str| {
        let file = File::open(format!("/proc/sys/{path}")).ok()?;
        Some((path.into(), number_in(file)?))
    };
    sysctls.0.extend(OF_THE_NODE.into_iter().filter_map(read));
}

pub fn read_link_settings(links: &[Link]) -> Sysctls {
    // A path through `/proc/sys/net` is compared with that of every other namespace, so the
    // directory is looked up only once.
    let Ok(directory) = File::open(format!("/proc/sys/{LINKS}")) else {
        return Sysctls::default();
    };
    // A bridge's ports do no routing of their own.
    let routers = links
        .iter()
        .filter(|link| !link.loopback && link.master.is_none());
    let paths = routers
        .map(|link| link.name.as_str())
        .chain(["all"])
        .flat_map(|link| OF_EACH_LINK.map(|name| format!("{link}/{name}")));
    let read = |path: String| {
        let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC;
        let file = openat(&directory, path.as_str(), flags, Mode::empty()).ok()?;
        Some((format!("{LINKS}/{path}").into(), number_in(file.into())?))
    };
    Sysctls(paths.filter_map(read).collect())
}

/// The kernel gives a number in one read, where `read_to_string` makes four calls.
fn number_in(mut file: File) -> Option<i64> {
    let mut text = [0; 32];
    let len = file.read(&mut text).ok()?;
    str::from_utf8(&text[..len]).ok()?.trim().parse().ok()
}
