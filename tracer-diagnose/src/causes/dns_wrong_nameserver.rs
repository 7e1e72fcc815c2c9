//! A pod sends its queries somewhere other than to the cluster's DNS.

use std::net::IpAddr;

use tracer_model::net::{DNS_PORT, is_link_local};
use tracer_model::node::Node;
use tracer_model::record::{Answer, Role};
use tracer_model::text::{Text, text};

use crate::evidence::{Case, LookUpCase};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, Trait};
use crate::journey::Exchange;

pub static CAUSE: Cause = Cause {
    id: "dns-wrong-nameserver",
    manual: Manual {
        section: Section::Dns,
        symptom: "A pod resolves no cluster name, though the DNS Service is up.",
        evidence: "The pod's nameserver is not the DNS Service, which answers the same query from \
            the same pod. Or its nameservers disagree and it asks either, or its user may not read \
            resolv.conf and so asks 127.0.0.1.",
        fix: "Correct kubelet's clusterDNS, or the pod's dnsPolicy, and recreate the pod.",
    },
    rank: Rank::Client,
    traits: &[],
    explains: &[],
    checks: Checks {
        behind: Some(behind),
        node: Some(node),
        look_up: Some(look_up),
        ..Checks::NONE
    },
};

fn behind(case: &Case, consequence: &Finding) -> Option<Finding> {
    let (node, exchange, nameserver) = (case.node, case.exchange, case.exchange.server.ip());
    let means_nobody_is_there =
        (consequence.cause).is_any(&[Trait::NobodyThere, Trait::Symptom, Trait::Unexplained]);
    let is_for_the_cluster = case.expects_cluster_dns()
        || (exchange.role() == Some(Role::Main) && node.is_cluster_name(exchange.question()?.0));
    if !means_nobody_is_there || !is_for_the_cluster || is_proper(node, nameserver) {
        return None;
    }
    let control = case.with_role(Role::ClusterDns).find(|control| {
        control.origin == exchange.origin
            && control.server.ip() != nameserver
            && control.answer().is_some_and(Answer::resolves)
    })?;
    let summary = text!(
        "{} sends its queries to {nameserver}, but the cluster's DNS Service is {}.",
        case.client_name(),
        case.describe(control.server)
    );
    let finding = case
        .finding(&CAUSE, summary)
        .about(Subject::Address(nameserver))
        .in_pod(case.client_pod())
        .evidence([text!(
            "From the same place, {} answers.",
            control.server.ip()
        )]);
    Some(finding.fix(remedy(node, nameserver, control.server.ip())))
}

fn look_up(case: &LookUpCase, _: &[Finding]) -> Option<Finding> {
    let (record, run) = (case.record, case.failing_runs().next()?);
    let (mut shown, name) = (case.deciding(run)?, record.name.bare());
    let (summary, fix) = if let Some(user) = record.unreadable_by {
        (
            text!(
                "User {user} in {} may not read /etc/resolv.conf, so it sends its queries to {}.",
                record.source,
                shown.server.ip()
            ),
            text!(
                "Make that file, and /etc, readable to all in the image and on the node, and recreate the pod."
            ),
        )
    } else if let Some(good) = case.resolving_run().and_then(|run| case.deciding(run)) {
        let denies_it = |query: &&Exchange| {
            query.question() == good.question()
                && query.server != good.server
                && query.answer().is_some()
        };
        shown = case
            .queries_of(run)
            .find(denies_it)
            .filter(|it| !it.answer().is_some_and(Answer::resolves))?;
        let (wrong, right) = (shown.server.ip(), good.server.ip());
        let why = if run.resolver.is_musl() {
            "musl asks both and takes the first answer"
        } else {
            "`options rotate` has it ask them in turn"
        };
        (
            text!(
                "{} has the nameservers {right}, which knows {name}, and {wrong}, which does not; {why}.",
                record.source
            ),
            text!(
                "Take {wrong} out of the pod's dnsConfig, and let the cluster's DNS forward what it does not know."
            ),
        )
    } else {
        let (service, nameserver) = (case.service_named()?, shown.server.ip());
        let dns = (case.node.dns_service().into_iter().next())
            .filter(|_| !is_proper(case.node, nameserver) && shown.answer().is_some())?;
        (
            text!(
                "{} asks {nameserver} for the Service {service}, which only the cluster's DNS at {dns} knows.",
                record.source
            ),
            remedy(case.node, nameserver, dns),
        )
    };
    let shown = case.case(shown);
    let finding = (shown.finding(&CAUSE, summary).in_pod(shown.client_pod()))
        .likely_unless(!shown.exchange.packets.is_empty() && record.resolver.is_some())
        .about(Subject::Address(shown.exchange.server.ip()));
    Some(finding.fix(fix))
}

fn node(node: &Node) -> Option<Finding> {
    let nameserver = *node.kubelet_dns().first()?;
    let service = (node.dns_service().into_iter())
        .find(|service| service.is_ipv4() == nameserver.is_ipv4())?;
    let is_some_service = node
        .service_ports_at(nameserver)
        .any(|port| port.address.port() == DNS_PORT);
    let summary = text!(
        "kubelet gives pods the nameserver {nameserver}, but the cluster's DNS Service is {service}."
    );
    (!is_proper(node, nameserver) && !is_some_service)
        .then(|| Finding::on_node(node, &CAUSE, summary).fix(remedy(node, nameserver, service)))
}

/// A node-local cache is a proper nameserver too, and when it is down it is the one at fault.
fn is_proper(node: &Node, nameserver: IpAddr) -> bool {
    let is_on_the_node = !nameserver.is_loopback() && node.host.owns(nameserver);
    node.dns_service().contains(&nameserver) || is_on_the_node || is_link_local(nameserver)
}

fn remedy(node: &Node, wrong: IpAddr, right: IpAddr) -> Text {
    match (node.kubernetes.kubelet.as_ref()).filter(|kubelet| kubelet.cluster_dns.contains(&wrong))
    {
        Some(kubelet) => text!(
            "Set clusterDNS to {right} in {}, restart kubelet, and recreate the pods.",
            kubelet
                .config_path
                .as_ref()
                .map_or(text!("kubelet's flags"), Text::from)
        ),
        None => text!(
            "Check the pod's dnsPolicy and dnsConfig (a host-network pod needs ClusterFirstWithHostNet), \
             and that kubelet's clusterDNS is {right}. Then recreate the pod."
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::CAUSE;
    use crate::testing::*;

    const WRONG: SocketAddr = address([10, 96, 0, 99], 53);

    #[test]
    fn a_dead_nameserver_beside_a_dns_service_that_answers_proves_it() {
        let mut node = TestNode::a();
        node.query(CLIENT, WRONG).leaves();
        node.query(CLIENT, DNS_SERVICE)
            .role(Role::ClusterDns)
            .translated_to(COREDNS)
            .answered();
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Address(WRONG.ip()));
    }

    #[test]
    fn kubelets_setting_alone_makes_it_likely() {
        let mut node = TestNode::a();
        node.kubelet().cluster_dns = vec![WRONG.ip()];
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn a_node_local_cache_is_a_proper_nameserver() {
        let mut node = TestNode::a();
        node.kubelet().cluster_dns = vec![[169, 254, 20, 10].into()];
        node.verdict().assert_healthy();
    }
}
