//! Why Cilium dropped a packet or refused a name.
//!
//! The drop is seen, and the reason is not. It has three sources, all of them Cilium's private
//! state: the note in the packet, the counter for that code, and the map that would have decided.
//! It is confirmed where two agree and none dissents.

use tracer_model::node::{Decree, Flow, Namespace, Node, ProgramOwner, Ruling};
use tracer_model::record::{Answer, DropNote};
use tracer_model::text::{Text, text};

use super::{Case, Denial};
use crate::journey::{Exchange, Packet};

pub struct CiliumDrop {
    pub code: u8,
    pub is_confirmed: bool,
    pub evidence: Vec<Text>,
}

impl Exchange {
    /// The flow on which a datapath's policy has to be asked, to explain what became of this.
    pub fn flow_in_question(&self, node: &Node) -> Option<Flow> {
        node.ebpf_datapath.as_ref()?;
        let by_a_program =
            |packet: &&Packet| packet.loss().is_some_and(|loss| loss.may_be_by_a_program());
        let dropped = self
            .packets
            .iter()
            .find(by_a_program)
            .map(|packet| packet.last().headers.tuple);
        let (source, destination) = match dropped {
            Some(tuple) => (tuple.source, tuple.destination),
            None if self.response_code() == Some(Answer::REFUSED) => (self.client, self.backend()),
            None => return None,
        };
        Some(Flow {
            protocol: self.protocol,
            source: source.ip(),
            destination,
        })
    }
}

impl<'a> Case<'a> {
    pub(crate) fn cilium_drop(&self) -> Option<CiliumDrop> {
        let drop = self
            .program_drop()
            .filter(|drop| drop.owners().any(|it| it == ProgramOwner::Cilium))?;
        let note = self.loss()?.note;
        let by_the_maps = || {
            let mut codes = [
                DropNote::NO_BACKEND,
                DropNote::NOT_ALLOWED,
                DropNote::DENIED,
            ]
            .into_iter();
            // In audit mode the maps deny what the programs let through.
            codes.find(|code| {
                self.maps_bear_out(*code) == Some(true) && self.was_counted(*code) != Some(false)
            })
        };
        let code = note.map(|note| note.code).or_else(by_the_maps)?;
        let (counted, in_the_maps) = (self.was_counted(code), self.maps_bear_out(code));
        let sources = [note.map(|_| true), counted, in_the_maps];
        let agreeing = sources
            .iter()
            .filter(|source| **source == Some(true))
            .count();
        let account = match note {
            Some(note) => text!("{} dropped it, with Cilium's {note}.", drop.culprit()),
            None => text!(
                "{} dropped it, and left no reason in the packet.",
                drop.culprit()
            ),
        };
        let evidence = [
            Some(account),
            (counted == Some(true))
                .then(|| text!("Cilium's count of drops with code {code} rose.")),
            (in_the_maps == Some(false))
                .then(|| text!("Its maps, read afterwards, would not drop it for that reason.")),
        ];
        Some(CiliumDrop {
            code,
            is_confirmed: agreeing >= 2
                && !sources.contains(&Some(false))
                && (drop.was_seen || note.is_some()),
            evidence: evidence.into_iter().flatten().collect(),
        })
    }

    /// With whether that is confirmed.
    pub(crate) fn denial_by_cilium(&self) -> Option<(Denial, bool)> {
        let drop = self
            .cilium_drop()
            .filter(|drop| matches!(drop.code, DropNote::NOT_ALLOWED | DropNote::DENIED))?;
        let (tuple, note) = (self.last()?.headers.tuple, self.loss()?.note);
        let ruling = self.ruling_for(drop.code);
        let by_the_note = || match note?.at_ingress {
            true => Some(false),
            false => self.node.pod_at(tuple.source.ip()).map(|_| true),
        };
        let identities = match (ruling, note) {
            (Some(ruling), _) => Some(text!(
                "Its identities: {} → {}.",
                ruling.source,
                ruling.destination
            )),
            (_, Some(note)) => Some(text!(
                "Its identities: {} → {}.",
                note.source_identity,
                note.destination_identity
            )),
            _ => None,
        };
        let denial = Denial {
            tuple,
            is_egress: ruling.map(|ruling| ruling.is_egress).or_else(by_the_note),
            policies: ruling
                .map(|ruling| ruling.policies.clone())
                .unwrap_or_default(),
            is_explicit: drop.code == DropNote::DENIED,
            evidence: drop.evidence.into_iter().chain(identities).collect(),
        };
        Some((denial, drop.is_confirmed))
    }

