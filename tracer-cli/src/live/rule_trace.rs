//! Gets nftables to report its rules, by whichever means this kernel and the operator allow.

use std::collections::BTreeMap;
use std::net::IpAddr;

use tracer_model::net::DNS_PORT;
use tracer_model::netfilter::Verdict;
use tracer_model::node::{NetnsId, Node, TunnelKind};
use tracer_model::record::{Headers, Record, RuleStep, RuleTrace};
use tracer_model::text::{Text, text};
use tracer_node::netfilter::{Selection, TraceSwitch, TraceTables};
use tracer_node::survey::Survey;

pub struct RuleTracer {
    /// Keeps the function probe firing.
    switch: Option<TraceSwitch>,
    may_add_tables: bool,
    tables: BTreeMap<NetnsId, TraceTables>,
    pub problem: Option<Text>,
    /// No table will be added, but the report should say that one could be.
    pub is_only_asked: bool,
}

impl RuleTracer {
    pub fn new(node: &Node, offered: RuleTrace, may_add_tables: bool) -> Self {
        let switch = (offered == RuleTrace::FunctionProbes).then(TraceSwitch::on);
        let switch = switch.and_then(|switch| {
            switch
                .inspect_err(|error| log::debug!("no trace switch: {error}"))
                .ok()
        });
        let has_rules = node
            .namespaces()
            .any(|namespace| namespace.rules.has_nft_chains());
        Self {
            may_add_tables: may_add_tables && has_rules && switch.is_none(),
            switch,
            tables: BTreeMap::new(),
            problem: None,
            is_only_asked: false,
        }
    }

    pub fn method(&self) -> RuleTrace {
        match &self.switch {
            Some(_) => RuleTrace::FunctionProbes,
            None if self.tables.is_empty() && !(self.is_only_asked && self.may_add_tables) => {
                RuleTrace::None
            }
            None => RuleTrace::TemporaryTables,
        }
    }

    /// Traces packets with one of `ports` in the namespaces that have rules to trace.
    /// `server_ports` are for the legs on which the client's port is not ours to know.
    pub fn cover(
        &mut self,
        survey: &Survey,
        namespaces: impl IntoIterator<Item = NetnsId>,
        ports: &[u16],
        server_ports: &[u16],
    ) {
        if !self.may_add_tables {
            return;
        }
        let mut outcome = self
            .tables
            .values()
            .try_for_each(|tables| tables.add_ports(ports));
        for id in namespaces {
            let Some((namespace, handle)) = survey.node.namespace(id).zip(survey.handle(id)) else {
                continue;
            };
            if self.tables.contains_key(&id) || !namespace.rules.has_nft_chains() {
                continue;
            }
            let selection = selection(&survey.node, ports, server_ports);
            match handle
                .enter(|| TraceTables::install(&selection, &namespace.rules))
                .and_then(|inner| inner)
            {
                Ok(tables) => drop(self.tables.insert(id, tables)),
                Err(error) => outcome = Err(error),
            }
        }
        if let Err(error) = outcome {
            self.may_add_tables = !self.tables.is_empty();
            self.problem = Some(text!(
                "A temporary trace table could not be added ({error}), so some rules are inferred."
            ));
        }
    }

    /// The waiting messages, and how many times some were lost.
    pub fn drain(&mut self) -> (Vec<Record>, u64) {
        let (mut records, mut overruns) = (Vec::new(), 0);
        for (netns, tables) in &mut self.tables {
            let (messages, lost) = tables.drain();
            overruns += lost;
            let deciding = messages
                .into_iter()
                .filter(|message| !matches!(message.verdict, Verdict::Continue | Verdict::Return));
            records.extend(deciding.filter_map(|message| {
                let ends = Headers::outer_tuple(&message.headers)?;
                let headers = Headers::parse(
                    &message.headers,
                    [ends.source.port(), ends.destination.port()].contains(&DNS_PORT),
                )?;
                let (family, table, base_chain) =
                    (message.family, message.table, message.base_chain);
                let step = RuleStep {
                    family,
                    table: table.into(),
                    base_chain: base_chain.into(),
                    handle: message.handle,
                    verdict: message.verdict,
                };
                Some(Record::Rule {
                    netns: *netns,
                    headers,
                    step,
                })
            }));
        }
        (records, overruns)
    }
}

fn selection(node: &Node, ports: &[u16], server_ports: &[u16]) -> Selection {
    // Dummy devices hold Service addresses, thousands of them under IPVS.
    let links = node
        .host
        .links
        .iter()
        .filter(|link| link.kind != "dummy" && !link.loopback && link.pod.is_none());
    let masquerading = links
        .flat_map(|link| &link.addresses)
        .map(|address| address.addr());
    let dns_servers = node
        .dns_pods()
        .flat_map(|pod| pod.addresses())
        .filter(|_| server_ports.contains(&DNS_PORT));
    let is_routable =
        |address: &IpAddr| !address.is_loopback() && !tracer_model::net::is_link_local(*address);
    let masqueraded =
        masquerading.flat_map(|address| server_ports.iter().map(move |port| (address, *port)));
    let translated = masqueraded.chain(dns_servers.map(|address| (address, DNS_PORT)));
    let tunnels = node.host.links.iter().filter_map(|link| link.tunnel);
    Selection {
        ports: ports.to_vec(),
        translated: translated
            .filter(|(address, _)| is_routable(address))
            .collect(),
        tunnel_ports: tunnels
            .filter(|tunnel| tunnel.kind == TunnelKind::Vxlan)
            .map(|tunnel| tunnel.port)
            .collect(),
    }
}
