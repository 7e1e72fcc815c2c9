//! kube-proxy is not writing its rules. Its absence proves nothing: k3s embeds it.

use tracer_model::node::{KubeProxy, Node};
use tracer_model::text::{Text, count, text};

use super::{no_endpoints, service_rules_missing};
use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, advice};

pub static CAUSE: Cause = Cause {
    id: "kube-proxy-not-syncing",
    manual: Manual {
        section: Section::OneNode,
        symptom: "The node has no Service rules, or old ones, though kube-proxy's health check \
            may pass.",
        evidence: "Its metrics record no finished sync, or failed ones, or its log says why it \
            cannot work. A missing kube-proxy is no evidence: k3s embeds it and Cilium replaces \
            it.",
        fix: "Give it a working configuration and a kubeconfig whose server the node can reach, \
            then restart it.",
    },
    rank: Rank::Component,
    traits: &[],
    explains: &[&service_rules_missing::CAUSE, &no_endpoints::CAUSE],
    checks: Checks {
        behind: Some(behind),
        node: Some(node),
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
