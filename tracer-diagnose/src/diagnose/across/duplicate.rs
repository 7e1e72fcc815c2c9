//! Two nodes hand out addresses from one pod range.

use std::net::IpAddr;

use ipnet::IpNet;
use tracer_model::text::{list, sorted_set};

use super::{Atlas, Station, Stop};
use crate::diagnose::{Cause, Finding};

/// From the nodes' settings alone.
pub fn duplicates(atlas: &Atlas) -> Vec<Finding> {
    let subnets = atlas.pod_subnets().into_iter();
    let mut findings: Vec<_> = subnets
        .filter_map(|one| contested(atlas, one.addr()))
        .collect();
    findings.dedup_by(|one, other| one.summary == other.summary);
    findings
}

/// The duplicate range that sent this exchange astray, if one did.
pub(super) fn behind(consequence: &Finding, stops: &[Stop], atlas: &Atlas) -> Option<Finding> {
    let last = stops.last()?;
    let caller = last
        .leg
        .request_in
        .as_ref()
        .map(|came| came.tuple.source.ip());
    [Some(last.leg.backend.ip()), caller]
        .into_iter()
        .flatten()
        .find_map(|address| in_place_of(consequence, last.station, address, atlas))
}

/// The packet was last seen on `here`, while another node that claims its range has a pod at
/// `address`.
pub fn in_place_of(
    consequence: &Finding,
    here: &Station,
    address: IpAddr,
    atlas: &Atlas,
) -> Option<Finding> {
    let went_astray = matches!(
        consequence.cause,
        Cause::EndpointUnreachable
            | Cause::NoListener
            | Cause::PacketDropped
            | Cause::RpFilterDrop
            | Cause::TunnelWrongPeer
            | Cause::UnansweredBeyondNode
            | Cause::UnderlayLoss
    );
    let finding = went_astray.then(|| contested(atlas, address))??;
    let (_, other) = atlas
        .claims_on(address)
        .find(|(_, other)| !other.is_same_node(here) && other.pod_addresses.contains(&address))?;
    let evidence = format!("A pod on {} has the address {address}.", other.name);
    let place = consequence.place.clone();
    Some(
        Finding { place, ..finding }
            .evidence([evidence])
            .behind(consequence.clone()),
    )
}

fn contested(atlas: &Atlas, address: IpAddr) -> Option<Finding> {
    let claims: Vec<_> = atlas.claims_on(address).collect();
    let nodes = sorted_set(claims.iter().map(|(_, station)| station.identity()));
    let range: IpNet = claims.last().filter(|_| nodes.len() > 1)?.0;
    let names: Vec<_> = nodes.iter().map(|(name, ..)| *name).collect();
    let summary = format!(
        "{} give their pods addresses from the same range, {range}, so each takes the other's pods \
         for its own.",
        list(&names)
    );
    let finding = Finding::at(names[0], Cause::PodCidrDuplicate, summary).about(range);
    Some(finding.fix(
        "Compare each node's bridge with `kubectl get nodes -o \
         custom-columns=NAME:.metadata.name,RANGE:.spec.podCIDR`. A node that rejoined often keeps \
         its old bridge: drain it, delete the bridge and the CNI's leases, and restart the CNI's agent.",
    ))
}
