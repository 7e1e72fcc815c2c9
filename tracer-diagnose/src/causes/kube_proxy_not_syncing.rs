//! kube-proxy is not writing its rules. Its absence proves nothing: k3s embeds it.

use tracer_model::node::{KubeProxy, Node};
use tracer_model::record::{Difference, Lag, NodeBehind};
use tracer_model::text::{Text, count, text};

use super::{no_endpoints, service_hijacked, service_rules_missing};
use crate::evidence::{Api, Asked, Case};
use crate::finding::{Cause, Checks, Confidence, Finding, Manual, Rank, Section, Trait, advice};

pub static CAUSE: Cause = Cause {
    id: "kube-proxy-not-syncing",
    manual: Manual {
        section: Section::OneNode,
        symptom: "The node has no Service rules, or old ones, though kube-proxy's health check \
            may pass.",
        evidence: "Its metrics record no finished sync, or failed ones, or its log says why it \
            cannot work. The fleet also finds a node whose rules stay behind the API's \
                   endpoints, and one that lacks the kube-proxy which the others have. On one node \
                   alone a missing kube-proxy is no evidence: k3s embeds it and Cilium replaces it.",
        fix: "Give it a working configuration and a kubeconfig whose server the node can reach, \
            then restart it.",
    },
    rank: Rank::Component,
    traits: &[],
    explains: &[&service_rules_missing::CAUSE, &no_endpoints::CAUSE],
    checks: Checks {
        behind: Some(behind),
        node: Some(node),
        api: Some(api),
        cluster: Some(cluster),
        ..Checks::NONE
    },
};

/// A kube-proxy younger than this may simply not have finished starting.
const START_UP_SECONDS: u64 = 5;

fn behind(case: &Case, consequence: &Finding) -> Option<Finding> {
    (consequence.cause == &service_rules_missing::CAUSE).then(|| node(case.node))?
}

fn node(node: &Node) -> Option<Finding> {
    let proxy = node.kubernetes.kube_proxy.as_ref()?;
    let has_had_time = proxy
        .uptime_seconds
        .is_none_or(|seconds| seconds >= START_UP_SECONDS);
    let never_synced = proxy.last_sync_seconds == Some(0.0) && has_had_time;
    let wrote_nothing =
        node.services().mode.is_none() && proxy.sync_failures.is_some_and(|count| count > 0);
    if !never_synced && !wrote_nothing && proxy.complaints.is_empty() {
        return None;
    }
    let summary = match (proxy.running, never_synced) {
        (false, _) => {
            "kube-proxy has stopped with an error, so Service rules are not being written."
        }
        (true, true) => {
            "kube-proxy is running but has never completed a sync, so it has written no Service rules."
        }
        (true, false) => "kube-proxy is failing to sync, so Service rules are not being written.",
    };
    let logs = proxy.pod.as_ref().map_or(text!("its log"), advice::logs);
    let finding = Finding::on_node(node, &CAUSE, text!("{summary}")).evidence(symptoms(proxy));
    Some(finding.fix(text!(
        "Give kube-proxy a working configuration and a kubeconfig whose server this node can reach, then \
         restart it. Its health endpoint can say 200 meanwhile. Next: {logs} and \
         `kubectl -n kube-system get configmap kube-proxy -o yaml`"
    )))
}

fn cluster(api: &Api) -> Vec<Finding> {
    api.facts
        .nodes_behind()
        .filter(|it| it.datapath.is_none())
        .map(stays_behind)
        .collect()
}

fn api(seen: &Finding, asked: &Asked) -> Option<Finding> {
    let behind = asked
        .api
        .behind(asked.translator())
        .filter(|it| it.datapath.is_none())?;
    because_it_is_behind(stays_behind(behind), seen, asked)
}

fn stays_behind(behind: &NodeBehind) -> Finding {
    let NodeBehind { node, seconds, .. } = behind;
    let (proxy, services) = (
        behind.kube_proxy.as_ref(),
        count(behind.services, "Service"),
    );
    let is_running = proxy.is_some_and(|it| it.running);
    let summary = match (behind.is_stopped, behind.services) {
        (true, 0) => text!(
            "kube-proxy is not running on {node}. The rules that it left still match the API, and will not follow the next change."
        ),
        (true, _) => text!(
            "kube-proxy is not running on {node}, whose rules are out of date for {services}."
        ),
        (false, _) if is_running => {
            text!("kube-proxy on {node} stays behind the API on {services}.")
        }
        (false, _) => text!("The rules on {node} stay behind the API on {services}."),
    };
    let pod = proxy.and_then(|proxy| proxy.pod.as_ref());
    let next = pod.map_or_else(|| advice::system_pods_on(node), advice::logs);
    let fix = match (
        behind.is_stopped,
        proxy.is_some_and(|it| !it.complaints.is_empty()),
    ) {
        (true, _) => text!("Find out why it stopped, and start it again. Next: {next}"),
        (false, false) if !is_running => text!(
            "No kube-proxy process runs there. If another program embeds it, as k3s does, see that it \
     reaches the API server, and restart it. If not, start kube-proxy. Next: {next}"
        ),
        (false, true) => text!("Mend what its log complains of, and restart it. Next: {next}"),
        (false, false) => text!(
            "It is hung, or cut off from the API server, which it does not log by default. See that \
             {node} reaches the server in its kubeconfig, and restart it. Next: {next}"
        ),
    };
    let age = (behind.services > 0).then(|| text!("The API has had that for {seconds} s or more."));
    (Finding::at(node, &CAUSE, summary).evidence(lags(behind).chain(age)))
        .evidence(proxy.into_iter().flat_map(symptoms))
        .fix(fix)
}

