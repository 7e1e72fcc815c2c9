//! The `ip rule` that would send a pod's packets out on their own interface is gone.

use std::net::IpAddr;

use ipnet::IpNet;
use tracer_model::node::{Link, Namespace, Node, Route, RoutingRule, Way};
use tracer_model::text::{Text, text};

use crate::evidence::{Case, Passage};
use crate::finding::shell::{command, words};
use crate::finding::{Cause, Change, Checks, Confidence, Finding, Manual, Rank, Section, Subject};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "policy-route-missing",
    manual: Manual {
        section: Section::Routes,
        symptom: "Some pods reach nothing beyond their node, on a node with several interfaces.",
        evidence: "The request left by the main table with the pod's own address and got no \
            reply, while the node's own is answered. Another interface has a table of its own, \
            and no rule sends this pod there. A node seldom records which interface an address \
            belongs to, so this is likely only where a subnet or a neighbouring pod's rule shows \
            it. It is proven if the kernel's own rule for the main or the local table is gone.",
        fix: "Recreate the pod, so that the CNI adds the rule again. Keep systemd-networkd from \
            deleting rules with ManageForeignRoutingPolicyRules=no.",
    },
    rank: Rank::Inference,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        behind: Some(behind),
        node: Some(node),
        ..Checks::NONE
    },
};

/// AWS gives an interface its addresses in blocks of this size, if not one by one.
const DELEGATED_PREFIX_LEN: u8 = 28;

fn failure(case: &Case) -> Option<Finding> {
    without_the_main_table(case).or_else(|| by_the_wrong_interface(case))
}

/// A node that does not know its own addresses answers no neighbour look-up either.
fn behind(case: &Case, consequence: &Finding) -> Option<Finding> {
    let host = &case.node.host;
    let misses_the_node =
        |passage: &Passage| passage.here.id == host.id && host.owns(passage.destination());
    let is_hurt =
        case.solicitation().is_some() || case.failed_passages().iter().any(misses_the_node);
    let ipv6 = case.exchange.client.is_ipv6();
    (is_hurt && consequence.rule.is_none()).then(|| {
        without_the_local_table(host, ipv6, |summary| {
            case.finding(&CAUSE, summary).in_pod(None)
        })
    })?
}

fn node(node: &Node) -> Option<Finding> {
    let mut in_use = node
        .host
        .routable_addresses()
        .map(|address| address.is_ipv6());
    in_use.find_map(|ipv6| {
        without_the_local_table(&node.host, ipv6, |summary| {
            Finding::on_node(node, &CAUSE, summary)
        })
    })
}

fn without_the_local_table(
    host: &Namespace,
    ipv6: bool,
    start: impl FnOnce(Text) -> Finding,
) -> Option<Finding> {
    if host
        .routing_rules(ipv6)
        .any(|rule| rule.table() == Some(Route::LOCAL_TABLE))
    {
        return None;
    }
    let summary = text!(
        "{} has no ip rule `lookup local`, so it does not take what is sent to its own addresses.",
        host.name
    );
    let restored = Change::ip_add("rule", ipv6, &words!["lookup", "local", "priority", 100]);
    Some(start(summary).about(Subject::WholeNode).changes([restored]).fix(
        "Restore the kernel's own rule. Cilium and AWS's plugin move it from priority 0, and systemd-networkd \
         then deletes it as foreign unless ManageForeignRoutingPolicyRules=no.",
    ))
}

fn without_the_main_table(case: &Case) -> Option<Finding> {
    let passages = case.passages_in_question();
    let passage = passages.iter().find(|it| it.choice.way == Way::NoRoute)?;
    let (here, destination) = (passage.here, passage.destination());
    let route = here.route_to(destination)?;
    let summary = text!(
        "{} has a route to {destination}, but no ip rule that would consult the main table for it.",
        here.name
    );
    let words = words!["lookup", "main", "priority", 32766];
    let restored = (here.id == case.node.host.id)
        .then(|| Change::ip_add("rule", destination.is_ipv6(), &words));
    let finding = (case.finding(&CAUSE, summary))
        .about(Subject::Host(here.name.clone()))
        .evidence([text!("The route is `{}`.", here.show_route(route))]);
    Some(
        finding
            .fix("Restore the kernel's own rule, and find what flushed the rules.")
            .changes(restored),
    )
}

