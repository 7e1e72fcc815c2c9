//! Kernel-wide tables that are full.

use std::net::SocketAddr;

use anyhow::Result;
use lab::cluster::Lab;
use lab::host::Host;
use lab::scenario::Scenario;
use lab::server::{bind, connect};
use lab::wiring::UPLINK;
use socket2::Type;

const ENTRIES: u8 = 64;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken("conntrack-full", conntrack_table_is_full).with_the_guest_as_node(),
        Scenario::broken("neighbour-table-full", neighbour_table_is_full)
            .ipv4_only()
            .with_the_guest_as_node(),
    ]
}

/// A limit that is lowered until dropped, since later scenarios share the kernel.
struct Lowered<'a> {
    node: &'a Host,
    name: &'a str,
    before: String,
}

impl<'a> Lowered<'a> {
    fn new(node: &'a Host, name: &'a str) -> Result<Self> {
        let before = node.read(&format!("/proc/sys/{}", name.replace('.', "/")))?;
        node.sysctl(name, &ENTRIES.to_string())?;
        Ok(Self { node, name, before })
    }
}

impl Drop for Lowered<'_> {
    fn drop(&mut self) {
        let _ = self.node.sysctl(self.name, &self.before);
    }
}

/// Established connections are the entries that the kernel will not evict to make room.
fn conntrack_table_is_full(lab: &mut Lab) -> Result<()> {
    let address = SocketAddr::new(lab.local.ip(), 6379);
    let listener = bind(&lab.local, address, Type::STREAM)?;
    listener.listen(ENTRIES.into())?;
    lab.node.run("conntrack --flush")?;
    let _connections: Vec<_> = lab
        .client
        .enter(|| (0..ENTRIES).map(|_| Ok(connect(address)?)).collect())?;
    let _limit = Lowered::new(&lab.node, "net.netfilter.nf_conntrack_max")?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_mentions("nf_conntrack_max")?;
    report.offers_a_fix()
}

/// Entries that are still reachable cannot be evicted either.
fn neighbour_table_is_full(lab: &mut Lab) -> Result<()> {
    for host in [&lab.node, &lab.client, &lab.local] {
        host.pin_neighbours()?;
    }
    lab.node
        .sysctl("net.ipv4.neigh.eth0.base_reachable_time_ms", "3600000")?;
    let neighbour = |index| {
        let address = lab.plan.lan(lab.family(), 0, 100 + index);
        format!(
            "neighbour add {address} lladdr 02:00:00:00:aa:{index:02x} dev {UPLINK} nud reachable\n"
        )
    };
    let forget_the_server = format!(
        "neighbour delete {} dev {}\n",
        lab.local.ip(),
        lab.local.veth
    );
    lab.node
        .configure(&((0..ENTRIES).map(neighbour).collect::<String>() + &forget_the_server))?;
    let _soft = Lowered::new(&lab.node, "net.ipv4.neigh.default.gc_thresh2")?;
    let _hard = Lowered::new(&lab.node, "net.ipv4.neigh.default.gc_thresh3")?;
    // Once resolved, the server's entry stays whatever the limit.
    let report = lab.diagnose(&lab.dns().with_irreversible_fix())?;
    report.finding_mentions("gc_thresh3")?;
    report.offers_a_fix()
}
