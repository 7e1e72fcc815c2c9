//! What attaches where.

use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use aya::maps::ProgramArray;
use aya::programs::{BtfTracePoint, FEntry, KProbe, Program, ProgramError, RawTracePoint};
use aya::{Btf, Ebpf};

use super::functions::Functions;

/// With the one for drops, enough for the path and NAT on any kernel. Typed, and then raw.
const DEVICE_TRACEPOINTS: [(&str, &str, &str); 2] = [
    ("nt_transmit", "nt_raw_transmit", "net_dev_queue"),
    ("nt_receive", "nt_raw_receive", "netif_receive_skb"),
];
const DROPS: &str = "nt_drop";
/// What every kprobe's program ends in. It attaches nowhere, so it stays loaded.
const RELAY: &str = "nt_relay";
/// By the packet's place among the function's arguments. They stay, whatever the depth.
const CHOSEN: [&str; 5] = [
    "nt_function_0",
    "nt_function_1",
    "nt_function_2",
    "nt_function_3",
    "nt_function_4",
];
const SOCKET_TRACEPOINTS: [(&str, &str); 2] = [
    ("nt_closed", "inet_sock_set_state"),
    ("nt_resent", "tcp_retransmit_skb"),
];
const HOOKS: &str = "nf_hook_slow";

/// Each is skipped where its module is not loaded, since no packet can then reach it.
const FUNCTIONS: [(&str, &[&str]); 6] = [
    ("nt_ct_lookup", &["nf_conntrack_in"]),
    ("nt_ct_confirm", &["__nf_conntrack_confirm"]),
    ("nt_nat", &["nf_nat_manip_pkt"]),
    ("nt_br_flood", &["br_flood"]),
    ("nt_queue", &["nf_queue"]),
    (
        "nt_socket",
        &[
            "__udp_enqueue_schedule_skb",
            "tcp_v4_do_rcv",
            "tcp_v6_do_rcv",
        ],
    ),
];
const LEGACY_FUNCTIONS: [&str; 2] = ["ipt_do_table", "ip6t_do_table"];

/// Which function probes have the struct offsets that they need, or are attached.
#[derive(Clone, Copy, Default)]
pub struct FunctionProbes {
    pub hooks: bool,
    pub rules: bool,
    pub legacy_tables: bool,
}

/// Returns the programs that every journey rests on.
pub fn tracepoints(ebpf: &mut Ebpf, types: Option<&Btf>) -> Result<Vec<&'static str>> {
    raw_tracepoint(ebpf, DROPS, "kfree_skb")?;
    let mut attached = vec![DROPS];
    for (typed, raw, tracepoint) in DEVICE_TRACEPOINTS {
        let as_typed = attempt(typed, || {
            let program: &mut BtfTracePoint = program(ebpf, typed)?;
            program.load(
                tracepoint,
                types.context("aya cannot read this kernel's BTF")?,
            )?;
            Ok(program.attach()?)
        });
        if !as_typed {
            raw_tracepoint(ebpf, raw, tracepoint)?;
        }
        attached.push(if as_typed { typed } else { raw });
    }
    Ok(attached)
}

/// For a watch of everything. Returns the programs, if both attached.
pub fn socket_tracepoints(ebpf: &mut Ebpf) -> Option<[&'static str; 2]> {
    let is_attached = |&(name, tracepoint): &(&str, &str)| {
        attempt(name, || raw_tracepoint(ebpf, name, tracepoint))
    };
    SOCKET_TRACEPOINTS
        .iter()
        .all(is_attached)
        .then(|| SOCKET_TRACEPOINTS.map(|(name, _)| name))
}

/// Returns how many attached. The kernel refuses some, and has inlined others.
pub fn chosen_functions(ebpf: &mut Ebpf, functions: &Functions) -> Result<usize> {
    ensure!(has_function_probes(), "this kernel has no function probes");
    relay(ebpf)?;
    let attach = |(function, place): &(&String, &u32)| {
        attempt(function, || {
            let program: &mut KProbe = program(ebpf, CHOSEN[**place as usize])?;
            if program.fd().is_err() {
                program.load()?;
            }
            Ok(program.attach(function, 0)?)
        })
    };
    Ok(functions.iter().filter(attach).count())
}

pub fn has_function_probes() -> bool {
    std::path::Path::new("/sys/bus/event_source/devices/kprobe").exists()
}

