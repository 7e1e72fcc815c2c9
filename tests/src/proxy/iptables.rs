//! kube-proxy's iptables mode.

use std::net::SocketAddr;

use anyhow::Result;

use super::{Service, View};
use crate::host::Host;

const NODE_PORTS_COMMENT: &str =
    "kubernetes service nodeports; NOTE: this must be the last rule in this chain";

/// Rules as `iptables-save` prints them, without the leading `-A`.
#[derive(Default)]
pub(super) struct Tables {
    pub filter: Vec<String>,
    pub nat: Vec<String>,
}

impl Tables {
    /// What the iptables and IPVS modes have in common.
    pub fn with_masquerade_mark() -> Self {
        let portals = comment("kubernetes service portals");
        let forwarding = comment("kubernetes forwarding rules");
        Self {
            filter: vec![
                format!("FORWARD {forwarding} -j KUBE-FORWARD"),
                format!("KUBE-FORWARD {forwarding} -m mark --mark 0x4000/0x4000 -j ACCEPT"),
                "KUBE-FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT".into(),
            ],
            nat: vec![
                format!("PREROUTING {portals} -j KUBE-SERVICES"),
                format!("OUTPUT {portals} -j KUBE-SERVICES"),
                "POSTROUTING -j KUBE-POSTROUTING".into(),
                "KUBE-MARK-MASQ -j MARK --set-xmark 0x4000/0x4000".into(),
                "KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN".into(),
                "KUBE-POSTROUTING -j MARK --set-xmark 0x4000/0x0".into(),
                "KUBE-POSTROUTING -j MASQUERADE --random-fully".into(),
            ],
        }
    }

    pub fn restore(mut self, view: &View, node: &Host) -> Result<()> {
        if view.proxy.masquerade {
            let pods = view.cluster_range;
            self.nat
                .push(format!("POSTROUTING -s {pods} ! -d {pods} -j MASQUERADE"));
        }
        let program = view.proxy.mode.iptables(view.family);
        let input = section("filter", &self.filter) + &section("nat", &self.nat);
        node.feed(&format!("{program}-restore"), &input).map(drop)
    }
}

pub(super) fn rules(view: &View) -> Tables {
    if view.services.is_empty() {
        return Tables::default();
    }
    let mut tables = Tables::with_masquerade_mark();
    tables.filter.insert(
        0,
        "KUBE-FORWARD -m conntrack --ctstate INVALID -j DROP".into(),
    );
    for (hook, chain) in [
        ("INPUT", "KUBE-EXTERNAL-SERVICES"),
        ("FORWARD", "KUBE-SERVICES"),
        ("FORWARD", "KUBE-EXTERNAL-SERVICES"),
        ("OUTPUT", "KUBE-SERVICES"),
    ] {
        tables
            .filter
            .push(format!("{hook} -m conntrack --ctstate NEW -j {chain}"));
    }
    for service in &view.services {
        cluster_ip(view, service, &mut tables);
        if service.is_external() {
            external(view, service, &mut tables);
        }
    }
    let served = match view.proxy.node_ports_on_primary_only {
        true => format!("-d {}", view.node_ip),
        false => "-m addrtype --dst-type LOCAL".into(),
    };
    let last = comment(NODE_PORTS_COMMENT);
    tables
        .nat
        .push(format!("KUBE-SERVICES {last} {served} -j KUBE-NODEPORTS"));
    tables
}

fn cluster_ip(view: &View, service: &Service, tables: &mut Tables) {
    let (label, protocol) = (service.label(), service.protocol);
    let (address, port) = (service.address.ip(), service.address.port());
    let matches = format!("-d {address} -p {protocol} --dport {port}");
    let endpoints = view.endpoints(service, service.internal_policy_local);
    if endpoints.is_empty() {
        return tables
            .filter
            .push(format!("KUBE-SERVICES {matches} {}", refusal(service)));
    }
    let chain = balancer_name(service, service.internal_policy_local);
    let matches = format!("{matches} {}", comment(&format!("{label} cluster IP")));
    tables
        .nat
        .push(format!("KUBE-SERVICES {matches} -j {chain}"));
    tables.nat.push(format!(
        "{chain} ! -s {} {matches} -j KUBE-MARK-MASQ",
        view.cluster_range
    ));
    balance(service, &chain, &endpoints, tables);
}

