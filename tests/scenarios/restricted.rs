//! Kernels that offer less: each facility is withheld in turn.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use lab::cluster::{Lab, WEB};
use lab::host::Host;
use lab::judge::CAPTURE;
use lab::nettrace::Nettrace;
use lab::report::Report;
use lab::sandbox::{bind, mount_new};
use lab::scenario::Scenario;
use lab::wiring::UPLINK;
use nix::mount::umount;
use nix::sched::{CloneFlags, unshare};
use nix::sys::personality::{self, Persona};
use nix::sys::resource::Resource;

use crate::overload::{end, watch};
use crate::turmoil::capture_mentions;

const BTF: &str = "/sys/kernel/btf/vmlinux";
const CONNTRACK_BTF: &str = "/sys/kernel/btf/nf_conntrack";
const NETFILTER_OFF: &str = "bridge-netfilter-off";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::healthy(no_btf_and_a_working_path),
        Scenario::broken(NETFILTER_OFF, no_btf_and_no_bridge_netfilter),
        Scenario::broken("no-endpoints", no_btf_and_no_endpoints),
        Scenario::healthy(no_drop_reasons_and_a_working_path),
        Scenario::broken(NETFILTER_OFF, no_drop_reasons_and_no_bridge_netfilter),
        Scenario::broken("firewall-drop", no_drop_reasons_and_a_rule),
        Scenario::broken("no-listener", no_drop_reasons_and_no_listener),
        Scenario::broken("firewall-drop", no_symbols_and_a_rule),
        Scenario::healthy(far_end_of_a_veth_is_out_of_reach).once(),
        Scenario::healthy(release_is_oddly_named).once(),
        Scenario::broken("firewall-drop", no_module_btf_and_a_rule).in_guests_only(),
        Scenario::custom(conntrack_btf_comes_during_a_watch).once(),
        Scenario::healthy(no_jit_compiler)
            .in_each_guest_too()
            .with_the_guest_as_node(),
        Scenario::custom(locked_memory_is_limited)
            .once()
            .only_on_linux("5.10"),
        Scenario::broken("no-endpoints", lockdown_and_no_endpoints).in_guests_only(),
    ]
}

fn hide_btf(lab: &Lab) -> Result<()> {
    lab.node.enter(|| mount_new("tmpfs", "/sys/kernel/btf"))
}

/// Without eBPF there is nothing to watch with, but probes and the node's state still tell.
fn diagnose_without_ebpf(lab: &Lab, obstacle: &str) -> Result<Report> {
    Nettrace::on(&lab.node, "dns --watch --duration 1s")
        .run()?
        .refused_about(obstacle)?;
    let report = lab.diagnose(&lab.web().on_a_restricted_kernel())?;
    report.has("visibility.tracepoints", false)?;
    report.mentions("visibility.gaps", obstacle)?;
    report.proves_nothing()?;
    Ok(report)
}

fn no_btf_and_a_working_path(lab: &mut Lab) -> Result<()> {
    hide_btf(lab)?;
    diagnose_without_ebpf(lab, "BTF").map(drop)
}

fn no_btf_and_no_bridge_netfilter(lab: &mut Lab) -> Result<()> {
    hide_btf(lab)?;
    lab.disable_bridge_netfilter()?;
    diagnose_without_ebpf(lab, "BTF")?.offers_a_fix()
}

fn no_btf_and_no_endpoints(lab: &mut Lab) -> Result<()> {
    hide_btf(lab)?;
    lab.edit_service(WEB, |service| service.endpoints.clear())?;
    diagnose_without_ebpf(lab, "BTF")?.finding_mentions(WEB)
}

/// A copy of the kernel's BTF in which the type has another name.
fn btf_without(name: &str) -> Result<Vec<u8>> {
    let (mut btf, entry) = (fs::read(BTF)?, format!("\0{name}\0"));
    let at = btf
        .windows(entry.len())
        .position(|bytes| bytes == entry.as_bytes())
        .with_context(|| format!("this kernel has no {name} to withhold"))?;
    btf[at + 1] = b'x';
    Ok(btf)
}

/// The kernel's BTF then reads as Linux 5.10's does.
pub fn withhold_drop_reasons(node: &Host) -> Result<()> {
    let btf = btf_without("skb_drop_reason")?;
    node.enter(|| {
        fs::write("/var/lib/vmlinux", &btf)?;
        bind("/var/lib/vmlinux", BTF)
    })
}

fn diagnose_without_drop_reasons(lab: &Lab) -> Result<Report> {
    withhold_drop_reasons(&lab.node)?;
    let report = lab.diagnose(&lab.dns())?;
    report.has("visibility.tracepoints", true)?;
    report.mentions("visibility.gaps", "reason")?;
    Ok(report)
}

fn no_drop_reasons_and_a_working_path(lab: &mut Lab) -> Result<()> {
    diagnose_without_drop_reasons(lab).map(drop)
}

fn no_drop_reasons_and_no_bridge_netfilter(lab: &mut Lab) -> Result<()> {
    lab.disable_bridge_netfilter()?;
    diagnose_without_drop_reasons(lab)?.finding_has(&[("place.direction", "reply")])
}

fn no_drop_reasons_and_a_rule(lab: &mut Lab) -> Result<()> {
    let chain = lab.add_rule(&lab.node, "forward", "udp dport 53 drop")?;
    diagnose_without_drop_reasons(lab)?.finding_has(&[("rule.chain", &chain)])
}

