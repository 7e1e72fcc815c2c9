//! An `ip rule` sent the packet to a table that drops it or leads it astray.

use ipnet::IpNet;
use tracer_model::netfilter::Step;
use tracer_model::node::{Node, Route, RouteQuery, RoutingRule, Way};
use tracer_model::text::{Text, hex, text};

use crate::evidence::entry_rules::changes_on_entry;
use crate::evidence::{Case, Passage};
use crate::finding::shell::words;
use crate::finding::{Cause, Change, Checks, Finding, Manual, Rank, Section, Subject, Trait};

pub static CAUSE: Cause = Cause {
    id: "policy-route-diverts",
    manual: Manual {
        section: Section::Routes,
        symptom: "Traffic fails though `ip route` looks right, often since a VPN was started.",
        evidence: "An `ip rule` chose another table than main, which discards the packet, keeps \
            it on the node, or leads away from the pod that it is for; or a mark took the packet \
            past the table with its route. The finding gives the \
            rule, its priority, the route, and what set the mark if the rule matches one.",
        fix: "Repair the table, or exempt the cluster's ranges in whatever adds the rule. Unless \
            the rule blocks traffic, nettrace prints one that sends the pods' range to main first.",
    },
    rank: Rank::Wiring,
    traits: &[Trait::MayBeDeliberate],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let passages = case.passages_in_question();
    passages.iter().find_map(|passage| {
        let (rule, (harm, is_sure)) = (passage.choice.rule?, harm(case, passage)?);
        // The node's own probe is not taken by such a rule.
        let is_for_some =
            rule.source.is_some() || rule.input.is_some() || rule.mark.is_some() && !rule.inverted;
        let fails_without_it =
            is_for_some && case.answers_the_node(case.exchange.backend()) == Some(false);
        (is_sure || !fails_without_it)
            .then(|| blame(case, passage, rule, harm).likely_unless(is_sure))
    })
}

/// What the rule did wrong, and whether that is sure to be why the exchange failed.
fn harm(case: &Case, passage: &Passage) -> Option<(Text, bool)> {
    let (node, here, choice) = (case.node, passage.here, passage.choice);
    if choice.rule?.table() == Some(Route::MAIN_TABLE) {
        return past_its_own_table(case, passage);
    }
    let main = here
        .route_to(passage.destination())
        .filter(|it| !it.discards);
    let main_link = main.and_then(|route| here.link(*route.devices.first()?));
    let link = match choice.way {
        Way::Discarded => return Some((text!("discards it"), true)),
        // A transparent proxy takes packets this way on purpose.
        Way::In if !here.owns(passage.destination()) && !is_for_a_proxy(passage) => {
            return Some((
                text!("keeps it in {}", here.name),
                passage.witness.is_some(),
            ));
        }
        Way::In | Way::NoRoute => return None,
        Way::Out => passage.link()?,
    };
    let asked = case
        .solicitation()
        .filter(|it| it.passage.here.id == here.id);
    let own_gateway = choice.route?.gateway;
    if let Some(asked) = asked.filter(|it| {
        own_gateway == Some(it.address) && own_gateway != main.and_then(|it| it.gateway)
    }) {
        let harm = text!(
            "sends it to {} on {}, which does not answer",
            asked.address,
            link.name
        );
        return Some((harm, asked.was_seen));
    }
    let (main, main_link) = (main?, main_link?);
    if choice.leaves_by(main_link.index) || link.has_programs() {
        return None;
    }
    let instead = text!(
        "sends it out on {} instead of {}",
        link.name,
        main_link.name
    );
    let mut holders = node.holders_of(passage.destination());
    if here.id == node.host.id && holders.any(|(_, port)| !passage.leads_to(port)) {
        return Some((instead, true));
    }
    // A second interface on the same network is as good a way to its other hosts as the first.
    let is_a_way_to_pods = !main.is_default() && (main.gateway.is_some() || main_link.is_tunnel());
    let is_the_plugins = link.is_tunnel()
        && choice
            .route
            .is_some_and(|it| it.destination == main.destination);
    (is_a_way_to_pods && !is_the_plugins && !case.was_refused_by(passage.destination()))
        .then_some((instead, false))
}

/// A VPN sends what it has marked around its table, and other software may use the same bits.
fn past_its_own_table(case: &Case, passage: &Passage) -> Option<(Text, bool)> {
    let unmarked = Passage::supposed(
        passage.here,
        RouteQuery {
            mark: 0,
            ..passage.query
        },
    );
    let (link, meant) = (passage.link()?, unmarked.link()?);
    let is_astray = passage.choice.route?.is_default()
        && !unmarked.choice.route?.is_default()
        && link.index != meant.index;
    let harm = text!(
        "sends it out on {} by the default route. Without its mark it would leave on {}, by {}",
        link.name,
        meant.name,
        unmarked.account()
    );
    (is_astray && !case.was_refused_by(passage.destination())).then_some((harm, false))
}

