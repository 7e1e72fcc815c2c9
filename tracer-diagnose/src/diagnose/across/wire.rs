//! What went wrong between two nodes.

use tracer_model::net::Direction;
use tracer_model::text::list;

use super::station::Alibi;
use super::{Atlas, Station, Stop};
use crate::diagnose::causes::tunnel::ANNOUNCE_AGAIN;
use crate::diagnose::{Cause, Confidence, Finding};
use crate::journey::{Crossing, Outcome};

const NS_PER_MS: u64 = 1_000_000;

/// A packet that left one node for another.
struct Trip<'a> {
    from: &'a Stop<'a>,
    to: &'a Station,
    out: &'a Crossing,
    direction: Direction,
}

/// The request was tunnelled to a node other than the one with its pod, and failed there.
pub(super) fn reached_the_wrong_node(near: &Stop, far: &Stop, atlas: &Atlas) -> Option<Finding> {
    let out = near.leg.request_out.as_ref()?;
    let to = *atlas.holder(out.tuple.destination.ip())?.first()?;
    let is_astray = out.tunnel.is_some()
        && !to.is_same_node(far.station)
        && far.leg.outcome == Outcome::Dropped;
    let trip = Trip {
        from: near,
        to,
        out,
        direction: Direction::Request,
    };
    let evidence = format!("It arrived at {}, which dropped it.", far.station.name);
    is_astray.then(|| trip.wrong_peer().evidence([evidence]))
}

/// `last` sent the request on, and no capture shows it arriving.
pub(super) fn lost_request(own: &Finding, last: &Stop, atlas: &Atlas) -> Option<Finding> {
    let is_unanswered = last.leg.outcome == Outcome::Left && last.leg.reply_in.is_none();
    let out = last.leg.request_out.as_ref().filter(|_| is_unanswered)?;
    let so_far = last.finding.unwrap_or(own);
    let destination = out.tuple.destination.ip();
    let is_another = |found: &Vec<&Station>| !found[0].is_same_node(last.station);
    let holder = atlas
        .holder(destination)
        .or_else(|| atlas.holder(out.addressee()));
    let Some(captures) = holder.filter(is_another) else {
        let why = format!("None of the captures is from the machine that holds {destination}.");
        return Some(so_far.clone().evidence([why]));
    };
    let asked = captures
        .iter()
        .map(|to| (*to, to.would_have_seen(last.station, last.leg, out)));
    let (to, alibi) = asked.max_by_key(|(to, alibi)| (alibi.is_ok(), to.watch.is_some()))?;
    let trip = Trip {
        from: last,
        to,
        out,
        direction: Direction::Request,
    };
    Some(match alibi {
        Ok(alibi) => trip.never_arrived(so_far, alibi),
        Err(why) => so_far.clone().evidence([why]),
    })
}

