//! Another eBPF program dropped the packet.

use tracer_model::node::{Attachment, Link, Namespace, NetkitEnd};
use tracer_model::record::{LossKind, Point};
use tracer_model::text::{ProgramName, Text, list, text};

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Isolation, Manual, Rank, Section, Trait};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "bpf-program-drop",
    manual: Manual {
        section: Section::OneNode,
        symptom: "Traffic vanishes, and no firewall rule counts it.",
        evidence: "A tc, netkit or XDP program dropped the packet. The finding names the program \
            and the device.",
        fix: "Ask the software that attached it, since it may be enforcing a policy. For Cilium, \
            run `cilium-dbg monitor --type drop`.",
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
    in_netkit(case).or_else(|| on_a_device(case))
}

fn isolation(case: &Case, finding: &Finding) -> Option<Isolation> {
    let is_at_a_pod =
        finding.place.pod.is_some() || case.link().is_some_and(|link| link.pod.is_some());
    is_at_a_pod.then_some(Isolation::Declared)
}

fn on_a_device(case: &Case) -> Option<Finding> {
    let (here, link, attachment, was_seen) = suspect(case)?;
    let programs = link
        .programs
        .iter()
        .filter(|program| program.attachment == attachment);
    let names = programs.map(|program| label(program.name.as_ref(), program.id));
    let stage = match attachment {
        Attachment::Xdp => "XDP",
        Attachment::TcIngress => "tc ingress",
        Attachment::TcEgress => "tc egress",
    };
    Some(blame(case, stage, names.collect(), here, link)?.likely_unless(was_seen))
}

fn in_netkit(case: &Case) -> Option<Finding> {
    let (here, link, stage, end) = netkit_end(case)?;
    let programs = end.programs.as_ref()?.iter();
    let names = programs.map(|program| label(program.name.as_ref(), Some(program.id)));
    blame(case, stage, names.collect(), here, link)
}

/// netkit gives no reason. It hands a packet to the other end before it runs the sender's
/// programs, so only they or the sender's policy can have dropped it there.
pub(super) fn netkit_end<'a>(
    case: &Case<'a>,
) -> Option<(&'a Namespace, &'a Link, &'static str, &'a NetkitEnd)> {
    case.loss()
        .filter(|loss| loss.function.as_deref() == Some("netkit_xmit"))?;
    let sent = case
        .fate
        .packet?
        .events()
        .iter()
        .rfind(|it| it.point == Point::Transmit)?;
    let sender = case.node.namespace(sent.netns)?;
    let (near, far) = (sender.link(sent.device)?, case.link()?);
    match (&near.netkit, &far.netkit) {
        _ if std::ptr::eq(near, far) => None,
        (Some(pair), _) => Some((sender, near, "netkit/primary", &pair.primary)),
        (_, Some(pair)) => Some((case.here()?, far, "netkit/peer", &pair.peer)),
        _ => None,
    }
}

fn label(name: Option<&ProgramName>, id: Option<u32>) -> Text {
    match (name, id) {
        (Some(name), Some(id)) => text!("{name} (id {id})"),
        (None, Some(id)) => text!("id {id}"),
        _ => text!("a classic BPF filter"),
    }
}

fn blame(
    case: &Case,
    stage: &'static str,
    names: Vec<Text>,
    here: &Namespace,
    link: &Link,
) -> Option<Finding> {
    let programs = match &names[..] {
        [] => return None,
        [only] => text!("The {stage} program {only}"),
        several => text!("One of the {stage} programs {}", list(several)),
    };
    let pod = case.node.pod(here.id);
    let inside = pod.map(|pod| text!(" in {}", pod.name));
    let summary = text!(
        "{programs} on {}{inside} dropped the {}.",
        link.name,
        case.direction()
    );
    let next = match case.node.kubernetes.datapath.as_deref() {
        Some("Cilium") => {
            "`cilium-dbg monitor --type drop` in this node's Cilium pod gives its reason."
        }
        _ => "`bpftool net show` lists what is attached.",
    };
    let finding = case
        .finding(&CAUSE, summary)
        .in_pod(pod)
        .on_interface(&link.name);
    Some(finding.fix(text!(
        "nettrace cannot see into the program, and it may be enforcing a policy: ask the software \
         that attached it. {next}"
    )))
}

fn suspect<'a>(case: &Case<'a>) -> Option<(&'a Namespace, &'a Link, Attachment, bool)> {
    let (here, link) = (case.here()?, case.link()?);
    if let Some(loss) = case.loss() {
        // Kernels with no drop reasons still name the function that runs the programs.
        let (attachment, was_seen) = match (
            loss.kind(),
            loss.reason
                .is_none()
                .then_some(loss.function.as_deref())
                .flatten(),
        ) {
            (LossKind::TrafficControlIn, _) => (Attachment::TcIngress, true),
            (LossKind::TrafficControlOut, _) => (Attachment::TcEgress, true),
            (LossKind::Xdp, _) => (Attachment::Xdp, true),
            (_, Some("__netif_receive_skb_core" | "sch_handle_ingress")) => {
                (Attachment::TcIngress, false)
            }
            (_, Some("__dev_queue_xmit" | "sch_handle_egress")) => (Attachment::TcEgress, false),
            _ => return None,
        };
        return Some((here, link, attachment, was_seen));
    }
    // A veth's own XDP runs before any tracepoint, and frees the packet without one.
    if case.fate.outcome != Outcome::Vanished || case.last()?.point != Point::Transmit {
        return None;
    }
    let far = case.node.namespace(link.pod.unwrap_or(case.node.host.id))?;
    Some((far, far.link(link.peer?)?, Attachment::Xdp, false))
}

#[cfg(test)]
mod tests {
    use tracer_model::node::Attachment;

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
}
