//! Asks the kernel about other software's eBPF programs.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use super::bpf;
use crate::platform::c_string;

pub fn program_name(id: u32) -> Option<String> {
    const BPF_PROG_GET_FD_BY_ID: libc::c_int = 13;
    // SAFETY: the attributes are an id and two zeroes, and the call returns a descriptor.
    let program = unsafe { bpf::open(BPF_PROG_GET_FD_BY_ID, &mut [id, 0, 0]).ok()? };
    // `bpf_prog_info` has the name from byte 64.
    let info: [u32; 20] = bpf::info(&program).ok()?;
    Some(c_string(bytemuck::cast_slice(&info[16..]))).filter(|name| !name.is_empty())
}

/// The ids of the programs on one side of a device. aya's call would look the index up each time.
pub fn tcx_programs(index: u32, ingress: bool) -> io::Result<Vec<u32>> {
    const BPF_TCX_INGRESS: u32 = 46;
    const BPF_TCX_EGRESS: u32 = 47;
    let side = if ingress {
        BPF_TCX_INGRESS
    } else {
        BPF_TCX_EGRESS
    };
    attached_to(index, side, 0)
}

/// The ids of the programs on one end of the netkit pair with this primary. aya has no call for it.
pub fn netkit_programs(primary_index: u32, is_peer: bool) -> io::Result<Vec<u32>> {
    const BPF_NETKIT_PRIMARY: u32 = 54;
    const BPF_NETKIT_PEER: u32 = 55;
    let end = if is_peer {
        BPF_NETKIT_PEER
    } else {
        BPF_NETKIT_PRIMARY
    };
    attached_to(primary_index, end, 0)
}

/// The ids of the programs that a socket of this cgroup meets, those of its parents included.
pub fn cgroup_programs(cgroup: &File) -> io::Result<Vec<u32>> {
    const BPF_F_QUERY_EFFECTIVE: u32 = 1;
    /// Ingress, egress, creation and `sock_ops`; then `connect` and `sendmsg` in both families.
    const HOOKS: [u32; 8] = [0, 1, 2, 3, 10, 11, 14, 15];
    let at = |hook| attached_to(cgroup.as_raw_fd() as u32, hook, BPF_F_QUERY_EFFECTIVE);
    let ids: io::Result<Vec<_>> = HOOKS.into_iter().map(at).collect();
    Ok(ids?.concat())
}

fn attached_to(target: u32, attach_type: u32, flags: u32) -> io::Result<Vec<u32>> {
    const BPF_PROG_QUERY: libc::c_int = 16;
    const BPF_MPROG_MAX: usize = 64;

    /// The `query` part of `union bpf_attr`, up to `revision`, which the kernel always writes.
    #[repr(C)]
    #[derive(Default)]
    struct Query {
        target: u32,
        attach_type: u32,
        flags: [u32; 2],
        ids: u64,
        count: u32,
        rest: [u32; 9],
    }

    let mut ids = vec![0u32; BPF_MPROG_MAX];
    let mut query = Query {
        target,
        attach_type,
        flags: [flags, 0],
        ids: bpf::address_of(&mut ids),
        count: BPF_MPROG_MAX as u32,
        ..Query::default()
    };
    // SAFETY: the kernel writes within `query` and to at most `count` ids, and both outlive the call.
    unsafe { bpf::call(BPF_PROG_QUERY, &mut query)? };
    ids.truncate(query.count as usize);
    Ok(ids)
}