    /// The client's ruling, if that hands a query to the DNS proxy, and the reply was REFUSED.
    pub(crate) fn refusal_by_ciliums_proxy(&self) -> Option<&'a Ruling> {
        let is_refused = self.exchange.response_code() == Some(Answer::REFUSED);
        (self.rulings())
            .find(|ruling| is_refused && ruling.is_egress && ruling.decree == Decree::Proxied)
    }

    /// One of the dropped packet's ends, if Cilium has no record of that pod.
    pub(crate) fn pod_unknown_to_cilium(&self) -> Option<&'a Namespace> {
        let (unknown, tuple) = (
            &self.node.ebpf_datapath.as_ref()?.unknown_pods,
            self.last()?.headers.tuple,
        );
        let pods = [tuple.source, tuple.destination].map(|end| self.node.pod_at(end.ip()));
        pods.into_iter()
            .flatten()
            .find(|pod| unknown.contains(&pod.id))
    }

    fn rulings(&self) -> impl Iterator<Item = &'a Ruling> + use<'a> {
        let flow = self.exchange.flow_in_question(self.node);
        let all = self
            .node
            .ebpf_datapath
            .iter()
            .flat_map(|datapath| &datapath.rulings);
        all.filter(move |ruling| Some(ruling.flow) == flow)
    }

    /// The first ruling against the packet, since the sender's policy runs before the receiver's.
    fn ruling_for(&self, code: u8) -> Option<&'a Ruling> {
        let note = self.loss()?.note;
        // The packet may have been taken for someone else's than the maps now say.
        let is_as_noted = |ruling: &Ruling| {
            note.is_none_or(|note| match ruling.is_egress {
                true => !note.at_ingress && note.destination_identity == ruling.destination.number,
                false => note.at_ingress && note.source_identity == ruling.source.number,
            })
        };
        let against = self.rulings().find(|ruling| {
            matches!(ruling.decree, Decree::NotAllowed | Decree::Denied) && is_as_noted(ruling)
        })?;
        ((against.decree == Decree::Denied) == (code == DropNote::DENIED)).then_some(against)
    }

    /// `None` if no map that was read bears on that code.
    fn maps_bear_out(&self, code: u8) -> Option<bool> {
        match code {
            DropNote::NOT_ALLOWED | DropNote::DENIED => self
                .rulings()
                .next()
                .map(|_| self.ruling_for(code).is_some()),
            DropNote::NO_BACKEND => {
                let dialled = self.last()?.headers.tuple.destination;
                Some(
                    self.node
                        .service_port(self.exchange.protocol, dialled)?
                        .refusal
                        .is_some(),
                )
            }
            DropNote::ENDPOINT_NOT_READY | DropNote::MISSED_TAIL_CALL | DropNote::UNROUTABLE => {
                self.pod_unknown_to_cilium().map(|_| true)
            }
            _ => None,
        }
    }

    fn was_counted(&self, code: u8) -> Option<bool> {
        let count = |node: &Node| {
            Some(
                *node
                    .ebpf_datapath
                    .as_ref()?
                    .drops
                    .as_ref()?
                    .get(&code)
                    .unwrap_or(&0),
            )
        };
        let dropped_ns = self.last()?.time_ns;
        let spans_the_drop = self.baseline.taken_ns < dropped_ns && dropped_ns < self.node.taken_ns;
        spans_the_drop.then_some(count(self.node)? > count(self.baseline)?)
    }
}

#[cfg(test)]
mod tests {
    use tracer_model::node::DnsProxy;

    use super::*;
    use crate::testing::*;