fn is_for_a_proxy(passage: &Passage) -> bool {
    let changes = passage
        .entry
        .map(|entry| changes_on_entry(passage.here, entry));
    changes
        .iter()
        .flatten()
        .any(|(_, step)| *step == Step::Tproxy)
}

fn blame(case: &Case, passage: &Passage, rule: &RoutingRule, harm: Text) -> Finding {
    let (node, here, destination) = (case.node, passage.here, passage.destination());
    let pod = node.pod(here.id);
    let table = (rule.table()).map(|table| text!(" to table {}, which", Route::table_name(table)));
    let summary = text!(
        "The ip rule with priority {}{} takes what is for {destination}{} {harm}.",
        rule.priority,
        pod.map(|pod| text!(" in {}", pod.name)),
        table.unwrap_or_else(|| text!(", and"))
    );
    let route = (passage.choice.route).map(|it| text!("The route is `{}`.", here.show_route(it)));
    let main = here.route_to(destination);
    let main = main.map(|it| text!("The main table has `{}`.", here.show_route(it)));
    let finding = (case.finding(&CAUSE, summary).in_pod(pod))
        .about(Subject::RoutingRule(here.name.clone(), rule.priority))
        .evidence([text!("The rule is `{rule}`.")])
        .evidence(route)
        .evidence(main)
        .evidence(who_marked(passage, rule));
    let lasting = "Find what adds the rule or fills its table, such as a VPN or the CNI's agent, and \
        have it restore the table or leave the cluster's ranges alone. Next: `ip rule` and `ip route show table all`";
    let both_ways = [*passage, passage.reversed()];
    let exemptions: Vec<_> = both_ways
        .iter()
        .filter_map(|one| exemption(node, one))
        .collect();
    match exemptions.is_empty() || pod.is_some() || passage.choice.way == Way::Discarded {
        true => finding.fix(lasting),
        false => finding
            .fix(text!(
                "The commands have main route the pods' range, until the node restarts. {lasting}"
            ))
            .changes(exemptions)
            .risk(Some(
                "That traffic no longer goes through the rule's VPN or interface.",
            )),
    }
}

/// Only for what main sends to pods: anything else may be diverted on purpose.
fn exemption(node: &Node, passage: &Passage) -> Option<Option<Change>> {
    let (rule, address) = (passage.choice.rule?, passage.destination());
    let main = passage
        .here
        .route_to(address)
        .filter(|it| !it.is_default())?;
    if !node.is_pod_address(address) || main.devices.iter().any(|it| passage.choice.leaves_by(*it))
    {
        return None;
    }
    let range: IpNet = main.destination;
    let priority = rule
        .priority
        .checked_sub(1)
        .filter(|priority| *priority > 0);
    Some(priority.and_then(|priority| {
        let words = words!["to", range, "lookup", "main", "priority", priority];
        Change::ip_add("rule", rule.ipv6, &words)
    }))
}

fn who_marked(passage: &Passage, rule: &RoutingRule) -> Option<Text> {
    let (value, mask) = rule
        .mark
        .filter(|(value, _)| *value != 0 && !rule.inverted)?;
    let changes = changes_on_entry(passage.here, passage.entry?);
    let sets_it =
        |step: &Step| matches!(step, Step::SetMark { flip, .. } if flip & value & mask != 0);
    let by = |is_it: &dyn Fn(&Step) -> bool| changes.iter().rfind(|(_, step)| is_it(step));
    let mark = hex(passage.query.mark);
    // A tunnel packet keeps the mark that the packet inside it was given.
    let anywhere = || {
        passage
            .here
            .rules
            .entries()
            .find(|entry| entry.steps.iter().any(sets_it))
    };
    Some(
        match by(&sets_it).or_else(|| by(&|step| matches!(step, Step::Overwrite(_)))) {
            Some((rule, _)) => text!(
                "The packet's mark, {mark}, comes from `{}` in table {}, chain {}.",
                rule.text,
                rule.table,
                rule.chain
            ),
            None if let Some(entry) = anywhere() => {
                text!("The packet's mark, {mark}, may come from `{}`.", entry.text)
            }
            None => text!(
                "The packet's mark is {mark}. No rule sets it, so a socket or a tc program did."
            ),
        },
    )
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn with_a_vpn() -> TestNode {
        let mut node = TestNode::a().routed();
        node.add_link("vpn0", "tun");
        node.add_route("0.0.0.0/0", "vpn0").table = 52;
        node.add_ip_rule(52);
        node
    }

    #[test]
    fn a_table_that_leads_away_from_a_local_pod_proves_it() {
        let mut node = with_a_vpn();
        node.connect(CLIENT, WEB).leaves();
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .says("lookup main priority 99");
    }

    #[test]
    fn the_internet_may_be_meant_to_go_through_it() {
        let mut node = with_a_vpn();
        node.connect(CLIENT, OUTSIDE).masqueraded().leaves();
        node.verdict()
            .assert_cause(&unanswered_beyond_node::CAUSE, Possible);
    }
}
