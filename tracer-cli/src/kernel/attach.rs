//! What attaches where.

use anyhow::{Context, Result};
use aya::programs::{FExit, KProbe, Program, ProgramError, RawTracePoint};
use aya::{Btf, Ebpf};

use super::layout::Kernel;

/// Enough for the path, NAT and drops on any kernel.
const TRACEPOINTS: [(&str, &str); 3] = [
    ("nt_transmit", "net_dev_queue"),
    ("nt_receive", "netif_receive_skb"),
    ("nt_drop", "kfree_skb"),
];

/// Each is skipped where its module is not loaded, since no packet can then reach it.
const FUNCTIONS: [(&str, &[&str]); 6] = [
    ("nt_ct_lookup", &["nf_conntrack_in"]),
    ("nt_ct_confirm", &["__nf_conntrack_confirm"]),
    ("nt_nat", &["nf_nat_manip_pkt"]),
    ("nt_br_forward", &["br_forward"]),
    ("nt_br_flood", &["br_flood"]),
    ("nt_queue", &["nf_queue"]),
];
const SOCKET_FUNCTIONS: [&str; 3] = [
    "__udp_enqueue_schedule_skb",
    "tcp_v4_do_rcv",
    "tcp_v6_do_rcv",
];
const LEGACY_FUNCTIONS: [&str; 2] = ["ipt_do_table", "ip6t_do_table"];

#[derive(Default)]
pub struct FunctionProbes {
    pub hooks: bool,
    pub rules: bool,
}

pub fn tracepoints(probes: &mut Ebpf) -> Result<()> {
    TRACEPOINTS
        .iter()
        .try_for_each(|(program, name)| tracepoint(probes, program, name))
}

/// Stands in for the socket probes where there are no function probes.
pub fn socket_tracepoint(probes: &mut Ebpf) -> Result<()> {
    tracepoint(probes, "nt_consume", "consume_skb")
}

pub fn function_probes(probes: &mut Ebpf, kernel: &Kernel) -> FunctionProbes {
    let is_offered = std::path::Path::new("/sys/bus/event_source/devices/kprobe").exists();
    if !is_offered || !kprobes(probes, "nt_hook_enter", &["nf_hook_slow"]) {
        return FunctionProbes::default();
    }
    if let Err(error) = hook_exit(probes) {
        log::debug!("no fexit on nf_hook_slow: {error:?}");
    }
    kprobes(probes, "nt_socket", &SOCKET_FUNCTIONS);
    for (program, functions) in FUNCTIONS {
        kprobes(probes, program, functions);
    }
    if kernel.knows_legacy_tables {
        kprobes(probes, "nt_legacy_table", &LEGACY_FUNCTIONS);
    }
    let rules = kernel.knows_rules && kprobes(probes, "nt_rule", &["__nft_trace_packet"]);
    FunctionProbes { hooks: true, rules }
}

fn program<'a, P>(probes: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(probes
        .program_mut(name)
        .with_context(|| format!("no program {name}"))?
        .try_into()?)
}

fn tracepoint(probes: &mut Ebpf, name: &str, tracepoint: &str) -> Result<()> {
    let program: &mut RawTracePoint = program(probes, name)?;
    program.load()?;
    program.attach(tracepoint)?;
    Ok(())
}

/// Returns whether the program attached to any of the functions.
fn kprobes(probes: &mut Ebpf, name: &str, functions: &[&str]) -> bool {
    let mut attach = || -> Result<bool> {
        let program: &mut KProbe = program(probes, name)?;
        program.load()?;
        let attached = functions.iter().filter(|function| {
            let link = program.attach(function, 0);
            link.inspect_err(|error| log::debug!("no kprobe on {function}: {error}"))
                .is_ok()
        });
        Ok(attached.count() > 0)
    };
    attach()
        .inspect_err(|error| log::debug!("{name} did not load: {error:?}"))
        .unwrap_or(false)
}

fn hook_exit(probes: &mut Ebpf) -> Result<()> {
    let program: &mut FExit = program(probes, "nt_hook_exit")?;
    program.load("nf_hook_slow", &Btf::from_sys_fs()?)?;
    program.attach()?;
    Ok(())
}