/// `far` answered, and `near` never saw the reply.
pub(super) fn lost_reply(own: &Finding, near: &Stop, far: &Stop) -> Option<Finding> {
    let (came, out) = (far.leg.request_in.as_ref()?, far.leg.reply_out.as_ref()?);
    if near.leg.reply_in.is_some() {
        return None;
    }
    let trip = Trip {
        from: far,
        to: near.station,
        out,
        direction: Direction::Reply,
    };
    if let Some(finding) = trip.around_the_translation(near) {
        return Some(finding);
    }
    let (name, far_name) = (&near.station.name, &far.station.name);
    let delay_ms = out.time_ns.saturating_sub(came.time_ns) / NS_PER_MS;
    let sent_ns = near.leg.request_out.as_ref()?.time_ns;
    let watched_ms = near
        .station
        .watch
        .as_ref()
        .map(|watch| watch.until_ns.saturating_sub(sent_ns) / NS_PER_MS);
    // The shortest that any probe waits is under half of the time-out.
    let waited_ms = (near.station.question.timeout_ms * 2 / 5).min(watched_ms.unwrap_or(u64::MAX));
    let doubt = if delay_ms >= waited_ms {
        Some(format!(
            "{far_name} did answer, but only after {delay_ms} ms."
        ))
    } else if near.leg.is_lossy {
        Some(format!(
            "The reply left {far_name}, but {name} lost events and may have missed it."
        ))
    } else {
        None
    };
    if let Some(doubt) = doubt {
        return Some(own.clone().evidence([doubt]));
    }
    if came.tunnel.is_some() && out.tunnel.is_none() && matches!(out.gateway, Some((_, true))) {
        let summary = format!(
            "{far_name} has no route to {}, so the reply left on {} by the default route instead of \
             through the tunnel.",
            out.tuple.destination.ip(),
            out.interface
        );
        let finding = trip
            .finding(Cause::RouteMissing, summary)
            .at_most(Confidence::Likely);
        return Some(finding.fix(format!(
            "The CNI's agent on {far_name} adds the routes to other nodes' pods: check its log, and \
             restart it."
        )));
    }
    let sentence = format!("{name} was waiting for it and lost no events.");
    Some(trip.never_arrived(
        own,
        Alibi {
            sentence,
            is_certain: true,
        },
    ))
}

