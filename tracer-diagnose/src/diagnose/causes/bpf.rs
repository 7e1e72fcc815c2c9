//! Another eBPF program dropped the packet.

use tracer_model::node::{Attachment, Link, Namespace};
use tracer_model::record::{LossKind, Point};
use tracer_model::text::list;

use crate::diagnose::case::Case;
use crate::diagnose::{Cause, Finding};
use crate::journey::Outcome;

pub fn dropped(case: &Case) -> Option<Finding> {
    in_netkit(case).or_else(|| on_a_device(case))
}

fn on_a_device(case: &Case) -> Option<Finding> {
    let (here, link, attachment, was_seen) = suspect(case)?;
    let programs = link.programs.iter();
    let names = programs
        .filter(|program| program.attachment == attachment)
        .map(|program| label(program.name.as_deref(), program.id));
    let stage = match attachment {
        Attachment::Xdp => "XDP",
        Attachment::TcIngress => "tc ingress",
        Attachment::TcEgress => "tc egress",
    };
    let subject = subject(stage, names.collect())?;
    Some(blame(case, &subject, here, link).likely_unless(was_seen))
}

/// netkit gives no reason. It hands a packet to the other end before it runs the sender's
/// programs, so only they or the sender's policy can have dropped it there.
fn in_netkit(case: &Case) -> Option<Finding> {
    case.loss()
        .filter(|loss| loss.function.as_deref() == Some("netkit_xmit"))?;
    let events = case.fate.packet?.events();
    let sent = events.iter().rfind(|it| it.point == Point::Transmit)?;
    let sender = case.node.namespace(sent.netns)?;
    let (near, far) = (sender.link(sent.device)?, case.link()?);
    if std::ptr::eq(near, far) {
        return None;
    }
    let (here, link, stage, end) = match (&near.netkit, &far.netkit) {
        (Some(pair), _) => (sender, near, "netkit/primary", &pair.primary),
        (_, Some(pair)) => (case.here()?, far, "netkit/peer", &pair.peer),
        _ => return None,
    };
    let programs = end.programs.as_ref()?.iter();
    let names = programs.map(|program| label(program.name.as_deref(), Some(program.id)));
    if let Some(subject) = subject(stage, names.collect()) {
        return Some(blame(case, &subject, here, link));
    }
    end.drops_by_default.then(|| {
        let summary = format!(
            "{} dropped the {}: it has no {stage} program, and its policy is to drop without one.",
            link.name,
            case.direction()
        );
        let mut finding = case.finding(Cause::PacketDropped, summary);
        finding.place.pod = case.node.pod(here.id).map(|pod| pod.name.clone());
        finding.on_interface(&link.name).fix(
            "The CNI's agent attaches that program. See whether it runs on this node, and what \
             its log says of this pod.",
        )
    })
}

fn label(name: Option<&str>, id: Option<u32>) -> String {
    match (name, id) {
        (Some(name), Some(id)) => format!("{name} (id {id})"),
        (None, Some(id)) => format!("id {id}"),
        _ => "a classic BPF filter".to_owned(),
    }
}

fn subject(stage: &str, names: Vec<String>) -> Option<String> {
    match names.len() {
        0 => None,
        1 => Some(format!("The {stage} program {}", list(names))),
        _ => Some(format!("One of the {stage} programs {}", list(names))),
    }
}

fn blame(case: &Case, subject: &str, here: &Namespace, link: &Link) -> Finding {
    let inside = case.node.pod(here.id).map(|pod| pod.name.clone());
    let device = inside
        .as_ref()
        .map_or(link.name.clone(), |pod| format!("{} in {pod}", link.name));
    let summary = format!("{subject} on {device} dropped the {}.", case.direction());
    let next = match case.node.kubernetes.datapath.as_deref() {
        Some("Cilium") => {
            "`cilium-dbg monitor --type drop` in this node's Cilium pod gives its reason."
        }
        _ => "`bpftool net show` lists what is attached.",
    };
    let mut finding = case
        .finding(Cause::BpfProgramDrop, summary)
        .on_interface(&link.name);
    finding.place.pod = inside;
    finding.fix(format!("nettrace cannot see into the program, and it may be enforcing a policy: ask the software that attached it. {next}"))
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
