//! Two routes claim an address, and the wrong one wins.

use tracer_model::node::{Link, Node, Route, Way};
use tracer_model::text::text;

use super::route_missing::carries_pods;
use crate::evidence::{Case, Passage};
use crate::finding::shell::words;
use crate::finding::{Cause, Change, Checks, Finding, Manual, Rank, Section, Subject, Trait};

pub static CAUSE: Cause = Cause {
    id: "route-conflict",
    manual: Manual {
        section: Section::Routes,
        symptom: "One range cannot be reached, often since Docker or a VPN was started.",
        evidence: "The route that won leads away from the pod that has the address, and another \
            in the same table leads to it. For an address beyond the node it is likely, where the \
            winner beats the CNI's route, or is that of a bridge on which nobody answers.",
        fix: "Move one of the two ranges; for Docker, set bip and default-address-pools. If the \
            winner's link is idle, nettrace prints narrower routes that beat it.",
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
    let mut on_the_node = passages.iter().filter(|it| it.here.id == case.node.host.id);
    on_the_node.find_map(|passage| {
        let winner = passage
            .choice
            .route
            .filter(|_| passage.choice.way != Way::In)?;
        let (loser, is_sure) = match case.node.holders_of(passage.destination()).next() {
            Some(_) => (to_the_pod(case.node, passage)?, true),
            None => (beyond_the_node(case, passage)?, false),
        };
        Some(blame(case, passage, winner, loser).likely_unless(is_sure))
    })
}

fn to_the_pod<'a>(node: &Node, passage: &Passage<'a>) -> Option<&'a Route> {
    let ports: Vec<_> = node
        .holders_of(passage.destination())
        .map(|(_, port)| port)
        .collect();
    if ports.iter().any(|port| passage.leads_to(port))
        || passage.link().is_some_and(Link::has_programs)
    {
        return None;
    }
    let ways = || {
        ports
            .iter()
            .filter_map(|port| node.host.routing_link(port.index))
    };
    (passage.beaten()).find(|route| ways().any(|way| route.devices.contains(&way.index)))
}

fn beyond_the_node<'a>(case: &Case, passage: &Passage<'a>) -> Option<&'a Route> {
    let (node, host, link) = (case.node, passage.here, passage.link()?);
    let is_the_clusters = host.uplinks().any(|uplink| uplink == link.index)
        || link.pod.is_some()
        || link.has_programs()
        || node.pod_bridges().any(|bridge| bridge.index == link.index);
    if is_the_clusters || case.was_refused_by(passage.destination()) {
        return None;
    }
    let runner_up = passage
        .beaten()
        .max_by_key(|it| it.destination.prefix_len())?;
    let is_the_plugins = !runner_up.is_default()
        && (host.link(runner_up.devices[0]))
            .is_some_and(|it| runner_up.gateway.is_some() || it.is_tunnel())
        && node.is_pod_address(runner_up.destination.addr());
    let is_a_tunnel_of_its_own = link.is_tunnel() && carries_pods(node, link, passage.choice.route);
    let is_an_empty_bridge = link.is_bridge() && (!link.up || case.solicitation().is_some());
    (is_the_plugins && !is_a_tunnel_of_its_own || is_an_empty_bridge && runner_up.gateway.is_some())
        .then_some(runner_up)
}

fn blame(case: &Case, passage: &Passage, winner: &Route, loser: &Route) -> Finding {
    let (host, address, link) = (passage.here, passage.destination(), passage.link());
    let whose = (case.node.pod_at(address)).map(|pod| text!(" ({})", pod.name));
    let summary = text!(
        "Two routes claim {address}{whose}, and the wrong one wins: `{}` beats `{}`.",
        host.show_route(winner),
        host.show_route(loser)
    );
    let why = match (
        winner.destination == loser.destination,
        winner.metric == loser.metric,
    ) {
        (false, _) => "Its prefix is longer.",
        (true, false) => "Its metric is lower.",
        (true, true) => "The two are equal, and it was added first.",
    };
    let idle = link.filter(|link| !link.up);
    let is_dockers = link.is_some_and(|it| it.name == "docker0" || it.name.starts_with("br-"));
    let lasting = match is_dockers {
        true => {
            "Give Docker other ranges, with \"bip\" and \"default-address-pools\" in /etc/docker/daemon.json, or remove it from the node."
        }
        false => "Remove the winning route, or move its range, in whatever adds it.",
    };
    let finding = (case.finding(&CAUSE, summary).in_pod(None))
        .about(Subject::Range(winner.destination))
        .evidence([text!("{why}")])
        .evidence(idle.map(|link| text!("{} has no carrier, so nothing is behind it.", link.name)));
    let finding = match link {
        Some(link) => finding.on_interface(&link.name),
        None => finding,
    };
    let halves = winner
        .destination
        .subnets(winner.destination.prefix_len() + 1)
        .ok();
    let way = host.link(loser.devices[0]);
    let Some((halves, way)) = halves
        .zip(way)
        .filter(|_| idle.is_some() && winner.table == Route::MAIN_TABLE)
    else {
        return finding.fix(lasting);
    };
    let via = loser
        .gateway
        .map(|gateway| words!["via", gateway, "onlink"])
        .unwrap_or_default();
    let add = |half| {
        let words = [words![half, "dev", way.name], via.clone()].concat();
        Change::ip_add("route", address.is_ipv6(), &words)
    };
    finding
        .fix(text!(
            "The commands add narrower routes, until the node restarts. {lasting}"
        ))
        .changes(halves.map(add))
        .risk(idle.map(|link| text!("Whatever is later put on {} cannot be reached.", link.name)))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn with_an_idle_bridge_on(subnet: &str) -> Verdict {
        let mut node = TestNode::a();
        node.add_link("docker0", "bridge").up = false;
        node.add_route(subnet, "docker0");
        node.connect(NODE_A, WEB)
            .dropped_after_routing("NEIGH_FAILED");
        node.verdict()
    }

    #[test]
    fn a_longer_prefix_that_leads_away_from_the_pod_proves_it() {
        with_an_idle_bridge_on("10.244.1.0/25")
            .assert_cause(&CAUSE, Proven)
            .says("Give Docker other ranges");
    }

    #[test]
    fn a_route_that_lost_is_not_blamed() {
        with_an_idle_bridge_on("10.244.0.0/16").assert_cause(&neighbour_unanswered::CAUSE, Likely);
    }
}