    fn denied(note: Option<u8>, is_counted: bool, decree: Option<Decree>) -> Verdict {
        let mut node = TestNode::a().with_cilium();
        node.connect(CLIENT, WEB).dropped_by_cilium(note);
        match is_counted {
            true => node.count_cilium_drop(DropNote::NOT_ALLOWED),
            false => node.cilium().drops = None,
        }
        decree.map(|decree| node.rule_on_egress(WEB, decree));
        node.verdict()
    }

    #[test]
    fn any_two_sources_prove_a_denial_and_one_does_not() {
        let (note, decree) = (Some(DropNote::NOT_ALLOWED), Some(Decree::NotAllowed));
        let cause = &network_policy_drop::CAUSE;
        denied(note, true, None)
            .assert_cause(cause, Proven)
            .says("1001 → 1002");
        denied(note, false, decree)
            .assert_cause(cause, Proven)
            .says("shop/egress");
        denied(None, true, decree)
            .assert_cause(cause, Proven)
            .says("egress from shop/client");
        denied(note, false, None).assert_cause(cause, Likely);
        denied(None, false, decree).assert_cause(cause, Likely);
    }

    #[test]
    fn a_count_alone_is_of_any_packet_on_the_node() {
        denied(None, true, None).assert_cause(&bpf_program_drop::CAUSE, Proven);
    }

    #[test]
    fn maps_that_allow_it_leave_the_denial_unproven_and_unnamed() {
        let verdict = denied(Some(DropNote::NOT_ALLOWED), true, Some(Decree::Allowed));
        verdict.assert_cause(&network_policy_drop::CAUSE, Likely);
        assert!(verdict.first().policies.is_empty());
    }

    #[test]
    fn maps_that_only_audit_are_not_blamed_for_another_drop() {
        let mut node = TestNode::a().with_cilium();
        node.connect(CLIENT, WEB).dropped_by_cilium(None);
        node.rule_on_egress(WEB, Decree::NotAllowed);
        node.verdict()
            .assert_cause(&bpf_program_drop::CAUSE, Proven);
    }

    #[test]
    fn a_refusal_is_the_proxys_only_if_no_rule_allows_the_name() {
        let refused = |pattern: &str| {
            let mut node = TestNode::a().with_cilium();
            node.query_for("api.example.", CLIENT, COREDNS)
                .answered_with(Answer::REFUSED);
            let patterns = vec![pattern.into()];
            node.rule_on_egress(COREDNS, Decree::Proxied).dns_proxy = Some(DnsProxy {
                patterns,
                refused: 1,
            });
            node.verdict()
        };
        refused("*.cluster.local").assert_cause(&network_policy_drop::CAUSE, Proven);
        refused("*.example").assert_cause(&dns_server_error::CAUSE, Proven);
    }

    #[test]
    fn other_codes_lead_to_the_causes_that_kube_proxy_has_too() {
        let dropped = |server, code, change: fn(&mut TestNode)| {
            let mut node = TestNode::a().with_cilium();
            node.connect(CLIENT, server).dropped_by_cilium(Some(code));
            node.count_cilium_drop(code);
            change(&mut node);
            node.verdict()
        };
        dropped(WEB_SERVICE, DropNote::NO_BACKEND, |node| {
            node.empty_in_cilium(WEB_SERVICE)
        })
        .assert_cause(&no_endpoints::CAUSE, Proven)
        .says("so Cilium rejects it");
        dropped(WEB, DropNote::CONNTRACK_FULL, |_| ()).assert_cause(&conntrack_full::CAUSE, Proven);
        dropped(WEB, DropNote::ENDPOINT_NOT_READY, |_| ())
            .assert_cause(&endpoint_not_programmed::CAUSE, Proven);
        dropped(WEB, DropNote::UNROUTABLE, |node| node.remove_pod(WEB))
            .assert_cause(&endpoint_unreachable::CAUSE, Proven);
        let forget = |node: &mut TestNode| node.cilium().unknown_pods = vec![111];
        dropped(WEB, DropNote::UNROUTABLE, forget)
            .assert_cause(&endpoint_not_programmed::CAUSE, Proven)
            .says("no record of shop/web");
    }
}