fn by_the_wrong_interface(case: &Case) -> Option<Finding> {
    let (node, exchange, host) = (case.node, case.exchange, &case.node.host);
    let (pod, exit) = (case.client_pod()?, case.bare_exit()?);
    let is_by_main = |it: &Passage| it.here.id == host.id && it.choice.rule.is_none();
    if case.fate.outcome != Outcome::Left
        || !exchange.left_unmasqueraded(node)
        || case.answers_the_node(exchange.backend()) == Some(false)
        || !case.passages_in_question().iter().any(is_by_main)
    {
        return None;
    }
    let address = exchange.client.ip();
    let mut tables: Vec<_> = own_tables(host, address, exit).collect();
    tables.sort_by_key(|(route, link)| belonging(host, address, (route, link), exit).is_none());
    let (route, link) = *tables.first()?;
    let sign = belonging(host, address, (route, link), exit);
    let is_for_a_pod = exchange.is_translated() || node.is_pod_address(exchange.backend().ip());
    if sign.is_none() && !(is_for_a_pod && case.answers_the_node(exchange.backend())?) {
        return None;
    }
    let table = Route::table_name(route.table);
    let (confidence, doubt) = match sign {
        Some(_) => (Confidence::Likely, "as"),
        None => (Confidence::Possible, "and"),
    };
    let summary = text!(
        "The request of {} left on {} and got no reply, {doubt} no ip rule sends its address, {address}, to table {table} and {}.",
        pod.name,
        exit.name,
        link.name
    );
    let sign = sign.unwrap_or_else(|| {
        text!(
            "That is the fault if {address} is an address of {}, which this node does not record. If it is one of {}, look beyond the node.",
            link.name, exit.name
        )
    });
    let from_the_node = (case.answers_the_node(exchange.backend()))
        .map(|_| text!("The same probe from the node's own address is answered."));
    let rule = command(&words![
        "ip", "rule", "add", "from", address, "lookup", table, "priority", 1536
    ])?;
    let finding = (case.finding(&CAUSE, summary).at_most(confidence))
        .about(Subject::Address(address))
        .evidence([
            sign,
            text!("Table {table} has `{}`.", host.show_route(route)),
        ])
        .evidence(from_the_node);
    Some(finding.fix(text!(
        "Ask the cloud which interface has {address}: it drops what leaves by another. If that is {}, \
         recreate the pod, or add `{rule}`. systemd-networkd deletes such rules unless \
         ManageForeignRoutingPolicyRules=no.",
        link.name
    )))
}

/// The default routes of other interfaces' tables, which only rules by source lead to.
fn own_tables<'a>(
    host: &'a Namespace,
    address: IpAddr,
    exit: &'a Link,
) -> impl Iterator<Item = (&'a Route, &'a Link)> {
    let defaults = host.routes.iter().filter(move |route| {
        route.is_default()
            && route.table != Route::MAIN_TABLE
            && route.destination.contains(&address)
    });
    defaults.filter_map(move |route| {
        let link = host.link(*route.devices.first()?)?;
        let is_by_source = rules_for(host, route).all(|rule| rule.source.is_some());
        let is_another_nic =
            link.index != exit.index && link.up && !link.is_tunnel() && link.kind != "tun";
        (is_by_source && is_another_nic).then_some((route, link))
    })
}

fn rules_for<'a>(host: &'a Namespace, route: &'a Route) -> impl Iterator<Item = &'a RoutingRule> {
    let rules = host.routing_rules(route.destination.addr().is_ipv6());
    rules.filter(|rule| rule.table() == Some(route.table))
}

/// What shows that `address` is that interface's.
fn belonging(
    host: &Namespace,
    address: IpAddr,
    (route, link): (&Route, &Link),
    exit: &Link,
) -> Option<Text> {
    if let (Some(subnet), None) = (link.subnet_of(address), exit.subnet_of(address)) {
        return Some(text!(
            "{address} is in {subnet}, the subnet of {} and not of {}.",
            link.name,
            exit.name
        ));
    }
    // Single addresses are scattered, so one neighbour may be chance.
    let block = IpNet::new(address, DELEGATED_PREFIX_LEN)
        .ok()
        .filter(|_| address.is_ipv4())?;
    let sources = rules_for(host, route).filter_map(|rule| rule.source);
    let sources: Vec<_> = sources.filter(|source| !host.owns(source.addr())).collect();
    let is_one_block = sources.len() >= 2 && sources.iter().all(|source| block.contains(source));
    is_one_block.then(|| text!("The other pods in {} have such a rule.", block.trunc()))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn with_a_second_interface(subnet: &str) -> Verdict {
        let mut node = TestNode::a().routed();
        node.add_link("eth1", "").addresses.push(range(subnet));
        node.add_route("0.0.0.0/0", "eth1").table = 2;
        node.connect(CLIENT, API).leaves();
        node.verdict()
    }

    #[test]
    fn an_address_in_the_other_interfaces_subnet_makes_it_likely() {
        with_a_second_interface("10.244.1.200/24").assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn a_table_of_its_own_alone_is_no_sign() {
        with_a_second_interface("172.31.0.5/24")
            .assert_cause(&unanswered_beyond_node::CAUSE, Possible);
    }

    #[test]
    fn doctor_misses_the_rule_for_the_local_table() {
        let mut node = TestNode::a();
        node.add_ip_rule(52);
        node.verdict().assert_healthy();
        node.state.host.routing_rules.remove(0);
        node.verdict().assert_cause(&CAUSE, Likely);
    }
}
