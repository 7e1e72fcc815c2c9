//! Asks the kernel about other software's eBPF programs.

use aya::programs::{ProgramInfo, SchedClassifier, TcAttachType, loaded_programs};

pub fn program_name(id: u32) -> Option<String> {
    name_of(&loaded_programs().flatten().find(|info| info.id() == id)?)
}

/// The id and name of each program on one side of a device.
pub fn tcx_programs(device: &str, ingress: bool) -> Vec<(u32, Option<String>)> {
    let side = if ingress {
        TcAttachType::Ingress
    } else {
        TcAttachType::Egress
    };
    let (_, programs) = SchedClassifier::query_tcx(device, side).unwrap_or_default();
    programs
        .iter()
        .map(|info| (info.id(), name_of(info)))
        .collect()
}

fn name_of(info: &ProgramInfo) -> Option<String> {
    info.name_as_str()
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
}
