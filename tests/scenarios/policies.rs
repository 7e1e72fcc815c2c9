//! NetworkPolicy engines. A denial is somebody's intent, so no command may get around it.

use anyhow::{Context, Result, ensure};
use lab::cluster::Lab;
use lab::kubelet::Pod;
use lab::scenario::Scenario;

const DENIED: &str = "network-policy-drop";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken(DENIED, calico_denies_egress)
            .routed()
            .resembles("firewall-drop"),
        Scenario::broken(DENIED, calico_denies_ingress).routed(),
        Scenario::broken(DENIED, kube_router_rejects_ingress).resembles("no-endpoints"),
        Scenario::healthy(policy_denies_another_pod)
            .routed()
            .resembles(DENIED),
        Scenario::healthy(denied_pod_is_not_the_only_one_picked)
            .routed()
            .resembles(DENIED),
    ]
}

fn deny(lab: &Lab, chain: &str, selector: &str, target: &str) -> Result<()> {
    let rules = format!(
        ":{chain} - [0:0]
         -I FORWARD {selector} -j {chain}
         -A {chain} -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
         -A {chain} -m comment --comment \"Drop if no policies passed packet\" -j {target}"
    );
    lab.add_iptables(lab.proxy.mode, "filter", &rules)
}

fn deny_egress(lab: &Lab, pod: &Pod) -> Result<String> {
    let chain = format!("cali-fw-{}", pod.veth);
    deny(lab, &chain, &format!("-i {}", pod.veth), "DROP")?;
    Ok(chain)
}

fn check_denial(lab: &Lab, chain: &str, pod: &Pod, side: &str) -> Result<()> {
    let report = lab.diagnose(&lab.dns())?;
    report.finding_has(&[("rule.chain", chain)])?;
    report.mentions("findings.0.summary", &pod.name)?;
    report.mentions("findings.0.summary", side)?;
    ensure!(
        report.list("findings.0.fix.commands").is_empty(),
        "the fix bypasses the policy"
    );
    Ok(())
}

fn calico_denies_egress(lab: &mut Lab) -> Result<()> {
    let chain = deny_egress(lab, &lab.client)?;
    check_denial(lab, &chain, &lab.client, "egress")
}

fn calico_denies_ingress(lab: &mut Lab) -> Result<()> {
    let chain = format!("cali-tw-{}", lab.local.veth);
    deny(lab, &chain, &format!("-o {}", lab.local.veth), "DROP")?;
    check_denial(lab, &chain, &lab.local, "ingress")
}

fn kube_router_rejects_ingress(lab: &mut Lab) -> Result<()> {
    let chain = format!(
        "KUBE-POD-FW-{}",
        lab.plan.word("pod").to_uppercase().repeat(2)
    );
    deny(lab, &chain, &format!("-d {}", lab.local.ip()), "REJECT")?;
    check_denial(lab, &chain, &lab.local, "ingress")
}

fn policy_denies_another_pod(lab: &mut Lab) -> Result<()> {
    deny_egress(lab, &lab.add_pod("vault/sealed", 3)?)?;
    lab.diagnose(&lab.dns()).map(drop)
}

/// Which pod gets picked is nettrace's choice, so a first run finds that out.
fn denied_pod_is_not_the_only_one_picked(lab: &mut Lab) -> Result<()> {
    let mut pods = vec![lab.client.clone(), lab.add_pod("shop/cart", 3)?];
    let first_run = lab.diagnose(&lab.dns().starting_at(""))?;
    let sources = first_run.column("exchanges", "source");
    let picked = pods.iter().position(|pod| sources.contains(&&*pod.name));
    let denied = pods.remove(picked.context("nettrace picked neither ordinary pod")?);
    deny_egress(lab, &denied)?;
    ensure!(!lab.dns_from(&denied).works(), "the policy has no effect");

    let report = lab.diagnose(&lab.dns_from(&pods[0]).starting_at(""))?;
    report.mentions("notes", &denied.name)?;
    report.mentions("exchanges", &pods[0].name).map(drop)
}
