//! The next hop could not be found.

use tracer_model::net::Direction;
use tracer_model::node::{Namespace, Node};
use tracer_model::record::{IcmpError, LossKind, Point};
use tracer_model::text::list;

use crate::diagnose::case::Case;
use crate::diagnose::shell::{Change, kubectl};
use crate::diagnose::{Cause, Finding};
use crate::journey::Outcome;

pub fn table_full(case: &Case) -> Option<Finding> {
    let ipv6 = case
        .last()
        .map_or(case.exchange.server, |event| event.outermost().destination)
        .is_ipv6();
    let overflows = |node: &Node| {
        node.neighbour_tables
            .iter()
            .find(|table| table.ipv6 == ipv6)
            .map(|table| table.overflows)
    };
    let has_overflowed = overflows(case.node)? > overflows(case.baseline)?;
    let was_refused = case.lost_to(LossKind::NeighbourRefused)
        || case.errno() == Some(tracer_model::errno::ENOBUFS);
    let finding = case.finding(Cause::NeighbourTableFull, String::new());
    with_the_table(finding, case.node, ipv6).filter(|_| was_refused && has_overflowed)
}

pub fn table_full_on(node: &Node) -> Option<Finding> {
    // Permanent entries are counted but not limited, so a high count alone proves nothing.
    let table = node
        .neighbour_tables
        .iter()
        .find(|table| table.entries >= table.limit && table.overflows > 0)?;
    with_the_table(
        Finding::on_node(node, Cause::NeighbourTableFull, String::new()),
        node,
        table.ipv6,
    )
}

fn with_the_table(finding: Finding, node: &Node, ipv6: bool) -> Option<Finding> {
    let table = node
        .neighbour_tables
        .iter()
        .find(|table| table.ipv6 == ipv6)?;
    let (name, family) = if ipv6 {
        ("IPv6 neighbour", "ipv6")
    } else {
        ("ARP", "ipv4")
    };
    let summary = format!(
        "The kernel's {name} table is full ({} entries, limit {}), so new next hops cannot be added.",
        table.entries, table.limit
    );
    let larger = (i64::from(table.limit.max(table.entries)) * 4).max(4096);
    let finding = Finding { summary, ..finding }
        .about("")
        .fix("Raise the limit, which all pods share, and keep it in /etc/sysctl.d. Raise gc_thresh2 with it.")
        .changes([Change::sysctl(&format!("net/{family}/neigh/default/gc_thresh3"), larger, table.limit.into())]);
    Some(finding)
}

pub fn unreachable(case: &Case) -> Option<Finding> {
    let (node, exchange) = (case.node, case.exchange);
    let backend = exchange.backend();
    let is_endpoint = exchange.is_translated()
        || node
            .services()
            .ports
            .iter()
            .any(|port| port.endpoints.contains(&backend));
    if !is_endpoint || case.direction() != Direction::Request {
        return None;
    }
    let is_on_link = |here: &Namespace| {
        here.route_to(backend.ip())
            .is_some_and(|route| route.gateway.is_none())
    };
    let is_vacant = node.is_vacant(backend.ip());
    // With the old neighbour entry still cached, the bridge floods the packet and nobody takes it.
    let fell_off_the_bridge = case.lost_to(LossKind::OtherHost)
        || (case.decision().is_none()
            && exchange
                .request()?
                .seen_at(&Point::Transmit, node.host.id)
                .next()
                .is_some());
    let (why, was_seen) = match case.icmp_error() {
        Some((error @ (IcmpError::HostUnreachable | IcmpError::NetworkUnreachable), from)) => {
            (format!("{from} reports \"{error}\""), true)
        }
        _ if case.lost_to(LossKind::NeighbourFailed) && is_on_link(case.here()?) => (
            "nothing answers the neighbour look-up for it".to_owned(),
            true,
        ),
        _ if is_vacant && (fell_off_the_bridge || case.fate.outcome == Outcome::Vanished) => {
            ("no pod on this node has that address".to_owned(), false)
        }
        _ if case.is_on_the_node()
            && node.is_pod_address(backend.ip())
            && node.host.route_to(backend.ip())?.discards =>
        {
            (
                "this node's route for it discards packets, as it does for a pod that is gone"
                    .to_owned(),
                false,
            )
        }
        _ => return None,
    };
    let service = node
        .services()
        .ports
        .iter()
        .find(|port| port.endpoints.contains(&backend));
    let name = service.and_then(|port| port.name.as_deref());
    let summary = format!(
        "Endpoint {backend} of {} cannot be reached: {why}.",
        name.unwrap_or("the Service")
    );
    let siblings = service.filter(|port| port.endpoints.len() > 1).map(|port| {
        format!(
            "It is one of {}, so only some connections fail: {}.",
            port.endpoints.len(),
            list(&port.endpoints)
        )
    });
    let slices = kubectl(
        name.unwrap_or("NAME"),
        &["get", "endpointslices", "-o", "wide", "-l"],
        "kubernetes.io/service-name=",
    );
    let finding = case
        .finding(Cause::EndpointUnreachable, summary)
        .likely_unless(was_seen)
        .about(backend.ip())
        .evidence(siblings);
    Some(finding.fix(format!("If the Service still lists the address, its pod or node is gone or cut off. If not, kube-proxy is behind: restart it. Next: {slices}")))
}
