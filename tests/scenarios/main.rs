//! What nettrace must say about each fault, and about each thing that only looks like one.

mod across;
mod blind_spots;
mod bridge;
mod cilium;
mod cleanup;
mod conntrack;
mod coverage;
mod datapaths;
mod doctor;
mod encryption;
mod endings;
mod engines;
mod everything;
mod external;
mod firewall;
mod functions;
mod host_ports;
mod identity;
mod ipvs;
mod journeys;
mod kube_proxy;
mod kubelet;
mod large;
mod legs;
mod limits;
mod listeners;
mod look_ups;
mod monitor;
mod neighbours;
mod noise;
mod output;
mod overload;
mod packets;
mod picking;
mod policies;
mod policy_routing;
mod probing;
mod promiscuous;
mod refusals;
mod resolving;
mod restricted;
mod routing;
mod second_interfaces;
mod services;
mod sources;
mod targets;
mod tunnels;
mod turmoil;
mod unexplained;
mod urls;
mod watching;

use std::process::ExitCode;

fn main() -> anyhow::Result<ExitCode> {
    let groups = [
        journeys::scenarios(),
        bridge::scenarios(),
        services::scenarios(),
        external::scenarios(),
        listeners::scenarios(),
        firewall::scenarios(),
        policies::scenarios(),
        engines::scenarios(),
        routing::scenarios(),
        policy_routing::scenarios(),
        neighbours::scenarios(),
        second_interfaces::scenarios(),
        host_ports::scenarios(),
        encryption::scenarios(),
        conntrack::scenarios(),
        resolving::scenarios(),
        look_ups::scenarios(),
        targets::scenarios(),
        urls::scenarios(),
        identity::scenarios(),
        legs::scenarios(),
        kubelet::scenarios(),
        kube_proxy::scenarios(),
        datapaths::scenarios(),
        cilium::scenarios(),
        unexplained::scenarios(),
        sources::scenarios(),
        probing::scenarios(),
        watching::scenarios(),
        everything::scenarios(),
        functions::scenarios(),
        monitor::scenarios(),
        picking::scenarios(),
        noise::scenarios(),
        endings::scenarios(),
        across::scenarios(),
        tunnels::scenarios(),
        blind_spots::scenarios(),
        packets::scenarios(),
        turmoil::scenarios(),
        overload::scenarios(),
        doctor::scenarios(),
        output::scenarios(),
        cleanup::scenarios(),
        promiscuous::scenarios(),
        refusals::scenarios(),
        ipvs::scenarios(),
        limits::scenarios(),
        large::scenarios(),
        // Last, because it ends by locking the guest's kernel down for good.
        restricted::scenarios(),
    ];
    let scenarios: Vec<_> = groups.into_iter().flatten().collect();
    lab::harness::run(&scenarios, vec![coverage::test(&scenarios)])
}
