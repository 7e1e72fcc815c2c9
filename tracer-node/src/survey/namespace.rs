//! Reads the calling thread's network namespace.

use std::io;

use tracer_model::net::Protocol;
use tracer_model::netfilter::Ruleset;
use tracer_model::node::{Namespace, NetnsId};
use tracer_model::text::Text;

use super::ipsec::read_ipsec;
use super::link::read_links;
use super::neighbours::add_neighbours;
use super::netkit::list_programs;
use super::programs::in_traffic_control;
use super::routing_rules::read_routing_rules;

use super::sysctl::read_link_settings;

use crate::platform::{Connection, sockets};

/// Only its links.
pub fn outline(id: NetnsId, route: &Connection) -> io::Result<Namespace> {
    Ok(Namespace {
        id,
        links: read_links(route)?,
        ..Namespace::default()
    })
}

/// Adds the rest, but for the routes and the rules.
pub fn complete(here: &mut Namespace, route: &Connection) -> io::Result<()> {
    for link in &mut here.links {
        link.programs.extend(in_traffic_control(route, link));
        if let Some(netkit) = &mut link.netkit {
            list_programs(netkit, link.index);
        }
    }
    let both = sockets(Protocol::Tcp).and_then(|tcp| Ok([tcp, sockets(Protocol::Udp)?].concat()));
    here.sockets = both
        .inspect_err(|error| log::debug!("sock_diag: {error}"))
        .ok();
    here.sysctls = read_link_settings(&here.links);
    (here.routing_rules, here.ipsec) = (read_routing_rules(route), read_ipsec());
    let readers = std::fs::read("/proc/thread-self/net/netfilter/nfnetlink_queue");
    // The file comes with the module, which the first reader loads.
    here.has_unread_queues = readers.map_or_else(
        |error| error.kind() == io::ErrorKind::NotFound,
        |list| list.is_empty(),
    );
    add_neighbours(route, &mut here.links)?;
    Ok(())
}

/// Takes what [`read_rules`] gave, and returns its sentences on what could not be read.
pub fn set_rules(here: &mut Namespace, (rules, gaps): (Ruleset, Vec<Text>)) -> Vec<Text> {
    (here.rules, here.rules_incomplete) = (rules, !gaps.is_empty());
    gaps
}
