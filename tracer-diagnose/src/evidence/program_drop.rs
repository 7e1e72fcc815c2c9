//! Which of other software's eBPF programs dropped a packet.

use tracer_model::node::{Attachment, Link, Namespace, NetkitEnd, ProgramOwner};
use tracer_model::record::{LossKind, Point};
use tracer_model::text::{ProgramName, Text, list, text};

use super::Case;
use crate::journey::Outcome;

pub struct ProgramDrop<'a> {
    pub here: &'a Namespace,
    pub link: &'a Link,
    /// The kernel put the drop down to this hook.
    pub was_seen: bool,
    stage: &'static str,
    /// Those on the hook, of which there is at least one.
    programs: Vec<(Text, Option<ProgramOwner>)>,
}

impl ProgramDrop<'_> {
    pub fn owners(&self) -> impl Iterator<Item = ProgramOwner> {
        self.programs.iter().filter_map(|(_, owner)| *owner)
    }

    /// "The tc ingress program … on eth0"
    pub fn culprit(&self) -> Text {
        let (stage, link) = (self.stage, &self.link.name);
        match &self.programs[..] {
            [(only, _)] => text!("The {stage} program {only} on {link}"),
            several => {
                let names = list(several.iter().map(|(name, _)| name));
                text!("One of the {stage} programs {names} on {link}")
            }
        }
    }
}

impl<'a> Case<'a> {
    pub(crate) fn program_drop(&self) -> Option<ProgramDrop<'a>> {
        let found = self.drop_in_netkit().or_else(|| self.drop_on_a_device());
        found.filter(|drop| !drop.programs.is_empty())
    }

    fn drop_on_a_device(&self) -> Option<ProgramDrop<'a>> {
        let (here, link, attachment, was_seen) = self.suspect_hook()?;
        let programs = || {
            link.programs
                .iter()
                .filter(|program| program.attachment == attachment)
        };
        let stage = match (attachment, programs().all(|program| program.is_tcx)) {
            (Attachment::Xdp, _) => "XDP",
            (Attachment::TcIngress, false) => "tc ingress",
            (Attachment::TcIngress, true) => "tcx ingress",
            (Attachment::TcEgress, false) => "tc egress",
            (Attachment::TcEgress, true) => "tcx egress",
        };
        let programs = programs().map(|one| (label(one.name.as_ref(), one.id), one.owner));
        Some(ProgramDrop {
            here,
            link,
            was_seen,
            stage,
            programs: programs.collect(),
        })
    }

    fn drop_in_netkit(&self) -> Option<ProgramDrop<'a>> {
        let (here, link, stage, end) = self.netkit_end()?;
        let programs = end.programs.as_ref()?.iter();
        let programs = programs.map(|one| (label(one.name.as_ref(), Some(one.id)), one.owner));
        Some(ProgramDrop {
            here,
            link,
            was_seen: true,
            stage,
            programs: programs.collect(),
        })
    }

    /// netkit gives no reason. It hands a packet to the other end before it runs the sender's
    /// programs, so only they or the sender's policy can have dropped it there.
    pub(crate) fn netkit_end(
        &self,
    ) -> Option<(&'a Namespace, &'a Link, &'static str, &'a NetkitEnd)> {
        self.loss()
            .filter(|loss| loss.function.as_deref() == Some("netkit_xmit"))?;
        let mut events = self.fate.packet?.events().iter();
        let sent = events.rfind(|it| it.point == Point::Transmit)?;
        let sender = self.node.namespace(sent.netns)?;
        let (near, far) = (sender.link(sent.device)?, self.link()?);
        match (&near.netkit, &far.netkit) {
            _ if std::ptr::eq(near, far) => None,
            (Some(pair), _) => Some((sender, near, "netkit/primary", &pair.primary)),
            (_, Some(pair)) => Some((self.here()?, far, "netkit/peer", &pair.peer)),
            _ => None,
        }
    }

    fn suspect_hook(&self) -> Option<(&'a Namespace, &'a Link, Attachment, bool)> {
        let (here, link) = (self.here()?, self.link()?);
        if let Some(loss) = self.loss() {
            // Kernels with no drop reasons still name the function that runs the programs.
            let function = loss.function.as_deref().filter(|_| loss.reason.is_none());
            let (attachment, was_seen) = match (loss.kind(), function) {
                (LossKind::TrafficControlIn, _) => (Attachment::TcIngress, true),
                (LossKind::TrafficControlOut, _) => (Attachment::TcEgress, true),
                (LossKind::Xdp, _) => (Attachment::Xdp, true),
                (_, Some("__netif_receive_skb_core" | "sch_handle_ingress")) => {
                    (Attachment::TcIngress, false)
                }
                (_, Some("__dev_queue_xmit" | "sch_handle_egress")) => {
                    (Attachment::TcEgress, false)
                }
                _ => return None,
            };
            return Some((here, link, attachment, was_seen));
        }
        // A veth's own XDP runs before any tracepoint, and frees the packet without one.
        if self.fate.outcome != Outcome::Vanished || self.last()?.point != Point::Transmit {
            return None;
        }
        let far = self.node.namespace(link.pod.unwrap_or(self.node.host.id))?;
        Some((far, far.link(link.peer?)?, Attachment::Xdp, false))
    }
}

fn label(name: Option<&ProgramName>, id: Option<u32>) -> Text {
    match (name, id) {
        (Some(name), Some(id)) => text!("{name} (id {id})"),
        (None, Some(id)) => text!("id {id}"),
        _ => text!("a classic BPF filter"),
    }
}
