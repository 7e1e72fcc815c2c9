//! A running pod, or the node's next hop, does not answer the look-up of its MAC address.

use std::net::IpAddr;

use tracer_model::node::{Link, Namespace};
use tracer_model::text::{Text, text};

use crate::evidence::{Case, Deafness, Solicitation};
use crate::finding::shell::{sysctl_name, words};
use crate::finding::{Cause, Change, Checks, Finding, Manual, Rank, Section, Subject, Trait};

pub static CAUSE: Cause = Cause {
    id: "neighbour-unanswered",
    manual: Manual {
        section: Section::Routes,
        symptom: "Connections hang for three seconds, then fail with \"no route to host\".",
        evidence: "The ARP or NDP look-up of the next hop failed. If that is a running pod, the \
            finding says what keeps it silent: a sysctl, isolated bridge ports, or a macvlan, \
            which its own node cannot reach. Otherwise it names the route and the link.",
        fix: "Undo that setting. For a router or another machine, see whether it is up and on \
            that link's network.",
    },
    rank: Rank::Neighbour,
    traits: &[
        Trait::MayBeAstray,
        Trait::MayBeDeliberate,
        Trait::NobodyThere,
    ],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let asked = case.solicitation()?;
    let holder = case.node.namespaces().find(|one| one.owns(asked.address));
    let finding = match holder {
        Some(holder) => within_the_node(case, &asked, holder)?,
        None => beyond_the_node(case, &asked),
    };
    Some(
        finding
            .likely_unless(asked.was_seen)
            .about(Subject::Address(asked.address))
            .on_interface(&asked.link.name),
    )
}

fn within_the_node(case: &Case, asked: &Solicitation, holder: &Namespace) -> Option<Finding> {
    let (node, asker, address) = (case.node, asked.passage.here, asked.address);
    let link = holder.links.iter().find(|link| link.has_address(address))?;
    let ports = [(asker, asked.link), (holder, link)]
        .map(|(one, link)| node.port_behind(one.id, link.index));
    let hangs_off =
        |child: &Link, parent: &Link| child.kind == "macvlan" && child.parent == Some(parent.index);
    let (why, fix) = if hangs_off(link, asked.link) || hangs_off(asked.link, link) {
        (
            Some(text!(
                "a macvlan and the link that it hangs off cannot hear each other"
            )),
            text!(
                "Give the node a macvlan of its own on that link, with a route to the pods through it, or give the pod a veth for the cluster's traffic."
            ),
        )
    } else if let [Some(one), Some(other)] = ports
        && one.isolated
        && other.isolated
    {
        (
            Some(text!(
                "the bridge ports {} and {} are both isolated",
                one.name,
                other.name
            )),
            text!(
                "If the pods should reach each other, turn portIsolation off in the CNI's configuration, and recreate them."
            ),
        )
    } else if let Some(deafness) = asked.deafness(holder, link) {
        (
            Some(explain_deafness(deafness, holder, link, address).0),
            text!(
                "Undo that in {}, and find what sets it: its securityContext, an init container or the CNI's tuning plugin.",
                holder.name
            ),
        )
    } else {
        (
            None,
            text!(
                "No setting explains it. Look for a rule that drops ARP or ICMPv6, or ports in different VLANs: `nft list ruleset`, `ebtables -L` and `bridge vlan`."
            ),
        )
    };
    let summary = text!(
        "{} has {address}, but does not answer when {} looks it up on {}{}.",
        holder.name,
        asker.name,
        asked.link.name,
        why.as_ref().map(|why| text!(": {why}"))
    );
    Some(
        case.finding(&CAUSE, summary)
            .likely_unless(why.is_some())
            .fix(fix),
    )
}

fn beyond_the_node(case: &Case, asked: &Solicitation) -> Finding {
    let (passage, link, address) = (asked.passage, asked.link, asked.address);
    let role = (address != passage.destination())
        .then(|| text!(", the next hop to {},", passage.destination()));
    let inside = (case.node.pod(passage.here.id)).map(|pod| text!(" in {}", pod.name));
    let summary = text!(
        "Nothing answers for {address}{role} on {}{inside}.",
        link.name
    );
    let finding = (case.finding(&CAUSE, summary))
        .evidence([text!("The way there is by {}.", passage.account())])
        .evidence((!link.up).then(|| text!("{} has no carrier.", link.name)));
    finding.fix(match link.up {
        true => text!("See whether a machine with that address is up, and on the network of {}. If it is not meant to be there, the route is wrong.", link.name),
        false => text!("Bring the link of {} back up.", link.name),
    })
}

/// With the commands that undo it, to be run in `holder`.
pub(super) fn explain_deafness(
    deafness: Deafness,
    holder: &Namespace,
    link: &Link,
    address: IpAddr,
) -> (Text, Vec<Option<Change>>) {
    let Deafness::Ignores(mode) = deafness else {
        let change = Change::link_set(&link.name, &words!["arp", "on"], &words!["arp", "off"]);
        return (text!("ARP is switched off on {}", link.name), vec![change]);
    };
    // kube-proxy's strictARP sets mode 1 for a reason, and the address on the link satisfies it.
    if mode == 1 {
        let change = Change::ip_add("address", false, &words![address, "dev", link.name]);
        return (
            text!(
                "arp_ignore is 1, and {} does not have that address itself",
                link.name
            ),
            vec![change],
        );
    }
    let paths = ["all", &link.name].map(|name| format!("net/ipv4/conf/{name}/arp_ignore"));
    let set = paths
        .iter()
        .filter_map(|path| Some((path, holder.sysctls.get(path).filter(|it| *it > 1)?)));
    let set: Vec<_> = set.collect();
    let name = set
        .iter()
        .find(|(_, value)| *value == mode)
        .map(|(path, _)| sysctl_name(path));
    let lowered = i64::from(link.has_address(address));
    (
        text!("{name} is {mode}"),
        set.iter()
            .map(|(path, old)| Change::sysctl(path, lowered, *old))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn two_isolated_ports_prove_it_and_one_explains_nothing() {
        let mut node = TestNode::a();
        node.veth(WEB).isolated = true;
        node.connect(CLIENT, WEB).finds_no_neighbour();
        node.verdict().assert_cause(&CAUSE, Likely);
        node.veth(CLIENT).isolated = true;
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .says("both isolated");
    }

    #[test]
    fn an_endpoint_that_no_pod_has_is_another_cause() {
        let mut node = TestNode::a();
        node.remove_pod(WEB);
        node.connect(CLIENT, WEB).finds_no_neighbour();
        node.verdict()
            .assert_cause(&endpoint_unreachable::CAUSE, Proven);
    }
}
