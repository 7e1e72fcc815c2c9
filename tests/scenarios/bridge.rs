//! Faults of the bridge that pods on one node share.

use anyhow::{Result, ensure};
use lab::cluster::Lab;
use lab::machine::is_guest;
use lab::question::Question;
use lab::scenario::Scenario;

const NETFILTER_OFF: &str = "bridge-netfilter-off";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken(NETFILTER_OFF, dns_reply_skips_netfilter).in_old_guests_too(),
        Scenario::broken(NETFILTER_OFF, tcp_reply_skips_netfilter),
        Scenario::broken(NETFILTER_OFF, module_is_loaded_but_switched_off).in_guests_only(),
        Scenario::broken(NETFILTER_OFF, fix_warns_of_a_forward_policy),
        Scenario::healthy(replies_never_cross_a_bridge)
            .routed()
            .resembles(NETFILTER_OFF),
        Scenario::healthy(backend_is_on_another_node)
            .remote_backend()
            .resembles(NETFILTER_OFF),
        Scenario::broken("hairpin-off", pod_cannot_reach_itself),
        Scenario::healthy(pod_reaches_itself).resembles("hairpin-off"),
        Scenario::healthy(hairpin_is_off_but_not_needed).resembles("hairpin-off"),
    ]
}

/// The fix must load the module exactly when it is the module that is missing.
fn check_netfilter_off(lab: &Lab, question: &Question, module_is_missing: bool) -> Result<()> {
    let report = lab.diagnose(question)?;
    report.finding_has(&[("confidence", "proven"), ("place.direction", "reply")])?;
    report.finding_mentions(lab.plan.bridge)?;
    report.offers_a_fix()?;
    let commands = report.strings("findings.0.fix.commands");
    let loads_module = commands.iter().any(|command| command.contains("modprobe"));
    ensure!(
        loads_module == module_is_missing,
        "wrong fix for what is off: {commands:?}"
    );
    Ok(())
}

fn dns_reply_skips_netfilter(lab: &mut Lab) -> Result<()> {
    lab.disable_bridge_netfilter()?;
    check_netfilter_off(lab, &lab.dns(), is_guest())
}

fn tcp_reply_skips_netfilter(lab: &mut Lab) -> Result<()> {
    lab.disable_bridge_netfilter()?;
    check_netfilter_off(lab, &lab.web(), is_guest())
}

fn module_is_loaded_but_switched_off(lab: &mut Lab) -> Result<()> {
    lab.node.sysctl(&lab.bridge_netfilter_sysctl(), "0")?;
    check_netfilter_off(lab, &lab.web(), false)
}

/// Only Service traffic is let through, so the fix would cut off pods that talk directly.
fn fix_warns_of_a_forward_policy(lab: &mut Lab) -> Result<()> {
    let rules = ":FORWARD DROP [0:0]\n-A FORWARD -m conntrack --ctstate DNAT -j ACCEPT";
    lab.add_iptables(lab.proxy.mode, "filter", rules)?;
    lab.disable_bridge_netfilter()?;
    lab.diagnose(&lab.dns())?
        .mentions("findings.0.fix.risk", "FORWARD")
        .map(drop)
}

fn replies_never_cross_a_bridge(lab: &mut Lab) -> Result<()> {
    lab.disable_bridge_netfilter()?;
    lab.diagnose(&lab.dns()).map(drop)
}

fn backend_is_on_another_node(lab: &mut Lab) -> Result<()> {
    lab.disable_bridge_netfilter()?;
    lab.diagnose(&lab.web()).map(drop)
}

pub fn disable_hairpin(lab: &Lab) -> Result<()> {
    lab.node.configure(&format!(
        "link set {} type bridge_slave hairpin off",
        lab.local.veth
    ))
}

fn pod_cannot_reach_itself(lab: &mut Lab) -> Result<()> {
    disable_hairpin(lab)?;
    let report = lab.diagnose(&Question::fetch(&lab.local, lab.web_address()))?;
    report.finding_mentions(&lab.local.veth)?;
    report.offers_a_fix()
}

fn pod_reaches_itself(lab: &mut Lab) -> Result<()> {
    lab.diagnose(&Question::fetch(&lab.local, lab.web_address()))
        .map(drop)
}

fn hairpin_is_off_but_not_needed(lab: &mut Lab) -> Result<()> {
    disable_hairpin(lab)?;
    lab.diagnose(&lab.web()).map(drop)
}
