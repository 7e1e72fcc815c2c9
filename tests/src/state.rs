//! All that nettrace must leave as it found it.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};

use anyhow::{Result, ensure};
use socket2::{Domain, Socket, Type};

use crate::cluster::Lab;
use crate::host::Host;
use crate::machine;

/// Loading one of these changes what happens to packets, and can hide the fault.
const PACKET_MODULES: [&str; 4] = ["br_netfilter", "nf_conntrack", "nf_nat", "ip_vs"];
const SYSCTL_DIRECTORIES: [&str; 4] = ["bridge", "ipv4/conf/all", "ipv6/conf/all", "netfilter"];

/// One line for each fact.
pub struct State(BTreeSet<String>);

impl State {
    /// When `frozen`, the nftables rules may not change even for a moment, which forbids
    /// temporary tables.
    pub fn of(lab: &Lab, frozen: bool) -> Result<Self> {
        let mut facts = BTreeSet::new();
        for host in [&lab.node, &lab.client, &lab.local] {
            let nftables = match frozen {
                true => format!("nftables generation {}", host.enter(nftables_generation)?),
                false => host.run("nft --stateless list ruleset")?,
            };
            let text = [nftables, legacy_rules(host)?, host.enter(settings)?].join("\n");
            facts.extend(
                text.lines()
                    .map(|line| format!("{}: {}", host.hostname, line.trim())),
            );
        }
        let routing = lab
            .node
            .feed("ip -batch -", "route show table all\nrule show\n")?;
        // The kernel adds link-local routes by itself, some time after a link comes up.
        let lasting = routing
            .lines()
            .filter(|line| !line.contains("fe80:") && !line.contains("ff00:"));
        facts.extend(lasting.map(|line| line.replace(" linkdown", "")));
        if machine::is_guest() {
            let modules = fs::read_to_string("/proc/modules")?;
            let names = modules.lines().filter_map(|line| line.split(' ').next());
            let loaded = names.filter(|name| PACKET_MODULES.contains(name));
            facts.extend(loaded.map(|name| format!("module {name}")));
        }
        Ok(Self(facts))
    }

    pub fn ensure_same_as(&self, before: &Self) -> Result<()> {
        let added: Vec<_> = self.0.difference(&before.0).collect();
        let removed: Vec<_> = before.0.difference(&self.0).collect();
        ensure!(
            added.is_empty() && removed.is_empty(),
            "nettrace changed the node: added {added:#?}, removed {removed:#?}"
        );
        Ok(())
    }
}

/// Links, mounts and sysctls of the calling thread's namespaces.
fn settings() -> Result<String> {
    let mut text = fs::read_to_string("/proc/thread-self/mounts")?;
    for link in fs::read_dir("/sys/class/net")? {
        text += &format!("link {}\n", link?.file_name().display());
    }
    let directories = SYSCTL_DIRECTORIES.map(|name| fs::read_dir(format!("/proc/sys/net/{name}")));
    for entry in directories.into_iter().flatten().flatten() {
        let path = entry?.path();
        if let (false, Ok(value)) = (
            path.ends_with("nf_conntrack_count"),
            fs::read_to_string(&path),
        ) {
            text += &format!("{} = {value}", path.display());
        }
    }
    Ok(text)
}

/// Reads only where tables exist, since reading one would create it.
fn legacy_rules(host: &Host) -> Result<String> {
    let mut text = String::new();
    for ip in ["ip", "ip6"] {
        let tables = host.read(&format!("/proc/thread-self/net/{ip}_tables_names"));
        if tables.is_ok_and(|names| !names.is_empty()) {
            let saved = host.run(&format!("{ip}tables-legacy-save"))?;
            for line in saved.lines().filter(|line| !line.starts_with('#')) {
                let without_counters = line.rsplit_once(" [").filter(|_| line.starts_with(':'));
                text += &format!(
                    "{ip} {}\n",
                    without_counters.map_or(line, |(chain, _)| chain)
                );
            }
        }
    }
    Ok(text)
}

/// The number that every nftables transaction in this namespace increases. `nft` has no command
/// that prints it.
fn nftables_generation() -> Result<u32> {
    const GET_GENERATION: u16 = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETGEN) as u16;
    /// Past the netlink, nfnetlink and attribute headers.
    const ID_OFFSET: usize = 24;
    let netfilter = Some(libc::NETLINK_NETFILTER.into());
    let mut socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, netfilter)?;
    let mut request = [0; 20];
    request[..4].copy_from_slice(&20u32.to_ne_bytes());
    request[4..6].copy_from_slice(&GET_GENERATION.to_ne_bytes());
    request[6..8].copy_from_slice(&(libc::NLM_F_REQUEST as u16).to_ne_bytes());
    socket.write_all(&request)?;
    let mut reply = [0; 256];
    let length = socket.read(&mut reply)?;
    let is_error = reply[4..6] == (libc::NLMSG_ERROR as u16).to_ne_bytes();
    ensure!(
        length >= ID_OFFSET + 4 && !is_error,
        "the kernel gave no nftables generation"
    );
    Ok(u32::from_be_bytes(reply[ID_OFFSET..][..4].try_into()?))
}
