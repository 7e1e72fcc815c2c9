//! A rule or a policy stops the packet, and the report names that very rule.

use anyhow::Result;
use lab::cluster::{Lab, WEB};
use lab::proxy::Mode;
use lab::question::Question;
use lab::report::Report;
use lab::scenario::{Body, Scenario};
use lab::server::Server;
use lab::wiring::TUNNEL_PORT;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        dropped(rule_drops_the_request).in_each_guest_too(),
        dropped(rule_drops_the_reply).routed(),
        dropped(firewalld_rejects).remote_backend(),
        dropped(rule_resets_a_bridged_request).resembles("bridge-netfilter-off"),
        dropped(docker_set_the_forward_policy)
            .remote_backend()
            .in_old_guests_too(),
        dropped(rule_in_the_other_iptables_backend)
            .remote_backend()
            .resembles("network-policy-drop"),
        dropped(legacy_rule_is_inferred).in_guests_too(),
        dropped(rule_drops_the_outer_packet)
            .overlay()
            .in_guests_too(),
        dropped(rule_drops_the_outer_reply).overlay(),
        dropped(rule_drops_the_masqueraded_reply).resembles("conntrack-full"),
        dropped(rule_inside_the_pod),
        dropped(rule_on_the_bridge),
        dropped(only_tcp_dns_is_blocked),
        dropped(host_firewall_blocks_a_host_backend),
        dropped(read_only_infers_the_rule),
        Scenario::healthy(rules_match_other_traffic).resembles("firewall-drop"),
    ]
}

fn dropped(body: impl Body) -> Scenario {
    Scenario::broken("firewall-drop", body)
}

/// Adds `rule` to the node, and checks that the report quotes it at the right place.
fn blames(
    lab: &Lab,
    question: &Question,
    hook: &str,
    rule: &str,
    direction: &str,
) -> Result<Report> {
    let chain = lab.add_rule(&lab.node, hook, rule)?;
    let report = lab.diagnose(question)?;
    report.finding_has(&[
        ("rule.backend", "nftables"),
        ("rule.chain", &chain),
        ("place.node", &lab.node.hostname),
        ("place.hook", hook),
        ("place.direction", direction),
    ])?;
    report.mentions("findings.0.rule.text", rule)?;
    Ok(report)
}

fn rule_drops_the_request(lab: &mut Lab) -> Result<()> {
    let report = blames(lab, &lab.dns(), "forward", "udp dport 53 drop", "request")?;
    report.has("findings.0.rule.inferred", false)?;
    report.offers_a_fix()?;
    report.finding_has(&[("confidence", "proven")])
}

fn rule_drops_the_reply(lab: &mut Lab) -> Result<()> {
    blames(lab, &lab.dns(), "forward", "udp sport 53 drop", "reply").map(drop)
}

fn firewalld_rejects(lab: &mut Lab) -> Result<()> {
    let rule = "ct state new reject with icmpx admin-prohibited";
    let chain = lab.add_rule_to(&lab.node, "inet firewalld", "forward", rule)?;
    let report = lab.diagnose(&lab.web())?;
    report.finding_has(&[
        ("rule.table", "firewalld"),
        ("rule.chain", &chain),
        ("place.hook", "forward"),
    ])
}

/// The kernel sends its reset straight back over the bridge, from the backend's address.
fn rule_resets_a_bridged_request(lab: &mut Lab) -> Result<()> {
    let rule = &format!(
        "tcp dport {} reject with tcp reset",
        lab.web_backend().port()
    );
    blames(lab, &lab.web(), "forward", rule, "request").map(drop)
}

fn docker_set_the_forward_policy(lab: &mut Lab) -> Result<()> {
    let rules = ":FORWARD DROP [0:0]
        :DOCKER-USER - [0:0]
        -I FORWARD -j DOCKER-USER
        -A DOCKER-USER -j RETURN";
    lab.add_iptables(lab.proxy.mode, "filter", rules)?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_has(&[("rule.chain", "FORWARD"), ("place.hook", "forward")])?;
    report.finding_mentions("Docker 28 or later")?;
    report.offers_a_fix()
}

