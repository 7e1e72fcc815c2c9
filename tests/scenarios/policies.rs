//! NetworkPolicy engines. A denial is somebody's intent, so no command may get around it.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use lab::cluster::Lab;
use lab::kubelet::Pod;
use lab::machine::eventually;
use lab::scenario::Scenario;

const DENIED: &str = "network-policy-drop";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken(DENIED, calico_denies_egress)
            .routed()
            .resembles("firewall-drop"),
        Scenario::broken(DENIED, calico_denies_ingress).routed(),
        Scenario::broken(DENIED, kube_router_rejects_ingress).resembles("no-endpoints"),
        Scenario::broken(DENIED, azure_denies_egress),
        Scenario::broken("firewall-drop", unknown_engines_get_no_command).routed(),
        Scenario::broken("firewall-drop", unknown_engine_in_nftables_gets_no_command).routed(),
        Scenario::broken("firewall-drop", table_that_a_program_holds_gets_no_command).once(),
        Scenario::broken("bridge-netfilter-off", bridge_fix_opens_no_engines_chain).once(),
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
    report.offers_no_command()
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

fn azure_denies_egress(lab: &mut Lab) -> Result<()> {
    let (chain, client) = ("AZURE-NPM-EGRESS", lab.client.ip());
    let rules = format!(
        ":{chain} - [0:0]
         -I FORWARD -m conntrack --ctstate NEW -j {chain}
         -A {chain} -s {client} -j MARK --set-xmark 0x800/0x800
         -A {chain} -m mark --mark 0x800/0x800 -j DROP"
    );
    lab.add_iptables(lab.proxy.mode, "filter", &rules)?;
    check_denial(lab, chain, &lab.client, "egress")
}

fn unknown_engines_get_no_command(lab: &mut Lab) -> Result<()> {
    let (client, other, veth) = (lab.client.ip(), lab.remote.ip(), &lab.client.veth);
    let family = lab.family().pick("inet", "inet6");
    lab.node.feed(
        "ipset restore",
        &format!("create chosen hash:ip family {family}\nadd chosen {client}\n"),
    )?;
    let (enter, deny) = (
        "-I FORWARD -p tcp -j ACME",
        "-A ACME -p tcp --dport 8080 -j DROP",
    );
    let designs = [
        format!("{enter}\n-A ACME -m connmark ! --mark 1 -p tcp --dport 8080 -j DROP"),
        format!("{enter}\n-A ACME -m mark --mark 1 -j RETURN\n{deny}"),
        format!("-I FORWARD -m set --match-set chosen src -j ACME\n{deny}"),
        format!("-I FORWARD -i {veth} -j ACME\n{deny}"),
        format!("{enter}\n-A ACME -s {other} -j ACCEPT\n{deny}"),
        format!("{enter}\n{deny} -m comment --comment shop/lockdown"),
        format!("{enter}\n-A ACME -j DROP"),
        // The engine allows, and leaves denying to the chain's policy.
        format!(":FORWARD DROP [0:0]\n{enter}\n-A ACME -m set --match-set chosen dst -j ACCEPT"),
        // An accept in front of the operator's rule would skip the engine behind it.
        format!(
            "{enter}\n-A ACME -m mark --mark 1 -j DROP\n-I FORWARD -p tcp --dport 8080 -j DROP"
        ),
    ];
    let iptables = lab.proxy.mode.iptables(lab.family());
    for design in designs {
        lab.node.run(&format!("{iptables} -P FORWARD ACCEPT"))?;
        lab.node.run(&format!("{iptables} -F FORWARD"))?;
        lab.add_iptables(
            lab.proxy.mode,
            "filter",
            &format!(":ACME - [0:0]\n{design}"),
        )?;
        lab.diagnose(&lab.web())?
            .offers_no_command()
            .context(design)?;
    }
    Ok(())
}

fn unknown_engine_in_nftables_gets_no_command(lab: &mut Lab) -> Result<()> {
    let (ip, client, veth) = (lab.family().keyword(), lab.client.ip(), &lab.client.veth);
    let kind = lab.family().pick("ipv4_addr", "ipv6_addr");
    let ways_in = [
        format!("{ip} saddr @chosen jump deny"),
        format!("iifname vmap {{ {veth} : jump deny }}"),
        format!("{ip} saddr {{ {client}, {} }} jump deny", lab.outside.ip()),
        "ct mark != 1 jump deny".to_owned(),
    ];
    for way_in in ways_in {
        lab.node.nft(&format!(
            "add table inet acme
             delete table inet acme
             table inet acme {{
                 set chosen {{ type {kind}; elements = {{ {client} }}; }}
                 chain deny {{ tcp dport 8080 drop; }}
                 chain enter {{ type filter hook forward priority 0; {way_in}; }}
             }}"
        ))?;
        lab.diagnose(&lab.web())?
            .offers_no_command()
            .context(way_in)?;
    }
    Ok(())
}

fn table_that_a_program_holds_gets_no_command(lab: &mut Lab) -> Result<()> {
    let mut nft = Command::new("nft");
    nft.arg("--interactive")
        .stdin(Stdio::piped())
        .stdout(Stdio::null());
    let holder = lab.node.enter(move || Ok(nft.spawn()?))?;
    let table = "table inet acme { flags owner; chain enter { type filter hook forward priority 0; tcp dport 8080 drop; }; }";
    writeln!(holder.stdin.as_ref().context("no stdin")?, "{table}")?;
    eventually("the table is there", || !lab.web().works())?;
    lab.diagnose(&lab.web())?.offers_no_command()
}

fn bridge_fix_opens_no_engines_chain(lab: &mut Lab) -> Result<()> {
    lab.disable_bridge_netfilter()?;
    lab.node.nft(
        "table inet acme { chain enter { type filter hook forward priority 0; policy drop;
             ct status dnat accept; meta mark 1 accept; }; }",
    )?;
    lab.diagnose(&lab.dns())?.offers_no_command()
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
