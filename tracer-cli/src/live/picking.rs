//! Picks the pods to probe from, when the operator named none.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::Duration;

use tracer_model::node::{MissingWiring, Namespace};
use tracer_model::record::Note;
use tracer_model::text::{Text, text};
use tracer_node::probe::Source;
use tracer_node::survey::Survey;

use super::source::{Sources, of_node, of_pod};

/// Two are enough to cover a bridged and a routed path, or two bridges.
const MAX_PICKED: usize = 2;
/// Past this age, a pod that is not fully wired has a fault.
const START_UP: Duration = Duration::from_secs(60);
const MAX_NOTES: usize = 8;

pub fn no_client_pod() -> Text {
    text!("No client pod runs here, so the probes were sent from the node itself.")
}

/// `servers` are the backends, and `suits` says whether a pod would make a real client.
pub fn pick(
    survey: &Survey,
    servers: &[SocketAddr],
    suits: impl Fn(&Namespace) -> bool,
) -> Sources {
    let node = &survey.node;
    let is_a_server = |pod: &Namespace| servers.iter().any(|server| pod.owns(server.ip()));
    // A container on a macvlan may be Docker's, and no client of the cluster.
    let is_of_the_cluster = |pod: &Namespace| {
        node.port_of(pod.id).is_some()
            || (pod.resolv_conf.as_ref()).is_some_and(|file| file.cluster_domain().is_some())
    };
    let mut pods: Vec<_> = node
        .pods
        .iter()
        .filter(|pod| {
            pod.sandbox.is_none() && !is_a_server(pod) && suits(pod) && is_of_the_cluster(pod)
        })
        .collect();
    let mut sources = Sources {
        notes: pass_over_the_unwired(survey, &mut pods),
        ..Sources::default()
    };
    // Beside a backend is where a bridge can go wrong, and a mesh would answer in the Service's place.
    let servers_here = node.pods.iter().filter(|pod| is_a_server(pod));
    let servers_wirings: Vec<_> = servers_here.map(|pod| node.wiring_of(pod.id)).collect();
    pods.sort_by_cached_key(|pod| {
        (
            pod.rules.redirects().is_some(),
            !servers_wirings.contains(&node.wiring_of(pod.id)),
            pod.resolv_conf.is_none(),
        )
    });

    let mut wirings = Vec::new();
    for (pod, source) in pods
        .into_iter()
        .filter_map(|pod| Some((pod, of_pod(survey, pod, true)?)))
    {
        let wiring = node.wiring_of(pod.id);
        let is_wanted =
            wirings.is_empty() || (!wirings.contains(&wiring) && pod.rules.redirects().is_none());
        if is_wanted && wirings.len() < MAX_PICKED {
            wirings.push(wiring);
            sources.chosen.push(source);
        } else {
            sources.spares.push(source);
        }
    }
    // Policies go by Kubernetes namespace, so a spare from another one stands the better chance.
    let namespace_of = |source: &Source| source.name.split('/').next().map(str::to_owned);
    let mut tried: HashSet<_> = sources.chosen.iter().map(namespace_of).collect();
    let (fresh, stale): (Vec<_>, Vec<_>) =
        (sources.spares.drain(..)).partition(|spare| tried.insert(namespace_of(spare)));
    sources.spares = [fresh, stale].concat();
    sources.last_resort = of_node(survey, true);
    if !sources.chosen.is_empty() {
        let names = sources.chosen.iter().map(|source| source.name.clone());
        sources.notes.push(Note::Picked(names.collect()));
    } else {
        sources.notes.push(no_client_pod().into());
        sources.chosen.extend(sources.last_resort.take());
    }
    sources
}

/// Removes the pods that are still being wired, and returns a note on them. Where no pod is
/// wired, that is the fault itself, and those that run a program stay.
fn pass_over_the_unwired(survey: &Survey, pods: &mut Vec<&Namespace>) -> Vec<Note> {
    let node = &survey.node;
    let is_any_wired = pods.iter().any(|pod| node.missing_wiring(pod).is_none());
    let is_starting = |pod: &Namespace| {
        let mut programs = (survey.processes.iter())
            .filter(|process| process.netns == pod.id && !process.is_sandbox());
        programs.all(|program| is_any_wired && program.uptime().is_none_or(|age| age < START_UP))
    };
    let mut notes = Vec::new();
    pods.retain(|pod| {
        let missing = node
            .missing_wiring(pod)
            .filter(|missing| *missing == MissingWiring::Address || is_starting(pod));
        notes.extend(missing.map(|missing| {
            Note::from(text!(
                "{} was passed over, as it is starting or ending: {missing}.",
                pod.name
            ))
        }));
        missing.is_none()
    });
    notes.truncate(MAX_NOTES);
    notes
}
