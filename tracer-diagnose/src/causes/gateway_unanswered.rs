//! The node does not answer a pod's look-up of its gateway.

use ipnet::IpNet;
use tracer_model::net::is_link_local;
use tracer_model::node::{Link, Node, RouteQuery, Way};
use tracer_model::text::{Text, text};

use super::neighbour_unanswered::explain_deafness;
use crate::evidence::{Case, Passage, Solicitation};
use crate::finding::shell::{sysctl_name, words};
use crate::finding::{Cause, Change, Checks, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "gateway-unanswered",
    manual: Manual {
        section: Section::Routes,
        symptom: "Nothing leaves a pod, and `ip neighbour` in it shows its gateway as failed.",
        evidence: "The pod's look-up of its gateway got no answer from the node. The finding says \
            why: the node lacks the address, proxy ARP is off or has no route to the made-up \
            gateway, or arp_ignore keeps the node silent.",
        fix: "Restore that address, route or sysctl, and find what changed it. A network manager \
            should leave the CNI's interfaces alone.",
    },
    rank: Rank::Wiring,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

const LEAVE_ALONE: &str = "Find what changed it: NetworkManager, systemd-networkd and /etc/sysctl.d \
    should leave the CNI's interfaces alone.";

struct Reason {
    why: Text,
    changes: Vec<Option<Change>>,
    lasting: &'static str,
}

fn failure(case: &Case) -> Option<Finding> {
    let (node, asked) = (case.node, case.solicitation()?);
    let (pod, link) = (asked.passage.here, case.hearer_of(&asked)?);
    // On a bridge that is the node's own uplink, the gateway is a router out there.
    let is_flat = link.is_bridge() && node.host.uplinks().any(|uplink| uplink == link.index);
    let is_anothers =
        node.pod_at(asked.address).is_some() || is_flat && !node.host.owns(asked.address);
    if asked.passage.choice.route?.gateway.is_none() || is_anothers {
        return None;
    }
    let reason = reason(node, &asked, link);
    let summary = text!(
        "The node does not answer when {} looks up its gateway, {}{}.",
        pod.name,
        asked.address,
        reason.as_ref().map(|reason| text!(": {}", reason.why))
    );
    let finding = (case.finding(&CAUSE, summary).in_pod(Some(pod)))
        .on_interface(&link.name)
        .about(Subject::Address(asked.address));
    Some(match reason {
        Some(reason) => finding.fix(reason.lasting).changes(reason.changes),
        None => finding.likely_unless(false).fix(text!(
            "No setting explains it. Look for a rule or a program that drops ARP or ICMPv6 on {}: \
             `nft list ruleset`, `arptables -L` and `ebtables -L`.",
            link.name
        )),
    })
}

fn reason(node: &Node, asked: &Solicitation, link: &Link) -> Option<Reason> {
    let (host, gateway) = (&node.host, asked.address);
    // A program may be what answers, and IPv6 answers only for the link's own addresses.
    let is_there = link.has_address(gateway) || gateway.is_ipv4() && host.owns(gateway);
    if link.has_programs() || link.master.is_some() {
        return None;
    }
    if is_there || link.no_arp {
        let (why, changes) = explain_deafness(asked.deafness(host, link)?, host, link, gateway);
        return Some(Reason {
            why,
            changes,
            lasting: LEAVE_ALONE,
        });
    }
    let is_proxying = host.sysctls.in_effect(&link.name, "proxy_arp") > Some(0);
    match gateway.is_ipv4() && !link.is_bridge() && (is_proxying || is_link_local(gateway)) {
        true => by_proxy(node, asked, link),
        false => Some(without_the_address(asked, link)),
    }
}

fn without_the_address(asked: &Solicitation, link: &Link) -> Reason {
    let gateway = asked.address;
    let subnet = asked.link.subnet_of(gateway).filter(|_| link.is_bridge());
    let address = subnet.and_then(|subnet| IpNet::new(gateway, subnet.prefix_len()).ok());
    let words = words![address.unwrap_or(gateway.into()), "dev", link.name];
    // A bridge with other addresses was given another range, and the pod is from before.
    let is_renumbered = link.is_bridge()
        && (link.addresses.iter())
            .any(|own| own.addr().is_ipv4() == gateway.is_ipv4() && !is_link_local(own.addr()));
    Reason {
        why: text!("{} does not have that address", link.name),
        changes: Vec::from_iter(
            (!is_renumbered).then(|| Change::ip_add("address", gateway.is_ipv6(), &words)),
        ),
        lasting: match is_renumbered {
            true => "The bridge has another range now. Recreate the pods that date from before.",
            false => LEAVE_ALONE,
        },
    }
}

/// The kernel answers for an address only if it would forward to it, by another link.
fn by_proxy(node: &Node, asked: &Solicitation, link: &Link) -> Option<Reason> {
    let (host, gateway) = (&node.host, asked.address);
    for setting in ["proxy_arp", "forwarding"] {
        let value = match setting {
            "proxy_arp" => host.sysctls.in_effect(&link.name, setting),
            _ => host.sysctls.of_link(&link.name, setting),
        };
        if value? == 0 {
            let is_off_everywhere =
                setting == "forwarding" && host.sysctls.get("net/ipv4/ip_forward") == Some(0);
            let path = match is_off_everywhere {
                true => "net/ipv4/ip_forward".to_owned(),
                false => format!("net/ipv4/conf/{}/{setting}", link.name),
            };
            return Some(Reason {
                why: text!(
                    "no link has that address, and proxy ARP does not work while {} is 0",
                    sysctl_name(&path)
                ),
                changes: vec![Change::sysctl(&path, 1, 0)],
                lasting: LEAVE_ALONE,
            });
        }
    }
    let mut query = RouteQuery {
        input: Some(&link.name),
        ..asked.passage.query
    };
    query.tuple.destination.set_ip(gateway);
    let onward = Passage::supposed(host, query).choice;
    if onward.way == Way::Out && !onward.leaves_by(link.index) {
        return None;
    }
    let is_a_nic = |other: &&Link| {
        other.up
            && other.pod.is_none()
            && !other.loopback
            && other.addresses.iter().any(|own| own.addr().is_ipv4())
    };
    let nic = host
        .links
        .iter()
        .find(is_a_nic)
        .filter(|_| onward.way == Way::NoRoute);
    Some(Reason {
        why: text!("it answers by proxy ARP, which needs a route to that address, and has none"),
        changes: Vec::from_iter(
            nic.map(|nic| Change::ip_add("route", false, &words![gateway, "dev", nic.name])),
        ),
        lasting: "Any default route will do. If the node is meant to have none, keep a route to that one address in its network configuration.",
    })
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn by_proxy_arp(value: i64) -> Verdict {
        let mut node = TestNode::a().routed();
        node.set_gateway(CLIENT, "169.254.1.1");
        node.sysctl("net/ipv4/conf/all/proxy_arp", 0);
        node.sysctl("net/ipv4/conf/veth10/proxy_arp", value);
        node.sysctl("net/ipv4/conf/veth10/forwarding", 1);
        node.connect(CLIENT, WEB_SERVICE).finds_no_neighbour();
        node.verdict()
    }

    #[test]
    fn a_setting_that_explains_the_silence_proves_it() {
        by_proxy_arp(0)
            .assert_cause(&CAUSE, Proven)
            .says("veth10.proxy_arp=1");
    }

    #[test]
    fn with_every_setting_right_it_is_likely_and_has_no_command() {
        assert!(
            by_proxy_arp(1)
                .assert_cause(&CAUSE, Likely)
                .first()
                .fix
                .commands
                .is_empty()
        );
    }
}
