//! Reads Cilium's Services and policies from its pinned maps, and their names from its agent.
//!
//! None of this is an interface that Cilium keeps. So a map is read only if its name and its sizes
//! are those of a layout that was checked in the source: `path@commit` names a file of
//! cilium/cilium, or of a fork. A change of meaning within the same name and sizes would go
//! unnoticed, which is why a finding needs a second source to be proven.
//!
//! Maps are opened read-only, and the agent is sent only GETs. `cilium_events` is never opened: a
//! second reader would take the agent's place there, and silence Hubble.

mod agent;
mod balancer;
mod endpoint_policy;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod pins;
mod policy_maps;
mod service_names;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;

use tracer_model::net::Protocol;
use tracer_model::node::{EbpfDatapath, Flow, Node, ProgramOwner};
use tracer_model::text::{Text, text};

use self::agent::Agent;
use self::balancer::Balancer;
use self::pins::{Layout, Pins};
use self::policy_maps::PolicyMaps;
use crate::host::Root;
use crate::platform::MapKind;

/// bpf/lib/common.h@f3dd25f6 and bpf/lib/metrics.h@14289a46.
const METRICS: [Layout; 1] = [Layout::new("", MapKind::PerCpuHash, 8, 16)];

/// Adds what Cilium holds, with its rulings on `flows`. Maps outlive an uninstalled Cilium, so they
/// count only while one of its programs is attached.
pub fn add_to(node: &mut Node, root: &Root, flows: &[Flow]) {
    if !(node.host.links.iter()).any(|link| link.has_a_program_of(ProgramOwner::Cilium)) {
        return;
    }
    let (pins, agent) = (Pins::under(root), Agent::under(root));
    let mut datapath = EbpfDatapath {
        name: "Cilium".into(),
        drops: drops(&pins),
        ..EbpfDatapath::default()
    };
    // The agent is asked first, so that a Service which is made meanwhile does not seem unwritten.
    let listed = agent.get("/v1/service");
    node.gaps.extend(listed.is_none().then(|| {
        text!("Cilium's agent does not answer on its socket, so its Services and policies have no names here.")
    }));
    let unreadable = |what: &'static str, why: Text| text!("Cilium's {what} were not read: {why}.");
    match Balancer::open(&pins).and_then(|balancer| balancer.entries()) {
        Ok(entries) => {
            let (ports, unwritten) = service_names::name(entries, listed.unwrap_or_default(), node);
            (datapath.ports, datapath.unwritten_ports) = (Some(ports), unwritten);
        }
        Err(why) => node.gaps.push(unreadable("Services", why)),
    }
    let read_policies = PolicyMaps::open(&pins).and_then(|maps| {
        datapath.unknown_pods = maps.unknown_pods(node)?;
        for flow in flows {
            for (endpoint, mut ruling) in maps.rulings(*flow)? {
                endpoint_policy::describe(&mut ruling, endpoint, &agent);
                datapath.rulings.push(ruling);
            }
        }
        Ok(())
    });
    node.gaps
        .extend(read_policies.err().map(|why| unreadable("policies", why)));
    node.ebpf_datapath = Some(datapath);
}

/// Whether one of these Service ports has other backends now than `node` has for it. It costs a
/// few look-ups.
pub fn have_backends_changed(node: &Node, root: &Root, ports: &[(Protocol, SocketAddr)]) -> bool {
    let Ok(balancer) = Balancer::open(&Pins::under(root)) else {
        return false;
    };
    ports.iter().any(|&(protocol, address)| {
        let now = balancer.backends_of(protocol, address);
        now.is_some_and(|now| now != node.endpoints(protocol, address))
    })
}

fn drops(pins: &Pins) -> Option<BTreeMap<u8, u64>> {
    let map = pins.open("cilium_metrics", "", &METRICS).ok()??;
    let mut drops = BTreeMap::new();
    for key in tracer_model::text::sorted_set(map.keys().ok()?) {
        let per_cpu = map.get(&key).ok()?.unwrap_or_default();
        let packets = per_cpu
            .chunks_exact(16)
            .map(|counts| bytemuck::pod_read_unaligned::<u64>(&counts[..8]));
        let total: &mut u64 = drops.entry(key[0]).or_default();
        *total = packets.fold(*total, u64::saturating_add);
    }
    // That code counts what was forwarded.
    drops.remove(&0);
    Some(drops)
}

fn cannot_read(error: io::Error) -> Text {
    text!("a map cannot be read: {error}")
}