/// Where there are no function probes, one more tracepoint stands in for those on sockets. An
/// error says why a kernel that has them did not take them.
pub fn deep_programs(
    ebpf: &mut Ebpf,
    types: Option<&Btf>,
    known: FunctionProbes,
) -> Result<FunctionProbes> {
    let outcome = has_function_probes().then(|| relay(ebpf).and_then(|()| hooks(ebpf, types)));
    if !matches!(outcome, Some(Ok(()))) {
        attempt("nt_consume", || {
            raw_tracepoint(ebpf, "nt_consume", "consume_skb")
        });
        let outcome = outcome.transpose().map(|_| FunctionProbes::default());
        return outcome.inspect_err(|error| log::debug!("no function probes: {error:?}"));
    }
    for (program, functions) in FUNCTIONS {
        kprobes(ebpf, program, functions);
    }
    Ok(FunctionProbes {
        hooks: true,
        legacy_tables: known.legacy_tables && kprobes(ebpf, "nt_legacy_table", &LEGACY_FUNCTIONS),
        rules: known.rules && kprobes(ebpf, "nt_rule", &["__nft_trace_packet"]),
    })
}

/// Unloads every program but those in `kept`. Each waits for the kernel, so they do it together.
pub fn detach_all_but(ebpf: &mut Ebpf, kept: &[&str]) {
    let loaded = ebpf.programs_mut().filter(|(name, program)| {
        !kept.contains(name) && !CHOSEN.contains(name) && *name != RELAY && program.fd().is_ok()
    });
    let loaded: Vec<_> = loaded.map(|(_, program)| Mutex::new(program)).collect();
    std::thread::scope(|scope| {
        for program in &loaded {
            let unload = || {
                program
                    .lock()
                    .map(|mut program| unload(&mut program))
                    .is_ok()
            };
            // A container may be out of threads.
            if std::thread::Builder::new()
                .spawn_scoped(scope, unload)
                .is_err()
            {
                unload();
            }
        }
    });
}

fn unload(program: &mut Program) {
    // An error leaves it to go with the process.
    let _ = match program {
        Program::KProbe(program) => program.unload(),
        Program::FEntry(program) => program.unload(),

        Program::RawTracePoint(program) => program.unload(),
        _ => Ok(()),
    };
}

fn relay(ebpf: &mut Ebpf) -> Result<()> {
    let program: &mut KProbe = program(ebpf, RELAY)?;
    if program.fd().is_err() {
        program.load()?;
    }
    // In Linux 6.12's interpreter, a tail call to a program with a larger stack crashes the kernel.
    // Once this one is in its slot, the kernel refuses any caller that is not compiled too.
    ensure!(
        program.info()?.size_jitted() > 0,
        "the eBPF JIT compiler is off"
    );
    let descriptor = program.fd()?.try_clone()?;
    let slot = ebpf.map_mut("RELAY").context("no map RELAY")?;
    Ok(ProgramArray::try_from(slot)?.set(0, &descriptor, 0)?)
}

fn hooks(ebpf: &mut Ebpf, types: Option<&Btf>) -> Result<()> {
    let has_entry = attempt("nt_hook_enter", || {
        let program: &mut FEntry = program(ebpf, "nt_hook_enter")?;
        program.load(HOOKS, types.context("aya cannot read this kernel's BTF")?)?;
        Ok(program.attach()?)
    });
    if !has_entry {
        let program: &mut KProbe = program(ebpf, "nt_hook_kprobe")?;
        program.load()?;
        program.attach(HOOKS, 0)?;
    }
    Ok(())
}

fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(ebpf
        .program_mut(name)
        .with_context(|| format!("no program {name}"))?
        .try_into()?)
}

fn raw_tracepoint(ebpf: &mut Ebpf, name: &str, tracepoint: &str) -> Result<()> {
    let program: &mut RawTracePoint = program(ebpf, name)?;
    program.load()?;
    program.attach(tracepoint)?;
    Ok(())
}

/// Returns whether the program attached to any of the functions.
fn kprobes(ebpf: &mut Ebpf, name: &str, functions: &[&str]) -> bool {
    attempt(name, || {
        let program: &mut KProbe = program(ebpf, name)?;
        program.load()?;
        let attached = functions
            .iter()
            .filter(|function| attempt(function, || Ok(program.attach(function, 0)?)));
        attached
            .count()
            .checked_sub(1)
            .context("none of its functions is there")
    })
}

fn attempt<T>(name: &str, attach: impl FnOnce() -> Result<T>) -> bool {
    attach()
        .inspect_err(|error| log::debug!("{name} is not attached: {error:?}"))
        .is_ok()
}
