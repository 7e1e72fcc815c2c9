//! Which policy it was, by the rules that each engine writes.

use std::thread;

use anyhow::Result;
use lab::cluster::{Lab, TARGET_PORT};
use lab::kubelet::Pod;

use lab::report::Report;
use lab::scenario::Scenario;
use serde_json::json;

const DENIED: &str = "network-policy-drop";
const UNPROGRAMMED: &str = "endpoint-not-programmed";
const QUEUE: u16 = 100;

pub fn scenarios() -> Vec<Scenario> {
    let all = [
        Scenario::broken(DENIED, calico_names_both_policies_and_the_set).resembles(UNPROGRAMMED),
        Scenario::healthy(calicos_set_holds_the_server)
            .resembles(DENIED)
            .resembles(UNPROGRAMMED),
        Scenario::broken(DENIED, calico_in_nftables_names_the_policy),
        Scenario::broken(UNPROGRAMMED, calico_does_not_know_the_pod).resembles(DENIED),
        Scenario::broken("firewall-drop", calico_guards_the_node_itself).resembles(DENIED),
        Scenario::broken(DENIED, kube_router_names_the_policy),
        Scenario::broken(DENIED, azure_names_the_policy),
        Scenario::broken(DENIED, weave_denies_ingress),
        Scenario::broken(DENIED, agent_behind_a_queue_denies_it).in_guests_only(),
        Scenario::broken(UNPROGRAMMED, nobody_reads_the_queue)
            .in_slow_guests_only()
            .resembles(DENIED),
    ];
    all.map(Scenario::routed).into()
}

fn filter(lab: &Lab, rules: &str) -> Result<()> {
    lab.add_iptables(lab.proxy.mode, "filter", rules)
}

fn add_ipset(lab: &Lab, name: &str, member: &Pod) -> Result<()> {
    let family = lab.family().pick("inet", "inet6");
    let script = format!(
        "create {name} hash:net family {family}\nadd {name} {}\n",
        member.ip()
    );
    lab.node.feed("ipset restore", &script).map(drop)
}

fn check_denial(lab: &Lab, (pod, side): (&Pod, &str), policies: &[&str]) -> Result<Report> {
    let report = lab.diagnose(&lab.web())?;
    let wanted = policies
        .iter()
        .map(|name| json!({"kind": "NetworkPolicy", "name": name}));
    report.has("findings.0.policies", Vec::from_iter(wanted))?;
    report.finding_has(&[("place.pod", &pod.name)])?;
    report.mentions("findings.0.summary", side)?;
    report.offers_no_command()?;
    Ok(report)
}

/// One policy allows HTTPS to anyone, and the other everything to the pods in a set.
fn calico_limits_egress(lab: &Lab, allowed: &Pod) -> Result<()> {
    add_ipset(lab, "cali40s:backends", allowed)?;
    let (veth, accept) = (&lab.client.veth, "-j MARK --set-xmark 0x10000/0x10000");
    let accepted = "-m mark --mark 0x10000/0x10000";
    filter(
        lab,
        &format!(
            r#":cali-fw-{veth} - [0:0]
               :cali-po-_a - [0:0]
               :cali-po-_b - [0:0]
               -I FORWARD -i {veth} -j cali-fw-{veth}
               -A cali-po-_a -p tcp --dport 443 -m comment --comment "Policy default/knp.default.https egress" {accept}
               -A cali-po-_b -m set --match-set cali40s:backends dst -m comment --comment "KubernetesNetworkPolicy default/backends egress" {accept}
               -A cali-fw-{veth} -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
               -A cali-fw-{veth} -j MARK --set-xmark 0x0/0x30000
               -A cali-fw-{veth} -j cali-po-_a
               -A cali-fw-{veth} {accepted} -j RETURN
               -A cali-fw-{veth} -j cali-po-_b
               -A cali-fw-{veth} {accepted} -j RETURN
               -A cali-fw-{veth} -m mark --mark 0x0/0x20000 -m comment --comment "End of tier default. Drop if no policies passed packet" -j DROP"#
        ),
    )
}

