//! Two pods on the node hold one address.

use std::net::IpAddr;

use tracer_model::net::{Direction, is_link_local};
use tracer_model::node::{Link, Namespace, Node};
use tracer_model::record::{LossKind, Point};
use tracer_model::text::{Text, list, text};

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "pod-address-duplicate",
    manual: Manual {
        section: Section::Routes,
        symptom: "A pod is refused or unanswered, on and off, though it runs and listens.",
        evidence: "Two pods have the address on a link to this node. It is proven if the packet \
            reached the one that it was not for. Where both are on one bridge and listen on the \
            port, even an answer may be the wrong pod's.",
        fix: "Delete one of the pods. Then find why the CNI's address records lost the first, as \
            when /var/lib/cni was emptied while pods ran.",
    },
    rank: Rank::Wiring,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        reply: Some(reply),
        node: Some(node),
        ..Checks::NONE
    },
};

type Holders<'a> = Vec<(&'a Namespace, &'a Link)>;

fn failure(case: &Case) -> Option<Finding> {
    let (node, exchange) = (case.node, case.exchange);
    let reached = |direction| {
        let events = exchange.going(direction).flat_map(|packet| packet.events());
        events
            .filter(|event| event.point == Point::Receive)
            .filter_map(|event| node.pod(event.netns))
    };
    let backend = exchange.backend();
    let listens = |pod: &Namespace| pod.socket_for(exchange.protocol, backend).is_some();
    let of_the_server = || {
        let holders = sharing(node, backend.ip())?;
        let wrong =
            reached(Direction::Request).find(|pod| pod.owns(backend.ip()) && !listens(pod))?;
        let has_a_server = holders.iter().any(|(pod, _)| listens(pod));
        let evidence = text!(
            "The request reached {}, which does not listen on port {}.",
            wrong.name,
            backend.port()
        );
        has_a_server.then_some((backend.ip(), holders, evidence))
    };
    let of_the_client = || {
        let (address, client) = (exchange.client.ip(), case.client_pod()?);
        let holders = sharing(node, address)?;
        let wrong = reached(Direction::Reply).find(|pod| pod.owns(address) && pod.id != client.id);
        let evidence = match wrong {
            Some(wrong) => text!(
                "The reply reached {} instead of {}.",
                wrong.name,
                client.name
            ),
            None if case.lost_to(LossKind::ReversePath) => {
                text!(
                    "The node routes the address to the other pod, so its reverse-path filter dropped the request."
                )
            }
            None => return None,
        };
        Some((address, holders, evidence))
    };
    let (address, holders, evidence) = of_the_server().or_else(of_the_client)?;
    Some(blame(address, &holders, |summary| case.finding(&CAUSE, summary)).evidence([evidence]))
}

fn reply(case: &Case) -> Option<Finding> {
    let backend = case.exchange.backend();
    let mut holders = sharing(case.node, backend.ip())?;
    holders.retain(|(pod, _)| pod.socket_for(case.exchange.protocol, backend).is_some());
    let evidence = text!(
        "Both listen on port {}, so the answer may be the wrong pod's.",
        backend.port()
    );
    are_rivals(&holders).then(|| {
        blame(backend.ip(), &holders, |summary| {
            case.finding(&CAUSE, summary)
        })
        .likely_unless(false)
        .evidence([evidence])
    })
}

fn node(node: &Node) -> Option<Finding> {
    let mut addresses: Vec<_> = node
        .pods
        .iter()
        .flat_map(Namespace::routable_addresses)
        .collect();
    addresses.sort_unstable();
    let repeated = addresses
        .chunk_by(|one, next| one == next)
        .filter(|run| run.len() > 1);
    repeated.map(|run| run[0]).find_map(|address| {
        let holders = sharing(node, address).filter(are_rivals)?;
        Some(blame(address, &holders, |summary| {
            Finding::on_node(node, &CAUSE, summary)
        }))
    })
}

fn sharing(node: &Node, address: IpAddr) -> Option<Holders<'_>> {
    let holders: Vec<_> = node
        .holders_of(address)
        .filter(|(_, port)| port.up)
        .collect();
    (holders.len() > 1 && !is_link_local(address)).then_some(holders)
}

/// On one bridge either can take the traffic. A route settles it, and leaves the other a leftover.
fn are_rivals(holders: &Holders) -> bool {
    let bridges: Vec<_> = holders.iter().filter_map(|(_, port)| port.master).collect();
    (1..bridges.len()).any(|index| bridges[..index].contains(&bridges[index]))
}

fn blame(address: IpAddr, holders: &Holders, start: impl FnOnce(Text) -> Finding) -> Finding {
    let names = holders
        .iter()
        .map(|(pod, port)| text!("{} (on {})", pod.name, port.name));
    start(text!("More than one pod holds {address}: {}.", list(names)))
        .about(Subject::Address(address))
        .fix(
            "Delete one of the pods, so that it is made anew with another address. If Kubernetes no longer \
             knows it, remove its sandbox with `crictl rmp`. Then find why the CNI handed the address \
             out twice: its records, as under /var/lib/cni, may have been emptied while pods ran.",
        )
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn refused_beside_a_double(double: std::net::SocketAddr) -> Verdict {
        let mut node = TestNode::a();
        node.close_sockets(WEB);
        node.add_pod("shop/double", double);
        node.connect(CLIENT, WEB).delivered().dropped("NO_SOCKET");
        node.verdict()
    }

    #[test]
    fn reaching_the_one_that_does_not_listen_proves_it() {
        refused_beside_a_double(WEB)
            .assert_cause(&CAUSE, Proven)
            .says("shop/double");
    }

    #[test]
    fn where_neither_listens_the_double_is_not_the_reason() {
        refused_beside_a_double(port_of(WEB, 0)).assert_cause(&no_listener::CAUSE, Proven);
    }
}
