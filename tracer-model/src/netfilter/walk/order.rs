//! Which base chains a packet meets at a hook, and in what order.

use super::course::Course;
use super::facts::{ConntrackState, PacketFacts};
use super::judge::{Judge, Truth};
use crate::net::{Family, Hook};
use crate::netfilter::condition::Field;
use crate::netfilter::ipset::Ipsets;
use crate::netfilter::table::{Base, Table};

pub struct BaseChain<'a> {
    pub judge: Judge<'a>,
    pub chain: &'a str,
    pub base: &'a Base,
    /// Chains of equal rank run in an order that the kernel does not tell.
    pub rank: (i32, i32, i32),
}

pub fn base_chains<'a>(
    (tables, ipsets): (&'a [Table], &'a Ipsets),
    hook: Hook,
    packet: &'a PacketFacts,
) -> Vec<BaseChain<'a>> {
    let applies = |table: &&Table| match table.family {
        Family::Inet | Family::Netdev => true,
        Family::Bridge => packet.bridged,
        family => family == Family::of(packet.tuple.source.ip()),
    };
    let mut found = Vec::new();
    for table in tables.iter().filter(applies) {
        for (chain, base) in table.base_chains().filter(|(_, base)| base.hook == hook) {
            // NAT chains are all called from one place, whatever their own priority.
            let priority = match (base.nat, hook) {
                (false, _) => base.priority,
                (true, Hook::Prerouting | Hook::Output) => -100,
                (true, _) => 100,
            };
            let rank = (layer(table.family, base), priority, base.priority);
            found.push(BaseChain {
                judge: Judge {
                    packet,
                    table,
                    ipsets,
                    hook,
                    priority,
                },
                chain,
                base,
                rank,
            });
        }
    }
    found.sort_by_key(|chain| chain.rank);
    found
}

/// Puts a bridge's chains before or after those of IP, which br_netfilter calls in their midst.
fn layer(family: Family, base: &Base) -> i32 {
    match (family, base.hook) {
        (Family::Bridge, Hook::Output) => 1,
        (Family::Bridge, Hook::Prerouting | Hook::Forward) if base.priority >= 0 => 1,
        (Family::Bridge, _) => -1,
        _ => 0,
    }
}

impl BaseChain<'_> {
    pub fn is_entered(&self, course: &Course) -> Truth {
        match self.base.hook {
            Hook::Ingress => self
                .judge
                .fits_any(Field::Input, &self.base.devices, course),
            Hook::Egress => self
                .judge
                .fits_any(Field::Output, &self.base.devices, course),
            _ if self.base.nat => {
                let is_new = Truth::of(course.state.map(|state| state == ConntrackState::New));
                is_new.min(Truth::of(course.is_bound).negated())
            }
            _ => Truth::Yes,
        }
    }
}