fn calico_names_both_policies_and_the_set(lab: &mut Lab) -> Result<()> {
    calico_limits_egress(lab, &lab.remote)?;
    let report = check_denial(
        lab,
        (&lab.client, "egress"),
        &["default/https", "default/backends"],
    )?;
    report.finding_mentions(format!("default/backends, lacks {}", lab.local.ip()))?;
    report
        .mentions("findings.0.fix.text", format!("{TARGET_PORT}/tcp"))
        .map(drop)
}

fn calicos_set_holds_the_server(lab: &mut Lab) -> Result<()> {
    calico_limits_egress(lab, &lab.local)?;
    lab.diagnose(&lab.web()).map(drop)
}

fn calico_in_nftables_names_the_policy(lab: &mut Lab) -> Result<()> {
    let (ip, veth, other) = (lab.family().keyword(), &lab.local.veth, lab.remote.ip());
    let kind = lab.family().pick("ipv4_addr", "ipv6_addr");
    lab.node.nft(&format!(
        r#"table {ip} calico {{
               set cali40s-clients {{ type {kind}; elements = {{ {other} }}; }}
               chain filter-cali-pi-_a {{
                   {ip} saddr @cali40s-clients meta mark set mark or 0x10000 comment "cali:a; KubernetesNetworkPolicy kube-system/clients ingress"
               }}
               chain filter-cali-tw-{veth} {{
                   ct state related,established accept
                   jump filter-cali-pi-_a
                   meta mark & 0x10000 == 0x10000 return
                   counter drop comment "cali:b; End of tier default. Drop if no policies passed packet"
               }}
               chain filter-FORWARD {{
                   type filter hook forward priority 0
                   oifname vmap {{ {veth} : goto filter-cali-tw-{veth} }}
               }}
           }}"#
    ))?;
    let report = check_denial(lab, (&lab.local, "ingress"), &["kube-system/clients"])?;
    report.finding_mentions(format!("lacks {}", lab.client.ip()))
}

fn calico_does_not_know_the_pod(lab: &mut Lab) -> Result<()> {
    filter(
        lab,
        &format!(
            r#":cali-to-wl-dispatch - [0:0]
               -I FORWARD -o {} -j cali-to-wl-dispatch
               -A cali-to-wl-dispatch -m comment --comment "Unknown interface" -j DROP"#,
            lab.local.veth
        ),
    )?;
    let report = lab.diagnose(&lab.web())?;
    report.finding_has(&[("place.pod", &lab.local.name)])?;
    report.offers_no_command()
}

fn calico_guards_the_node_itself(lab: &mut Lab) -> Result<()> {
    let question = lab.outside_web()?;
    filter(
        lab,
        r#":cali-thfw-eth0 - [0:0]
           :cali-po-_a - [0:0]
           -I FORWARD -o eth0 -j cali-thfw-eth0
           -A cali-thfw-eth0 -j cali-po-_a
           -A cali-po-_a -p tcp -m comment --comment "GlobalNetworkPolicy no-egress egress" -j DROP"#,
    )?;
    let report = lab.diagnose(&question)?;
    report.finding_mentions("HostEndpoint")?;
    report.has("findings.0.policies.0.name", "no-egress")?;
    report.offers_no_command()
}

fn kube_router_names_the_policy(lab: &mut Lab) -> Result<()> {
    add_ipset(lab, "KUBE-SRC-A", &lab.remote)?;
    let (server, name) = (lab.local.ip(), &lab.local.hostname);
    filter(
        lab,
        &format!(
            r#":KUBE-POD-FW-A - [0:0]
               :KUBE-NWPLCY-A - [0:0]
               -I FORWARD -d {server} -j KUBE-POD-FW-A
               -A KUBE-NWPLCY-A -m set --match-set KUBE-SRC-A src -j MARK --set-xmark 0x10000/0x10000
               -A KUBE-POD-FW-A -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
               -A KUBE-POD-FW-A -d {server} -m comment --comment "run through nw policy from-the-peer" -j KUBE-NWPLCY-A
               -A KUBE-POD-FW-A -m mark ! --mark 0x10000/0x10000 -m comment --comment "rule to REJECT traffic destined for POD name:{name} namespace: kube-system" -j REJECT"#
        ),
    )?;
    check_denial(lab, (&lab.local, "ingress"), &["kube-system/from-the-peer"])?
        .finding_mentions("KUBE-SRC-A")
}

