//! Follows a neighbour look-up that failed to the side that should have answered it.

use std::net::IpAddr;

use tracer_model::node::{Link, Namespace, RouteQuery};
use tracer_model::record::LossKind;

use super::case::Case;
use super::forwarding::Passage;

/// An ARP request or a neighbour solicitation that got no answer.
pub struct Solicitation<'a> {
    pub passage: Passage<'a>,
    pub link: &'a Link,
    pub address: IpAddr,
    /// The packet was seen being dropped for it. Otherwise it was still waiting.
    pub was_seen: bool,
}

/// A setting by which a link does not answer for an address that its namespace has.
pub enum Deafness {
    NoArp,
    /// `arp_ignore`, with its value.
    Ignores(i64),
}

impl<'a> Case<'a> {
    pub(crate) fn solicitation(&self) -> Option<Solicitation<'a>> {
        let passage = self.failed_passages().pop().filter(Passage::is_borne_out)?;
        let (link, address) = (passage.link()?, passage.next_hop()?);
        let was_seen = self.lost_to(LossKind::NeighbourFailed);
        let is_waiting = passage.witness.is_none() && link.silent_peers.contains(&address);
        (was_seen || is_waiting).then_some(Solicitation {
            passage,
            link,
            address,
            was_seen,
        })
    }

    /// The node's link that hears a pod's look-up.
    pub(crate) fn hearer_of(&self, asked: &Solicitation) -> Option<&'a Link> {
        let port = self
            .node
            .port_behind(asked.passage.here.id, asked.link.index)?;
        self.node.host.routing_link(port.index)
    }

    /// The node filters ARP by its route back to the asker, and that route does not pass.
    pub(super) fn way_back_to_an_asker(&self) -> Option<Passage<'a>> {
        let asked = self
            .solicitation()
            .filter(|asked| asked.address.is_ipv4())?;
        let (host, link) = (&self.node.host, self.hearer_of(&asked)?);
        let mut tuple = asked.passage.query.tuple.reversed();
        tuple.source.set_ip(asked.address);
        let query = RouteQuery {
            tuple,
            input: None,
            ..asked.passage.query
        };
        let back = Passage::supposed(host, query);
        let mut modes = ["rp_filter", "arp_filter"].into_iter();
        modes
            .any(|name| {
                back.fails_the_filter(link, host.sysctls.in_effect(&link.name, name).unwrap_or(0))
            })
            .then_some(back)
    }
}

impl Solicitation<'_> {
    /// Why `link` would not answer, though `holder` has the address.
    pub fn deafness(&self, holder: &Namespace, link: &Link) -> Option<Deafness> {
        if link.no_arp && self.address.is_ipv4() {
            return Some(Deafness::NoArp);
        }
        let mode = holder.sysctls.in_effect(&link.name, "arp_ignore")?;
        let asker = self.passage.query.tuple.source.ip();
        let mut own = link
            .addresses
            .iter()
            .filter(|own| own.addr() == self.address);
        let is_ignored = match mode {
            1 => own.next().is_none(),
            2 => !own.any(|own| own.contains(&asker)),
            8 => true,
            _ => false,
        };
        (is_ignored && self.address.is_ipv4()).then_some(Deafness::Ignores(mode))
    }
}
