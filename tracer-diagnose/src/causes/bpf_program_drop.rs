//! Another eBPF program dropped the packet.

use tracer_model::node::{Link, ProgramOwner};
use tracer_model::text::{Text, text};

use crate::evidence::Case;
use crate::finding::shell::{command, words};
use crate::finding::{Cause, Checks, Finding, Isolation, Manual, Rank, Section, Trait};

pub static CAUSE: Cause = Cause {
    id: "bpf-program-drop",
    manual: Manual {
        section: Section::OneNode,
        symptom: "Traffic vanishes, and no firewall rule counts it.",
        evidence: "A tc, tcx, netkit or XDP program dropped the packet. The finding names the \
            program and the device; Cilium, Calico or AWS's policy agent if it is theirs; and for \
            Cilium its reason.",
        fix: "Ask the software that attached it, since it may be enforcing a policy. The finding \
            gives the next command.",
    },
    rank: Rank::Program,
    traits: &[Trait::MayBeDeliberate],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        stall: Some(stall),
        isolation: Some(isolation),
        ..Checks::NONE
    },
};

fn stall(case: &Case) -> Option<Finding> {
    case.loss().and_then(|_| failure(case))
}

fn failure(case: &Case) -> Option<Finding> {
    let drop = case.program_drop()?;
    let (pod, owner) = (case.node.pod(drop.here.id), drop.owners().next());
    let inside = pod.map(|pod| text!(" in {}", pod.name));
    let summary = text!(
        "{}{inside} dropped the {}.",
        drop.culprit(),
        case.direction()
    );
    let note = case.loss().and_then(|loss| loss.note);
    let whose = owner.map(|owner| match (owner, note) {
        (ProgramOwner::Cilium, Some(note)) => {
            text!("Cilium attached it, and left in the packet its {note}.")
        }
        (ProgramOwner::Cilium, None) => text!("Cilium attached it."),
        (ProgramOwner::Calico, _) => {
            text!("Calico attached it: this node runs its eBPF data plane.")
        }
        (ProgramOwner::AwsPolicyAgent, _) => {
            text!("AWS's network policy agent attached it, to enforce NetworkPolicies.")
        }
    });
    let finding = (case.finding(&CAUSE, summary).in_pod(pod))
        .on_interface(&drop.link.name)
        .likely_unless(drop.was_seen)
        .evidence(whose);
    Some(finding.fix(text!(
        "nettrace cannot see into the program, and it may be enforcing a policy: ask the software \
         that attached it. {}",
        next_step(owner, drop.link)
    )))
}

fn next_step(owner: Option<ProgramOwner>, link: &Link) -> Text {
    match owner {
        Some(ProgramOwner::Cilium) => {
            text!("`cilium-dbg monitor --type drop` in this node's Cilium pod shows each drop.")
        }
        Some(ProgramOwner::Calico) => {
            let counters = words![
                "calico-node",
                "-bpf",
                "counters",
                "dump",
                text!("--iface={}", link.name)
            ];
            text!(
                "`{}` in this node's calico-node pod counts its drops by reason.",
                command(&counters).unwrap_or_else(|| text!("calico-node -bpf counters dump"))
            )
        }
        Some(ProgramOwner::AwsPolicyAgent) => text!(
            "`kubectl get policyendpoints -A` lists what it enforces, and \
             `/opt/cni/bin/aws-eks-na-cli ebpf loaded-ebpfdata` on this node the maps that hold it."
        ),
        None => text!("`bpftool net show` lists what is attached."),
    }
}

fn isolation(case: &Case, finding: &Finding) -> Option<Isolation> {
    let is_at_a_pod =
        finding.place.pod.is_some() || case.link().is_some_and(|link| link.pod.is_some());
    is_at_a_pod.then_some(Isolation::Declared)
}

#[cfg(test)]
mod tests {
    use tracer_model::node::{Attachment, ProgramOwner};

    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_tc_drop_on_a_device_with_a_program_proves_it() {
        let mut node = TestNode::a().routed();
        node.attach_program(CLIENT, Attachment::TcIngress);
        node.connect(CLIENT, WEB).dropped("TC_INGRESS");
        node.verdict().assert_cause(&CAUSE, Proven);
    }

    #[test]
    fn a_kernel_that_gives_no_reason_makes_it_likely() {
        let mut node = TestNode::a().routed();
        node.attach_program(CLIENT, Attachment::TcIngress);
        node.connect(CLIENT, WEB).dropped_in("sch_handle_ingress");
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn a_program_on_the_other_hook_is_not_blamed() {
        let mut node = TestNode::a().routed();
        node.attach_program(CLIENT, Attachment::TcEgress);
        node.connect(CLIENT, WEB).dropped("TC_INGRESS");
        node.verdict().assert_cause(&packet_dropped::CAUSE, Proven);
    }

    #[test]
    fn only_ciliums_programs_leave_a_note() {
        let mut node = TestNode::a().routed();
        node.attach_program(CLIENT, Attachment::TcIngress);
        node.veth(CLIENT).programs[0].owner = Some(ProgramOwner::Calico);
        node.connect(CLIENT, WEB).dropped_by_cilium(Some(133));
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .says("--iface=veth10");
    }

    #[test]
    fn a_reason_of_ciliums_that_has_no_cause_is_quoted() {
        let mut node = TestNode::a().with_cilium();
        node.connect(CLIENT, WEB).dropped_by_cilium(Some(132));
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .says("source address is not the pod's own");
    }
}