fn azure_names_the_policy(lab: &mut Lab) -> Result<()> {
    add_ipset(lab, "azure-npm-1", &lab.local)?;
    add_ipset(lab, "azure-npm-2", &lab.remote)?;
    let jump = |set, policy| {
        format!(
            ":AZURE-NPM-INGRESS-{set} - [0:0]
             -A AZURE-NPM-INGRESS-{set} -j MARK --set-xmark 0x400/0x400
             -A AZURE-NPM-INGRESS -m set --match-set azure-npm-{set} dst -m comment \
                --comment INGRESS-POLICY-kube-system/{policy}-TO-podlabel-app:x-IN-ns-kube-system -j AZURE-NPM-INGRESS-{set}"
        )
    };
    filter(
        lab,
        &format!(
            ":AZURE-NPM-INGRESS - [0:0]
             -I FORWARD -m conntrack --ctstate NEW -j AZURE-NPM-INGRESS
             {}\n{}
             -A AZURE-NPM-INGRESS -m mark --mark 0x400/0x400 -j DROP",
            jump(1, "closed"),
            jump(2, "of-another-pod")
        ),
    )?;
    check_denial(lab, (&lab.local, "ingress"), &["kube-system/closed"]).map(drop)
}

fn weave_denies_ingress(lab: &mut Lab) -> Result<()> {
    add_ipset(lab, "weave-open", &lab.remote)?;
    let to_the_server = format!("FORWARD -o {}", lab.local.veth);
    filter(
        lab,
        &format!(
            ":WEAVE-NPC - [0:0]
             -I {to_the_server} -j DROP
             -I {to_the_server} -j WEAVE-NPC
             -A WEAVE-NPC -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
             -A WEAVE-NPC -m set --match-set weave-open dst -j ACCEPT"
        ),
    )?;
    check_denial(lab, (&lab.local, "ingress"), &[]).map(drop)
}

/// As kube-network-policies does, where it is told not to fail open.
fn queue_what_is_for_the_server(lab: &Lab) -> Result<()> {
    let (ip, server) = (lab.family().keyword(), lab.local.ip());
    let kind = lab.family().pick("ipv4_addr", "ipv6_addr");
    lab.node.nft(&format!(
        "table inet kube-network-policies {{
             set podips {{ type {kind}; elements = {{ {server} }}; }}
             chain postrouting {{
                 type filter hook postrouting priority 95
                 meta l4proto != tcp accept
                 ct state established,related accept
                 {ip} saddr @podips queue num {QUEUE}
                 {ip} daddr @podips queue num {QUEUE}
             }}
         }}"
    ))
}

fn agent_behind_a_queue_denies_it(lab: &mut Lab) -> Result<()> {
    lab.node.enter(|| {
        let mut queue = nfq::Queue::open()?;
        queue.bind(QUEUE)?;
        thread::spawn(move || {
            while let Ok(mut packet) = queue.recv() {
                packet.set_verdict(nfq::Verdict::Drop);
                let _ = queue.verdict(packet);
            }
        });
        Ok(())
    })?;
    queue_what_is_for_the_server(lab)?;
    check_denial(lab, (&lab.local, "ingress"), &[]).map(drop)
}

fn nobody_reads_the_queue(lab: &mut Lab) -> Result<()> {
    queue_what_is_for_the_server(lab)?;
    lab.diagnose(&lab.web())?.offers_no_command()
}
