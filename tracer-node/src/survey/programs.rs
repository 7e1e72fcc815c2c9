//! Lists the eBPF programs that other software has attached to a device.

use bytes::BufMut;
use netlink_packet_core::Parseable;
use netlink_packet_route::tc::{TcAttribute, TcFilterBpfOption, TcMessage, TcOption};
use tracer_model::node::{Attachment, Link, Program};
use tracer_model::text::ProgramName;

use crate::platform;
use crate::platform::{Connection, abi};

/// The parents under which the clsact and ingress qdiscs list their filters.
const INGRESS_PARENT: u32 = 0xffff_fff2;
const EGRESS_PARENT: u32 = 0xffff_fff3;

pub fn program_with_id(attachment: Attachment, id: u32) -> Program {
    Program {
        attachment,
        id: Some(id),
        name: platform::program_name(id).map(ProgramName::from),
    }
}

/// Those attached as tc filters or through tcx.
pub fn in_traffic_control(route: &Connection, link: &Link) -> Vec<Program> {
    let sides = [
        (Attachment::TcIngress, INGRESS_PARENT),
        (Attachment::TcEgress, EGRESS_PARENT),
    ];
    let mut programs = Vec::new();
    for (attachment, parent) in sides {
        let tcx = platform::tcx_programs(&link.name, attachment == Attachment::TcIngress);
        programs.extend(tcx.into_iter().map(|(id, name)| Program {
            attachment,
            id: Some(id),
            name: name.map(ProgramName::from),
        }));
        programs.extend(
            filters(route, link.index, parent).filter_map(|one| from_filter(attachment, one)),
        );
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

fn from_filter(attachment: Attachment, filter: TcMessage) -> Option<Program> {
    let options = filter
        .attributes
        .into_iter()
        .find_map(|attribute| match attribute {
            TcAttribute::Options(options) => Some(options),
            _ => None,
        })?;
    let mut program = None;
    for option in options {
        let TcOption::Bpf(option) = option else {
            continue;
        };
        let program = program.get_or_insert(Program {
            attachment,
            id: None,
            name: None,
        });
        match option {
            TcFilterBpfOption::ProgId(id) => program.id = Some(id),
            TcFilterBpfOption::ProgName(name) => program.name = Some(name.into()),
            _ => {}
        }
    }
    program
}