fn blames_iptables(lab: &Lab, backend: Mode) -> Result<Report> {
    let chain = lab.plan.word("chain");
    let rules = format!(
        ":{chain} - [0:0]
         -A FORWARD -j {chain}
         -A {chain} -p udp --dport 123 -j DROP
         -A {chain} -p udp --dport 53 -m comment --comment \"left behind\" -j DROP"
    );
    lab.add_iptables(backend, "filter", &rules)?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_has(&[("rule.backend", backend.name()), ("rule.chain", &chain)])?;
    report.mentions("findings.0.rule.text", "--dport 53")?;
    report.mentions("findings.0.rule.text", "left behind")?;
    report.offers_a_fix()?;
    Ok(report)
}

fn rule_in_the_other_iptables_backend(lab: &mut Lab) -> Result<()> {
    let other = match lab.proxy.mode {
        Mode::IptablesLegacy => Mode::IptablesNft,
        _ => Mode::IptablesLegacy,
    };
    blames_iptables(lab, other).map(drop)
}

fn legacy_rule_is_inferred(lab: &mut Lab) -> Result<()> {
    let report = blames_iptables(lab, Mode::IptablesLegacy)?;
    report.has("findings.0.rule.inferred", true).map(drop)
}

fn rule_drops_the_outer_packet(lab: &mut Lab) -> Result<()> {
    let rule = format!("udp dport {TUNNEL_PORT} drop");
    blames(lab, &lab.dns(), "output", &rule, "request").map(drop)
}

fn rule_drops_the_outer_reply(lab: &mut Lab) -> Result<()> {
    let rule = format!("udp dport {TUNNEL_PORT} drop");
    blames(lab, &lab.web(), "input", &rule, "reply").map(drop)
}

/// The reply is dropped before conntrack, while it still carries the node's address.
fn rule_drops_the_masqueraded_reply(lab: &mut Lab) -> Result<()> {
    lab.add_iptables(
        lab.proxy.mode,
        "raw",
        "-A PREROUTING -p tcp --sport 6443 -j DROP",
    )?;
    let api = (lab.plan.service(lab.family(), 1), 443).into();
    let report = lab.diagnose(&Question::fetch(&lab.client, api))?;
    report.finding_has(&[("rule.table", "raw"), ("place.direction", "reply")])
}

fn rule_inside_the_pod(lab: &mut Lab) -> Result<()> {
    let chain = lab.add_rule(&lab.local, "input", "tcp dport 8080 drop")?;
    let report = lab.diagnose(&lab.web())?;
    report.finding_has(&[("rule.chain", &chain), ("place.pod", &lab.local.name)])
}

fn rule_on_the_bridge(lab: &mut Lab) -> Result<()> {
    let chain = lab.add_rule_to(&lab.node, "bridge ports", "forward", "udp sport 53 drop")?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_has(&[("rule.chain", &chain), ("place.direction", "reply")])
}

fn only_tcp_dns_is_blocked(lab: &mut Lab) -> Result<()> {
    blames(lab, &lab.dns(), "forward", "tcp dport 53 drop", "request").map(drop)
}

fn host_firewall_blocks_a_host_backend(lab: &mut Lab) -> Result<()> {
    let endpoint = (lab.node.ip(), 10250).into();
    let _server = Server::web(&lab.node, endpoint)?;
    lab.edit_service(WEB, |service| service.endpoints = vec![endpoint])?;
    lab.web().wait_until_it_works()?;
    blames(lab, &lab.web(), "input", "tcp dport 10250 drop", "request").map(drop)
}

/// The judge checks that the nftables generation stands still.
fn read_only_infers_the_rule(lab: &mut Lab) -> Result<()> {
    let question = lab.dns().with("--read-only");
    let report = blames(lab, &question, "forward", "udp dport 53 drop", "request")?;
    let traced = report.text("visibility.rule_trace") == "function-probes";
    report.has("findings.0.rule.inferred", !traced).map(drop)
}

fn rules_match_other_traffic(lab: &mut Lab) -> Result<()> {
    lab.add_rule(&lab.node, "input", "udp dport 53 drop")?;
    lab.add_rule(&lab.node, "forward", "udp dport 5353 drop")?;
    lab.diagnose(&lab.dns()).map(drop)
}
