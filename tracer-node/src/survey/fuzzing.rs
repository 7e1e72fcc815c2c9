//! The survey's decoders, on netlink messages from the fuzzer.

use netlink_packet_core::Parseable;
use netlink_packet_route::link::LinkAttribute;
use tracer_model::node::{Attachment, Namespace};

use super::{ipsec, link, neighbours, programs, route, routing_rules};
use crate::platform::{Message, abi};

const NEW_POLICY: u16 = 19;

pub fn messages(messages: &[Message]) {
    let mut here = Namespace::default();
    for message in messages {
        add(&mut here, message);
    }
    for route in &here.routes {
        here.show_route(route);
        here.route_to(route.destination.addr());
    }
}

fn add(here: &mut Namespace, Message { kind, payload, .. }: &Message) -> Option<()> {
    if *kind == NEW_POLICY {
        here.ipsec.policies.push(ipsec::policy_from(payload)?);
    }
    // An answer's kind is two below its request's.
    match kind.checked_add(2)? {
        abi::RTM_GETLINK => {
            let mut message = link::parse_link(payload)?;
            // The kernel would be asked for the program's name.
            (message.attributes).retain(|it| !matches!(it, LinkAttribute::Xdp(_)));
            here.links.push(link::from_message(message));
        }
        abi::RTM_GETADDR => _ = link::own_address(&parse(payload)?),
        abi::RTM_GETROUTE => here.routes.push(route::route_from(parse(payload)?)?),
        abi::RTM_GETNEIGH => _ = neighbours::ends(&parse(payload)?),
        abi::RTM_GETRULE => _ = routing_rules::rule_from(parse(payload)?),
        abi::RTM_GETTFILTER => _ = programs::from_filter(Attachment::TcIngress, parse(payload)?),
        abi::RTM_GETNEIGHTBL => _ = route::table_from(parse(payload)?),
        _ => {}
    }
    Some(())
}

fn parse<T: Parseable<[u8]>>(payload: &[u8]) -> Option<T> {
    T::parse(payload).ok()
}