fn no_drop_reasons_and_no_listener(lab: &mut Lab) -> Result<()> {
    lab.servers.local_dns.clear();
    diagnose_without_drop_reasons(lab)?.finding_has(&[("place.pod", &lab.local.name)])
}

fn no_symbols_and_a_rule(lab: &mut Lab) -> Result<()> {
    lab.node.enter(|| bind("/dev/null", "/proc/kallsyms"))?;
    let chain = lab.add_rule(&lab.node, "forward", "udp sport 53 drop")?;
    let report = lab.diagnose(&lab.dns().on_a_restricted_kernel())?;
    ensure!(
        !report.list("exchanges").is_empty(),
        "tracepoints need no symbols"
    );
    report.finding_has(&[("rule.chain", &chain), ("place.direction", "reply")])
}

/// Only an open file holds its namespace, so no privilege would help.
fn far_end_of_a_veth_is_out_of_reach(lab: &mut Lab) -> Result<()> {
    let _held = lab.node.enter(|| {
        unshare(CloneFlags::CLONE_NEWNET)?;
        let pair = format!(
            "link add far type veth peer name near netns {}",
            lab.node.pid
        );
        ensure!(Command::new("ip").args(pair.split(' ')).status()?.success());
        Ok(fs::File::open("/proc/thread-self/ns/net")?)
    })?;
    let report = lab.diagnose(&lab.dns())?;
    report.mentions("notes", "such as near")?;
    ensure!(
        ["hostPID", "CAP_"]
            .iter()
            .all(|word| report.mentions("notes", word).is_err()),
        "a privilege is blamed"
    );
    Ok(())
}

/// This personality makes the kernel call itself 2.6.
fn release_is_oddly_named(lab: &mut Lab) -> Result<()> {
    personality::set(Persona::UNAME26)?;
    lab.node
        .run("uname -r")?
        .strip_prefix("2.6.")
        .context("the release is as it was")?;
    lab.diagnose(&lab.dns())?
        .has("visibility.tracepoints", true)
        .map(drop)
}

fn no_module_btf_and_a_rule(lab: &mut Lab) -> Result<()> {
    let chain = lab.add_rule(&lab.node, "forward", "udp dport 53 drop")?;
    for module in ["nf_conntrack", "nf_tables"] {
        lab.node
            .enter(|| bind("/dev/null", &format!("/sys/kernel/btf/{module}")))?;
    }
    let report = lab.diagnose(&lab.dns().on_a_restricted_kernel())?;
    report.mentions("visibility.gaps", "no BTF for nf_tables")?;
    report.finding_has(&[("rule.chain", &chain)])
}

/// To nettrace, this is conntrack being loaded. Only its entries tell a masqueraded query's client.
fn conntrack_btf_comes_during_a_watch(lab: &mut Lab) -> Result<()> {
    let (whole, lacking) = (fs::read(BTF)?, btf_without("nf_conn")?);
    let module = fs::read(CONNTRACK_BTF).unwrap_or_default();
    hide_btf(lab)?;
    lab.node.enter(|| Ok(fs::write(BTF, &lacking)?))?;
    let watcher = watch(lab, &format!("--write {CAPTURE}"))?;
    lab.node.enter(|| {
        fs::write(BTF, &whole)?;
        Ok(fs::write(CONNTRACK_BTF, &module)?)
    })?;
    lab.node.configure("link add news type bridge")?;
    capture_mentions("the eBPF programs were loaded again")?;
    lab.client.use_nameserver(lab.outside.ip(), "")?;
    lab.outside_dns().wait_until_it_works()?;
    let report = end(watcher)?;
    report.has("status", "healthy")?;
    report.has_hop("reply", &[("interface", UPLINK)])
}

/// The kernel then refuses the programs' casts, and 6.12 would crash on their tail calls.
fn no_jit_compiler(lab: &mut Lab) -> Result<()> {
    lab.node.sysctl("net.core.bpf_jit_enable", "0")?;
    let outcome = lab.diagnose(&lab.dns().on_a_restricted_kernel());
    lab.node.sysctl("net.core.bpf_jit_enable", "1")?;
    let report = outcome?;
    report
        .has("visibility.tracepoints", true)?
        .has("visibility.function_probes", false)?;
    report.mentions("visibility.gaps", "JIT").map(drop)
}

/// As in a pod under stock containerd.
fn locked_memory_is_limited(lab: &mut Lab) -> Result<()> {
    const CAP_SYS_RESOURCE: u64 = 24;
    Nettrace::on(&lab.node, "dns --watch --duration 1s")
        .limited(Resource::RLIMIT_MEMLOCK, 64 << 10, 64 << 10)
        .without_capability(CAP_SYS_RESOURCE)
        .run()?
        .refused_about("CAP_SYS_RESOURCE")
}

fn lockdown_and_no_endpoints(lab: &mut Lab) -> Result<()> {
    lab.edit_service(WEB, |service| service.endpoints.clear())?;
    lab.node.enter(|| {
        mount_new("securityfs", "/sys/kernel/security")?;
        fs::write("/sys/kernel/security/lockdown", "confidentiality")?;
        // The agent's pod has no securityfs to say so.
        Ok(umount("/sys/kernel/security")?)
    })?;
    diagnose_without_ebpf(lab, "lockdown")?.finding_mentions(WEB)
}
