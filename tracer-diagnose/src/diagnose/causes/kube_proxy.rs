//! Why kube-proxy's rules are missing. Its absence proves nothing: k3s embeds it.

use tracer_model::node::Node;
use tracer_model::text::{count, list};

use crate::diagnose::shell::kubectl;
use crate::diagnose::{Cause, Finding};

/// A kube-proxy younger than this may simply not have finished starting.
const START_UP_SECONDS: u64 = 5;

pub fn behind(node: &Node, consequence: &Finding) -> Option<Finding> {
    if consequence.cause == Cause::ServiceRulesMissing {
        return kernel_feature_missing(node).or_else(|| not_syncing(node));
    }
    // A sync with no endpoints in it needs no `numgen`, so such rules load and then go stale.
    kernel_feature_missing(node).filter(|_| consequence.cause == Cause::NoEndpoints)
}

pub fn kernel_feature_missing(node: &Node) -> Option<Finding> {
    let missing = Some(&node.missing_features).filter(|missing| !missing.is_empty())?;
    let proxy = node.kubernetes.kube_proxy.as_ref()?;
    let mode = proxy.mode.as_deref()?;
    let summary = format!(
        "This kernel lacks {}, which kube-proxy's {mode} mode needs, so its rules cannot load.",
        list(missing.iter().map(|feature| &feature.name))
    );
    let other_mode = if mode == "iptables" {
        "nftables"
    } else {
        "iptables"
    };
    let kernel = format!(
        "a kernel built with {} in which {} can load.",
        list(missing.iter().map(|feature| &feature.config)),
        list(missing.iter().map(|feature| &feature.module))
    );
    let fix = match node.lacks_the_other_mode {
        true => format!("This kernel cannot run {other_mode} mode either, so use {kernel}"),
        false => format!(
            "Run kube-proxy in {other_mode} mode (`mode: {other_mode}` in its configuration), or use {kernel}"
        ),
    };
    let finding = Finding::on_node(node, Cause::KernelFeatureMissing, summary).fix(fix);
    Some(
        finding
            .evidence(missing.iter().map(|feature| feature.evidence.clone()))
            .evidence(symptoms(node)),
    )
}

pub fn not_syncing(node: &Node) -> Option<Finding> {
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
    let logs = proxy
        .pod
        .as_deref()
        .map_or("its log".to_owned(), |pod| kubectl(pod, &["logs"], ""));
    let fix = format!(
        "Give kube-proxy a working configuration and a kubeconfig whose server this node can reach, then \
         restart it. Its health endpoint can say 200 meanwhile. Next: {logs} and \
         `kubectl -n kube-system get configmap kube-proxy -o yaml`"
    );
    Some(
        Finding::on_node(node, Cause::KubeProxyNotSyncing, summary.to_owned())
            .evidence(symptoms(node))
            .fix(fix),
    )
}

fn symptoms(node: &Node) -> Vec<String> {
    let Some(proxy) = &node.kubernetes.kube_proxy else {
        return Vec::new();
    };
    let never = (proxy.last_sync_seconds == Some(0.0))
        .then(|| "Its metrics record no finished sync.".to_owned());
    let failures = proxy.sync_failures.filter(|count| *count > 0);
    let failures =
        failures.map(|number| format!("Its metrics count {}.", count(number, "failed sync")));
    let quoted = proxy
        .complaints
        .iter()
        .map(|line| format!("kube-proxy's log: {line}"));
    never.into_iter().chain(failures).chain(quoted).collect()
}
