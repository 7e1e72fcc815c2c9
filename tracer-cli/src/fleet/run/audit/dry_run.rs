//! What `check` would send, from the API alone.

use std::collections::BTreeMap;

use anyhow::Result;
use tracer_model::record::{Aim, ClusterFacts};
use tracer_model::text::{count, list, text};

use super::ring::Ring;
use super::trials::{Attempt, Planner, Scope, require_services, within};
use crate::fleet::api::Cluster;
use crate::fleet::run::plan::Plan;

/// A line for each client and address, and a sentence on the whole.
pub async fn dry_run(cluster: &Cluster, plan: &Plan) -> Result<(Vec<String>, String)> {
    let (request, intent) = (&plan.request, cluster.intent(None).await?);
    require_services(&intent, &request.namespaces)?;
    let nodes = plan.clients.iter().filter_map(|name| plan.node(name));
    let planner = Planner {
        ring: Ring::new(nodes.filter(|node| node.down.is_none()).collect()),
        services: within(&intent, &request.namespaces).collect(),
        readings: &BTreeMap::new(),
        facts: &ClusterFacts::default(),
    };
    let attempts = planner
        .plan(Scope::Everything, request.max_probes / 2)
        .attempts;
    let probes: usize = attempts
        .iter()
        .flat_map(|it| &it.errand)
        .map(|it| it.tries)
        .sum();
    let cut = attempts
        .iter()
        .filter(|attempt| attempt.errand.is_none())
        .count();
    let summary = text!(
        "That is {}, at most {} a second from each node{}. A node with no endpoint is tried at a \
         closed port of one of its pods. Failures are tried again and then traced, within {} in all.",
        count(probes, "probe"),
        request.probes_per_second,
        (cut > 0).then(|| text!(", and leaves out {cut} for --max-probes")),
        request.max_probes
    );
    Ok((
        attempts.iter().filter_map(describe).collect(),
        summary.to_string(),
    ))
}

fn describe(Attempt { trial, errand, .. }: &Attempt) -> Option<String> {
    let errand = errand.as_ref()?;
    let what = match trial.aim {
        _ if trial.is_of_dns() => "a query for a cluster name",
        Aim::Path => "a handshake, and a small and two full-size echoes",
        _ => "a handshake",
    };
    let server = trial.server.map_or(text!("its nameserver"), |it| {
        text!("{it}/{}", trial.protocol)
    });
    let line = text!(
        "{}{} → {server}{}: {what}{}",
        (!errand.is_from_the_node).then_some("a pod on "),
        trial.from,
        (!trial.services.is_empty()).then(|| text!(" ({})", list(&trial.services))),
        (errand.tries > 1).then(|| text!(", {} times", errand.tries))
    );
    Some(line.to_string())
}
