//! What to say of the nodes that did not report.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use tracer_model::text::{HostName, Text, count, joined, list, text};

use super::dispatcher::Outcomes;
use crate::fleet::absence::Absence;

const EXEC_IS_TUNNELLED: &str = "Exec goes from the API server to each kubelet, and some clusters \
    (GKE, AKS) tunnel it through pods, which a broken pod network stops.";
const EXEC_NEEDS_WEBSOCKETS: &str = "Each proxy or gateway before the API server has to pass \
    WebSockets to pods/exec; kubectl may work where one does not, as it can also speak SPDY. Allow \
    them there, or use a kubeconfig that goes to the API server directly.";
const WITHOUT_EXEC: &str = "Without exec, use SSH: keep `sudo nettrace dns --watch --deep --write \
    server.capture` running on the backend's node from 10 s before until 10 s after `sudo nettrace \
    dns --write client.capture` on the client's (or `service TARGET` on both). Copy both here and \
    run `nettrace replay client.capture server.capture`.";
const MATCH_VERSIONS: &str = "Client and agents must be one version: use the agents' version here, \
    or `nettrace fleet install --image` this one. It says nothing about the cluster's network.";
const MAX_REASONS: usize = 3;

/// A run in which no node had a say could not run, and is not a verdict.
pub fn require_an_answer<T>(answers: &Outcomes<T>, namespace: &str) -> Result<()> {
    let is_telling = |outcome: &_| matches!(outcome, Ok(_) | Err(Absence::ResolvConfMissing(_)));
    if answers.values().any(is_telling) {
        return Ok(());
    }
    let absent = absences(answers);
    let refusal = absent.iter().find_map(|(_, absence)| match absence {
        Absence::Forbidden(why) => Some(why),
        _ => None,
    });
    if let Some(why) = refusal {
        bail!(
            "you may not exec into the agents: that takes `get` and `create` on pods/exec in \
             namespace {namespace}, and equals root on the nodes. The API server says: {why}"
        );
    }
    let mut nodes_by_reason = BTreeMap::<_, Vec<_>>::new();
    for (node, absence) in &absent {
        let nodes = nodes_by_reason.entry(Text::from(*absence)).or_default();
        nodes.push(node);
    }
    let reasons = nodes_by_reason.iter().take(MAX_REASONS);
    let reasons = reasons.map(|(why, nodes)| text!("{}: {why}.", list(nodes)));
    let more = nodes_by_reason.len().checked_sub(MAX_REASONS);
    let more = more.filter(|more| *more > 0);
    let more = more.map(|more| text!("And {}.", count(more, "more reason")));
    let sentences = reasons.chain(more).chain(advice(&absent));
    bail!("no node reported. {}", joined(sentences, " "))
}

pub fn absences<T>(outcomes: &Outcomes<T>) -> Vec<(&HostName, &Absence)> {
    let all = outcomes.iter();
    all.filter_map(|(node, outcome)| Some((node, outcome.as_ref().err()?)))
        .collect()
}

pub fn advice(absent: &[(&HostName, &Absence)]) -> impl Iterator<Item = Text> + use<> {
    let any = |is_it: fn(&Absence) -> bool| absent.iter().any(|(_, absence)| is_it(absence));
    let versions =
        any(|one| matches!(one, Absence::OtherVersion(_))).then(|| text!("{MATCH_VERSIONS}"));
    let obstacle = match any(|one| matches!(one, Absence::NoWebSocket(_))) {
        true => EXEC_NEEDS_WEBSOCKETS,
        false => EXEC_IS_TUNNELLED,
    };
    let route = any(Absence::is_of_exec).then(|| text!("{obstacle} {WITHOUT_EXEC}"));
    versions.into_iter().chain(route)
}