impl Trip<'_> {
    fn finding(&self, cause: Cause, summary: String) -> Finding {
        let mut finding = Finding::at(&self.from.station.name, cause, summary);
        (finding.confidence, finding.place.direction) = (Confidence::Proven, Some(self.direction));
        finding
            .on_interface(&self.out.interface)
            .about(self.direction)
    }

    fn never_arrived(&self, so_far: &Finding, alibi: Alibi) -> Finding {
        let Self {
            out, direction, to, ..
        } = self;
        let (from, name) = (&self.from.station.name, &to.name);
        if out.is_opaque {
            return so_far.clone().evidence([format!(
                "The {direction} entered {} on {from} and did not come out on {name}. nettrace \
                 cannot see inside that tunnel, so it may have been lost on either node or between \
                 them.",
                out.interface
            )]);
        }
        let port = out
            .tunnel
            .map(|outer| outer.destination.port())
            .filter(|port| *port != 0);
        let finding = if out.tunnel.is_some() && !to.addresses.contains(&out.addressee()) {
            let doubt = format!(
                "Unless NAT maps {} to {name}, that is the fault.",
                out.addressee()
            );
            self.wrong_peer()
                .at_most(Confidence::Likely)
                .evidence([doubt])
        } else if let Some(port) = port.filter(|port| !to.tunnel_ports.contains(port)) {
            // With no device on that port, its probes did not look inside such packets either.
            let summary = format!(
                "{from} tunnels to UDP port {port}, and {name} has no tunnel on that port."
            );
            let mut finding = self
                .finding(Cause::PacketDropped, summary)
                .at_most(Confidence::Likely);
            (finding.place.node, finding.place.interface) = (name.clone(), None);
            return finding.fix(format!(
                "Check that the CNI's agent runs on {name}, with the same port."
            ));
        } else {
            self.lost_on_the_way()
        };
        finding
            .likely_unless(alibi.is_certain)
            .evidence([alibi.sentence])
    }

    fn lost_on_the_way(&self) -> Finding {
        let Self {
            out, direction, to, ..
        } = self;
        let (from, name) = (&self.from.station.name, &to.name);
        let summary = format!(
            "The {direction} left {from} on {} and never reached {name}: the network between them lost it.",
            out.interface
        );
        let (outermost, protocol) = (out.tunnel.unwrap_or(out.tuple), self.from.leg.protocol);
        let (source, destination) = (outermost.source, outermost.destination);
        let traffic = match (out.tunnel, direction) {
            (Some(_), _) if destination.port() == 0 => {
                "IP-in-IP (IP protocol 4, or 41 for IPv6)".to_owned()
            }
            (Some(_), _) => format!("UDP port {}", destination.port()),
            (None, Direction::Request) => format!("{protocol} port {}", destination.port()),
            (None, Direction::Reply) => format!("replies from {protocol} port {}", source.port()),
        };
        let is_bare = out.tunnel.is_none()
            && !(self.from.station.addresses.contains(&source.ip())
                && to.addresses.contains(&destination.ip()));
        let bare = if is_bare {
            " These packets carry pod addresses, so the network must route the pod ranges, and a \
             cloud's source/destination check must be off."
        } else {
            ""
        };
        let detour = out
            .gateway
            .filter(|(gateway, _)| !to.addresses.contains(gateway));
        let detour = detour.map(|(gateway, _)| format!("Its next hop was {gateway}."));
        let xdp = to.xdp_uplink.as_ref().map(|link| {
            format!("{link} on {name} has an XDP program, which could have dropped it unseen.")
        });
        self.finding(Cause::UnderlayLoss, summary)
            .likely_unless(xdp.is_none())
            .evidence([format!("On the wire it was {outermost}.")])
            .evidence(detour)
            .evidence(xdp)
            .fix(format!(
                "Allow {traffic} from {} to {} in the security groups, firewalls and switches between \
                 the nodes.{bare}",
                source.ip(),
                destination.ip()
            ))
    }

    fn wrong_peer(&self) -> Finding {
        let Self {
            out, direction, to, ..
        } = self;
        let summary = format!(
            "{} tunnelled the {direction} for {} to {}, which is not an address of {}, the node that \
             holds it.",
            self.from.station.name,
            out.tuple.destination.ip(),
            out.addressee(),
            to.name
        );
        let is_of_the_network = |address: &&std::net::IpAddr| {
            address.is_ipv4() == out.addressee().is_ipv4()
                && !to
                    .pod_subnets
                    .iter()
                    .any(|subnet| subnet.contains(*address))
        };
        let addresses = list(to.addresses.iter().filter(is_of_the_network));
        let device = out
            .tunnel_device
            .as_ref()
            .map_or(&out.interface, |(name, _)| name);
        self.finding(Cause::TunnelWrongPeer, summary)
            .about(&to.name)
            .on_interface(device)
            .evidence([format!("{} has {addresses}.", to.name)])
            .fix(format!(
                "{ANNOUNCE_AGAIN} On a node with several interfaces, tell the agent which to use \
                 (flannel's --iface, Calico's IP_AUTODETECTION_METHOD)."
            ))
    }

    /// `near` translated the request for a client elsewhere, and the reply did not go back to it.
    fn around_the_translation(&self, near: &Stop) -> Option<Finding> {
        let (out, holder) = (self.out, near.station);
        let client = out.tuple.destination.ip();
        let next_hop = match (out.tunnel, out.gateway) {
            (None, Some((gateway, _))) => gateway,
            _ => out.addressee(),
        };
        let has_bypassed = near.leg.request_in.is_some()
            && near.leg.backend != near.leg.server
            && !out.is_opaque
            && !holder.addresses.contains(&client)
            && !holder.addresses.contains(&next_hop);
        let summary = format!(
            "{} sent the reply to {client} by way of {next_hop}, around {}, which alone can translate \
             its source back to {}.",
            self.from.station.name, holder.name, near.leg.server
        );
        let evidence = format!(
            "{} translated the destination to {} and left the client's address as it was.",
            holder.name, near.leg.backend
        );
        let finding = self
            .finding(Cause::AsymmetricReturn, summary)
            .evidence([evidence]);
        has_bypassed.then(|| {
            finding.likely_unless(!near.leg.is_lossy).fix(format!(
                "Have {} masquerade what it forwards to another node: set kube-proxy's clusterCIDR to \
                 the pod range, or masqueradeAll, and look for a rule that clears its mark. To keep \
                 clients' addresses, use externalTrafficPolicy: Local.",
                holder.name
            ))
        })
    }
}
