//! The kernel lacks something that kube-proxy's mode needs.

use tracer_model::node::Node;
use tracer_model::text::{list, text};

use super::{kube_proxy_not_syncing, no_endpoints, service_rules_missing};
use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section};

pub static CAUSE: Cause = Cause {
    id: "kernel-feature-missing",
    manual: Manual {
        section: Section::OneNode,
        symptom: "kube-proxy runs, but no Service works and CoreDNS never turns ready.",
        evidence: "The kernel refuses something that kube-proxy's mode needs, such as the \
            nftables expression `numgen`. One refused rule discards the whole sync. kube-proxy's \
            log is quoted.",
        fix: "Run kube-proxy in another mode, or use a kernel that has the feature.",
    },
    rank: Rank::Component,
    traits: &[],
    explains: &[
        &kube_proxy_not_syncing::CAUSE,
        &service_rules_missing::CAUSE,
        &no_endpoints::CAUSE,
    ],
    checks: Checks {
        behind: Some(behind),
        node: Some(node),
        ..Checks::NONE
    },
};

/// A sync with no endpoints in it needs no `numgen`, so such rules load and then go stale.
fn behind(case: &Case, consequence: &Finding) -> Option<Finding> {
    CAUSE
        .explains
        .contains(&consequence.cause)
        .then(|| node(case.node))?
}

fn node(node: &Node) -> Option<Finding> {
    let missing = Some(&node.missing_features).filter(|missing| !missing.is_empty())?;
    let proxy = node.kubernetes.kube_proxy.as_ref()?;
    let mode = proxy.mode.as_ref()?;
    let summary = text!(
        "This kernel lacks {}, which kube-proxy's {mode} mode needs, so its rules cannot load.",
        list(missing.iter().map(|feature| &feature.name))
    );
    let other_mode = if mode == "iptables" {
        "nftables"
    } else {
        "iptables"
    };
    let kernel = text!(
        "a kernel built with {} in which {} can load.",
        list(missing.iter().map(|feature| &feature.config)),
        list(missing.iter().map(|feature| &feature.module))
    );
    let fix = match node.lacks_the_other_mode {
        true => text!("This kernel cannot run {other_mode} mode either, so use {kernel}"),
        false => text!(
            "Run kube-proxy in {other_mode} mode (`mode: {other_mode}` in its configuration), or use {kernel}"
        ),
    };
    let finding = Finding::on_node(node, &CAUSE, summary)
        .evidence(missing.iter().map(|feature| feature.evidence.clone()))
        .evidence(kube_proxy_not_syncing::symptoms(proxy));
    Some(finding.fix(fix))
}

#[cfg(test)]
mod tests {
    use tracer_model::node::MissingFeature;
    use tracer_model::text::text;

    use super::CAUSE;
    use crate::testing::*;

    fn with_a_failing_proxy() -> TestNode {
        let mut node = TestNode::a();
        node.use_proxy(Proxy::Nothing);
        node.kube_proxy().sync_failures = Some(12);
        node.query(CLIENT, DNS_SERVICE).leaves();
        node
    }

    #[test]
    fn a_missing_feature_is_the_likely_reason_why_there_are_no_rules() {
        let mut node = with_a_failing_proxy();
        node.state.missing_features.push(MissingFeature {
            name: "statistic".into(),
            module: "xt_statistic".into(),
            config: "CONFIG_NETFILTER_XT_MATCH_STATISTIC".into(),
            evidence: text!("The kernel refuses it."),
        });
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn a_proxy_that_fails_on_a_complete_kernel_is_itself_at_fault() {
        with_a_failing_proxy()
            .verdict()
            .assert_cause(&kube_proxy_not_syncing::CAUSE, Likely);
    }
}