/// Expects a Service whose internal policy is Cluster.
fn external(view: &View, service: &Service, tables: &mut Tables) {
    let (label, protocol) = (service.label(), service.protocol);
    let chain = format!("KUBE-EXT-{}", service.digest(None, 16));
    let allowed = view.endpoints(service, service.external_policy_local);
    let mut entrance = |from: &str, matches: String, only_local: &str, name: String| {
        if allowed.is_empty() {
            let refusal = refusal(service);
            tables.filter.push(format!(
                "KUBE-EXTERNAL-SERVICES {matches} {only_local} {refusal}"
            ));
        }
        if !service.endpoints.is_empty() {
            tables
                .nat
                .push(format!("{from} {matches} {} -j {chain}", comment(&name)));
        }
    };
    if let Some(port) = service.node_port {
        let matches = format!("-p {protocol} --dport {port}");
        entrance(
            "KUBE-NODEPORTS",
            matches,
            "-m addrtype --dst-type LOCAL",
            label.clone(),
        );
    }
    if let Some(address) = service.external_ip {
        let matches = format!(
            "-d {address} -p {protocol} --dport {}",
            service.address.port()
        );
        entrance("KUBE-SERVICES", matches, "", format!("{label} external IP"));
    }
    if service.endpoints.is_empty() {
        return;
    }
    let cluster = balancer_name(service, false);
    let mut add = |purpose: &str, rest: String| {
        let note = comment(&format!(
            "{purpose} traffic for {label} external destinations"
        ));
        tables.nat.push(format!("{chain} {note} {rest}"));
    };
    if !service.external_policy_local {
        add("masquerade", "-j KUBE-MARK-MASQ".into());
        return tables.nat.push(format!("{chain} -j {cluster}"));
    }
    add("pod", format!("-s {} -j {cluster}", view.cluster_range));
    add(
        "masquerade LOCAL",
        "-m addrtype --src-type LOCAL -j KUBE-MARK-MASQ".into(),
    );
    add(
        "route LOCAL",
        format!("-m addrtype --src-type LOCAL -j {cluster}"),
    );
    if !allowed.is_empty() {
        let local = balancer_name(service, true);
        tables.nat.push(format!("{chain} -j {local}"));
        balance(service, &local, &allowed, tables);
    }
}

fn balance(service: &Service, chain: &str, endpoints: &[SocketAddr], tables: &mut Tables) {
    let label = service.label();
    for (index, &endpoint) in endpoints.iter().enumerate() {
        let target = format!("KUBE-SEP-{}", service.digest(Some(endpoint), 16));
        let chance = match endpoints.len() - index {
            1 => String::new(),
            left => format!(
                "-m statistic --mode random --probability {}",
                1.0 / left as f64
            ),
        };
        let note = comment(&format!("{label} -> {endpoint}"));
        tables
            .nat
            .push(format!("{chain} {note} {chance} -j {target}"));
        let (note, protocol) = (comment(&label), service.protocol);
        let translate =
            format!("{target} -p {protocol} {note} -j DNAT --to-destination {endpoint}");
        if !tables.nat.contains(&translate) {
            tables.nat.push(format!(
                "{target} -s {} {note} -j KUBE-MARK-MASQ",
                endpoint.ip()
            ));
            tables.nat.push(translate);
        }
    }
}

fn balancer_name(service: &Service, local: bool) -> String {
    format!(
        "KUBE-{}-{}",
        if local { "SVL" } else { "SVC" },
        service.digest(None, 16)
    )
}

fn refusal(service: &Service) -> String {
    let (lack, target) = match service.endpoints.is_empty() {
        true => ("endpoints", "REJECT"),
        false => ("local endpoints", "DROP"),
    };
    format!(
        "{} -j {target}",
        comment(&format!("{} has no {lack}", service.label()))
    )
}

pub(super) fn comment(text: &str) -> String {
    format!("-m comment --comment \"{text}\"")
}

/// One table for `iptables-restore`, declaring each chain that a rule is in or jumps to.
fn section(table: &str, rules: &[String]) -> String {
    let ends = rules
        .iter()
        .flat_map(|rule| [rule.split(' ').next(), rule.rsplit(' ').next()]);
    let mut chains: Vec<_> = ends
        .flatten()
        .filter(|word| word.starts_with("KUBE-"))
        .collect();
    chains.sort_unstable();
    chains.dedup();
    let chains = chains.iter().map(|chain| format!(":{chain} - [0:0]\n"));
    let rules = rules.iter().map(|rule| format!("-A {rule}\n"));
    format!(
        "*{table}\n{}COMMIT\n",
        chains.chain(rules).collect::<String>()
    )
}