pub(super) fn lags(behind: &NodeBehind) -> impl Iterator<Item = Text> {
    behind.lags.iter().map(
        |Lag {
             difference,
             service,
             protocol,
             address,
         }| {
            let port = text!(
                "{address}/{protocol}{}",
                service.as_ref().map(|name| text!(" ({name})"))
            );
            match difference {
                Difference::StaleEndpoint(it) => {
                    text!("It sends {port} to {it}, which is none of its endpoints.")
                }
                Difference::MissingPort => text!("It has nothing for {port}."),
                Difference::MissingEndpoint(it) => {
                    text!("It never sends {port} to {it}, which is ready.")
                }
                Difference::ExtraPort => {
                    text!("It still serves {port}, which the API no longer has.")
                }
            }
        },
    )
}

/// `root` with `seen` as its consequence, if the request went by what the node has wrong.
pub(super) fn because_it_is_behind(
    root: Finding,
    seen: &Finding,
    asked: &Asked,
) -> Option<Finding> {
    let (port, request) = asked.port().zip(asked.request.as_ref())?;
    let lagging = &asked.api.facts.comparison.as_ref()?.services;
    let backend = request.backend;
    let is_its_doing = match backend == request.server {
        _ if seen.cause.rank == Rank::Component && seen.cause != &CAUSE => false,
        true if seen.cause == &no_endpoints::CAUSE && port.endpoints.is_empty() => false,
        true => {
            !seen.cause.is(Trait::ByARule)
                && (lagging.contains(&port.service) || asked.is_a_node_port())
        }
        false => {
            lagging.contains(&port.service)
                && !port.endpoints.contains(&backend)
                && !backend.ip().is_loopback()
                && seen.cause != &service_hijacked::CAUSE
        }
    };
    let what = match backend == request.server {
        true => text!(
            "The request for {} was given to none of the endpoints of {}.",
            request.server,
            port.service
        ),
        false => text!(
            "The request for {} went to {backend}, which {} no longer has.",
            request.server,
            port.service
        ),
    };
    // A translation is seen, whatever became of the packet after it.
    let is_proven = backend != request.server || seen.confidence == Confidence::Proven;
    let confidence = if is_proven {
        Confidence::Proven
    } else {
        Confidence::Likely
    };
    is_its_doing.then(|| {
        Finding { confidence, ..root }.behind(Finding {
            summary: what,
            ..seen.clone()
        })
    })
}

pub(super) fn symptoms(proxy: &KubeProxy) -> impl Iterator<Item = Text> {
    let never = (proxy.last_sync_seconds == Some(0.0))
        .then(|| text!("Its metrics record no finished sync."));
    let failures = proxy.sync_failures.filter(|failures| *failures > 0);
    let failures =
        failures.map(|failures| text!("Its metrics count {}.", count(failures, "failed sync")));
    let quoted = proxy
        .complaints
        .iter()
        .map(|line| text!("kube-proxy's log: {line}"));
    never.into_iter().chain(failures).chain(quoted)
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn never_synced_in(uptime_seconds: u64) -> Verdict {
        let mut node = TestNode::a();
        node.use_proxy(Proxy::Nothing);
        node.kube_proxy().last_sync_seconds = Some(0.0);
        node.kube_proxy().uptime_seconds = Some(uptime_seconds);
        node.query(CLIENT, DNS_SERVICE).leaves();
        node.verdict()
    }

    #[test]
    fn a_proxy_that_never_synced_is_the_likely_reason_why_there_are_no_rules() {
        never_synced_in(600).assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn one_that_has_only_just_started_is_not_blamed() {
        never_synced_in(1).assert_cause(&service_rules_missing::CAUSE, Likely);
    }

    #[test]
    fn failed_syncs_that_it_got_over_are_harmless() {
        let mut node = TestNode::a();
        node.kube_proxy().sync_failures = Some(3);
        node.verdict().assert_healthy();
    }
}
