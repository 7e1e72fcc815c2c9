//! Another eBPF program dropped the packet.

use crate::capture::{LossKind, Point};
use crate::diagnose::case::Case;
use crate::diagnose::words::list;
use crate::diagnose::{Cause, Finding};
use crate::journey::Outcome;
use crate::node::{Attachment, Link, Namespace};

pub fn dropped(case: &Case) -> Option<Finding> {
    let (here, link, attachment, was_seen) = suspect(case)?;
    let programs: Vec<_> = link
        .programs
        .iter()
        .filter(|program| program.attachment == attachment)
        .collect();
    let names = programs
        .iter()
        .map(|program| match (&program.name, program.id) {
            (Some(name), Some(id)) => format!("{name} (id {id})"),
            (None, Some(id)) => format!("id {id}"),
            _ => "a classic BPF filter".to_owned(),
        });
    let stage = match attachment {
        Attachment::Xdp => "XDP",
        Attachment::TcIngress => "tc ingress",
        Attachment::TcEgress => "tc egress",
    };
    let subject = match programs.len() {
        0 => return None,
        1 => format!("The {stage} program {}", list(names)),
        _ => format!("One of the {stage} programs {}", list(names)),
    };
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
        .likely_unless(was_seen)
        .on_interface(&link.name);
    finding.place.pod = inside;
    Some(finding.fix(format!("nettrace cannot see into the program, and it may be enforcing a policy: ask the software that attached it. {next}")))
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
