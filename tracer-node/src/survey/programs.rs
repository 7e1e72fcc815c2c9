//! Lists the eBPF programs that other software has attached to a device.

use bytes::BufMut;
use netlink_packet_core::Parseable;
use netlink_packet_route::tc::{TcAttribute, TcFilterBpfOption, TcMessage, TcOption};
use tracer_model::node::{Attachment, Link, Program, ProgramOwner};
use tracer_model::text::ProgramName;

use crate::platform;
use crate::platform::{Connection, abi};

/// The parents under which the clsact and ingress qdiscs list their filters.
const INGRESS_PARENT: u32 = 0xffff_fff2;
const EGRESS_PARENT: u32 = 0xffff_fff3;

pub fn program_with_id(attachment: Attachment, id: u32) -> Program {
    program(attachment, Some(id), platform::program_name(id))
}

fn program(attachment: Attachment, id: Option<u32>, name: Option<String>) -> Program {
    Program {
        attachment,
        id,
        owner: name.as_deref().and_then(owner_of),
        name: name.map(ProgramName::from),
        is_tcx: false,
    }
}

/// By a program's name, or a filter's, which for `tc` is a file and a section.
pub fn owner_of(name: &str) -> Option<ProgramOwner> {
    const PREFIXES: [(&str, ProgramOwner); 7] = [
        ("cil_", ProgramOwner::Cilium),
        ("bpf_lxc.o", ProgramOwner::Cilium),
        ("bpf_host.o", ProgramOwner::Cilium),
        ("bpf_netdev", ProgramOwner::Cilium),
        ("bpf_overlay.o", ProgramOwner::Cilium),
        ("cali_", ProgramOwner::Calico),
        ("calico_", ProgramOwner::Calico),
    ];
    let found = PREFIXES.iter().find(|(prefix, _)| name.starts_with(prefix));
    found.map(|(_, owner)| *owner)
}

/// Its programs' names are common ones, so the device has to be of AWS's plugin too.
fn is_of_aws(program: &Program, link: &Link) -> bool {
    let starts_with = |name: &str, either: [&str; 2]| either.iter().any(|it| name.starts_with(it));
    starts_with(
        program.name.as_deref().unwrap_or_default(),
        ["handle_ingress", "handle_egress"],
    ) && starts_with(&link.name, ["eni", "vlan"])
}

/// Those attached as tc filters or through tcx.
pub fn in_traffic_control(route: &Connection, link: &Link) -> Vec<Program> {
    let sides = [
        (Attachment::TcIngress, INGRESS_PARENT),
        (Attachment::TcEgress, EGRESS_PARENT),
    ];
    let mut programs = Vec::new();
    for (attachment, parent) in sides {
        let tcx = platform::tcx_programs(link.index, attachment == Attachment::TcIngress);
        programs.extend(tcx.into_iter().flatten().map(|id| Program {
            is_tcx: true,
            ..program_with_id(attachment, id)
        }));
        programs.extend(
            filters(route, link.index, parent).filter_map(|one| from_filter(attachment, one)),
        );
    }
    for program in programs
        .iter_mut()
        .filter(|program| is_of_aws(program, link))
    {
        program.owner = Some(ProgramOwner::AwsPolicyAgent);
    }
    programs
}

fn filters(route: &Connection, device: u32, parent: u32) -> impl Iterator<Item = TcMessage> {
    let mut request = Vec::new();
    [0, device, 0, parent, 0]
        .into_iter()
        .for_each(|field| request.put_u32_ne(field));
    let messages = route
        .dump(abi::RTM_GETTFILTER, &request)
        .into_iter()
        .flatten();
    messages.filter_map(|message| TcMessage::parse(&message.payload[..]).ok())
}

pub(super) fn from_filter(attachment: Attachment, filter: TcMessage) -> Option<Program> {
    let options = filter
        .attributes
        .into_iter()
        .find_map(|attribute| match attribute {
            TcAttribute::Options(options) => Some(options),
            _ => None,
        })?;
    let mut found = None;
    for option in options {
        let TcOption::Bpf(option) = option else {
            continue;
        };
        let (id, name) = found.get_or_insert((None, None));
        match option {
            TcFilterBpfOption::ProgId(given) => *id = Some(given),
            TcFilterBpfOption::ProgName(given) => *name = Some(given),
            _ => {}
        }
    }
    found.map(|(id, name)| program(attachment, id, name))
}
