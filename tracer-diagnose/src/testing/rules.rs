//! A node's rules: kube-proxy's, which follow from its Services, and those that a test adds.

use std::net::SocketAddr;

use tracer_model::net::{Family, Hook};
use tracer_model::netfilter::{
    Backend, Base, Chain, Condition, Entry, Field, IpvsService, Pattern, Ruleset, Step, Table,
    Verdict,
};

use super::cluster::*;
use super::node::{TestNode, protocol_of};

const SERVICES: &str = "KUBE-SERVICES";
const NODE_PORTS: &str = "KUBE-NODEPORTS";

/// What kube-proxy has written.
#[derive(Clone, Copy, PartialEq)]
pub enum Proxy {
    Iptables,
    Ipvs,
    Nothing,
}

#[derive(Clone, Copy, Debug)]
pub enum Match {
    Any,
    From(SocketAddr),
    /// With its port, unless that is 0.
    To(SocketAddr),
}

#[derive(Clone)]
pub(super) struct Service {
    name: &'static str,
    address: SocketAddr,
    endpoints: Vec<SocketAddr>,
    /// What its rule does while it has none.
    refusal: Step,
}

impl Service {
    pub fn all() -> Vec<Self> {
        let services = [
            ("kube-system/kube-dns", DNS_SERVICE, COREDNS),
            ("shop/web", WEB_SERVICE, WEB),
            ("shop/api", API_SERVICE, API),
        ];
        let service = |(name, address, endpoint)| Self {
            name,
            address,
            endpoints: vec![endpoint],
            refusal: Step::Reject,
        };
        services.map(service).into()
    }
}

impl TestNode {
    pub fn set_endpoints(&mut self, service: SocketAddr, endpoints: &[SocketAddr]) {
        self.service(service).endpoints = endpoints.to_vec();
        self.use_proxy(self.proxy);
    }

    /// As under a Local traffic policy, when all of its pods are on other nodes.
    pub fn set_no_local_endpoints(&mut self, service: SocketAddr) {
        self.service(service).refusal = Step::Drop;
        self.set_endpoints(service, &[]);
    }

    /// Writes kube-proxy's rules anew.
    pub fn use_proxy(&mut self, proxy: Proxy) {
        self.proxy = proxy;
        self.state.ipvs.services.clear();
        let rules = &mut self.state.host.rules;
        table(rules, "nat").chains.clear();
        table(rules, "filter")
            .chains
            .insert(SERVICES.into(), Chain::default());
        for hook in ["FORWARD", "OUTPUT"] {
            if table(rules, "filter").rules_of(hook).is_empty() {
                append(
                    rules,
                    "filter",
                    hook,
                    Match::Any,
                    Step::Jump(SERVICES.into()),
                );
            }
        }
        for service in &self.services {
            match proxy {
                Proxy::Iptables => add_service(rules, service),
                Proxy::Ipvs => self.state.ipvs.services.push(IpvsService {
                    protocol: protocol_of(service.address),
                    address: service.address,
                    active: service.endpoints.clone(),
                    drained: Vec::new(),
                }),
                Proxy::Nothing => {}
            }
        }
    }

    /// Appends it to a chain of the node's filter table.
    pub fn rule(&mut self, chain: &str, wanted: Match, verdict: Step) {
        append(&mut self.state.host.rules, "filter", chain, wanted, verdict);
    }

    /// Has FORWARD jump to a new chain, which drops what is wanted.
    pub fn dropping_chain(&mut self, chain: &str, wanted: Match) {
        self.rule("FORWARD", Match::Any, Step::Jump(chain.into()));
        self.rule(chain, wanted, Step::Drop);
    }

    pub fn drop_by_default(&mut self, base_chain: &str) {
        let chain = chain(table(&mut self.state.host.rules, "filter"), base_chain);
        chain.base.as_mut().expect("no base chain").policy = Verdict::Drop;
    }

    /// As a mesh does, to hand the pod's connections to its sidecar.
    pub fn redirect_in(&mut self, pod: SocketAddr) {
        append(
            &mut self.pod(pod).rules,
            "nat",
            "OUTPUT",
            Match::Any,
            Step::Redirect,
        );
    }

    /// Has a new chain translate what comes in for `server`, ahead of kube-proxy.
    pub fn translating_chain(&mut self, chain: &str, server: SocketAddr, target: SocketAddr) {
        let rules = &mut self.state.host.rules;
        append(
            rules,
            "nat",
            "PREROUTING",
            Match::Any,
            Step::Jump(chain.into()),
        );
        append(
            rules,
            "nat",
            chain,
            Match::To(server),
            Step::Dnat(vec![target]),
        );
    }

    /// Counts a packet on whatever drops in this chain of the filter table.
    pub(super) fn count_a_drop(&mut self, name: &str) {
        let Chain { base, rules, .. } = chain(table(&mut self.state.host.rules, "filter"), name);
        let drops = rules
            .iter_mut()
            .filter(|rule| matches!(rule.steps.last(), Some(Step::Drop | Step::Reject)));
        let policy = base.iter_mut().filter(|base| base.policy == Verdict::Drop);
        let counters = drops
            .map(|rule| &mut rule.packets)
            .chain(policy.map(|base| &mut base.packets));
        counters.flatten().for_each(|packets| *packets += 1);
    }

    fn service(&mut self, address: SocketAddr) -> &mut Service {
        let mut services = self.services.iter_mut();
        services
            .find(|one| one.address == address)
            .expect("no such Service")
    }
}

fn add_service(rules: &mut Ruleset, service: &Service) {
    let (to_it, comment) = (Match::To(service.address), Some(service.name.into()));
    if service.endpoints.is_empty() {
        append(rules, "filter", SERVICES, to_it, service.refusal.clone()).comment = comment;
        return;
    }
    let own_chain = format!("KUBE-SVC-{}", service.name);
    let jump = Step::Jump(own_chain.as_str().into());
    append(
        rules,
        "nat",
        &own_chain,
        Match::Any,
        Step::Dnat(service.endpoints.clone()),
    );
    append(rules, "nat", SERVICES, to_it, jump.clone()).comment = comment;
    if service.address == API_SERVICE {
        // Node ports are served on every address but loopback.
        let loopback = Condition::is(Field::Destination, Pattern::Network(range("127.0.0.0/8")));
        let gate = append(
            rules,
            "nat",
            SERVICES,
            Match::Any,
            Step::Jump(NODE_PORTS.into()),
        );
        gate.steps.insert(0, Step::If(loopback.negated_if(true)));
        let node_port = append(rules, "nat", NODE_PORTS, Match::Any, jump);
        node_port
            .steps
            .splice(..0, has_port(port_of(NODE_A, NODE_PORT)));
    }
}

fn append<'a>(
    rules: &'a mut Ruleset,
    table_name: &str,
    chain_name: &str,
    wanted: Match,
    verdict: Step,
) -> &'a mut Entry {
    let is = |field, host: SocketAddr| {
        Step::If(Condition::is(field, Pattern::Network(host.ip().into())))
    };
    let text = format!("-A {chain_name} {wanted:?} -j {verdict:?}");
    let mut steps = match wanted {
        Match::Any => Vec::new(),
        Match::From(host) => vec![is(Field::Source, host)],
        Match::To(host) if host.port() == 0 => vec![is(Field::Destination, host)],
        Match::To(server) => [&[is(Field::Destination, server)][..], &has_port(server)].concat(),
    };
    steps.push(verdict);
    let table = table(rules, table_name);
    let handles = table
        .chains
        .values()
        .flat_map(|chain| &chain.rules)
        .filter_map(|rule| rule.handle);
    let handle = Some(handles.max().unwrap_or(0) + 1);
    chain(table, chain_name).rules.push_mut(Entry {
        handle,
        text: text.into(),
        comment: None,
        packets: Some(0),
        steps,
        purpose: None,
    })
}

fn has_port(server: SocketAddr) -> [Step; 2] {
    let is = |field, number| Step::If(Condition::is(field, Pattern::Number(number)));
    [
        is(
            Field::Protocol,
            protocol_of(server).number(server.ip()).into(),
        ),
        is(Field::DestinationPort, server.port().into()),
    ]
}

fn table<'a>(rules: &'a mut Ruleset, name: &str) -> &'a mut Table {
    match rules.tables.iter().position(|table| table.name == name) {
        Some(index) => &mut rules.tables[index],
        None => rules
            .tables
            .push_mut(Table::new(Backend::IptablesNft, Family::Ip, name.into())),
    }
}

fn chain<'a>(table: &'a mut Table, name: &str) -> &'a mut Chain {
    let hook = match name {
        "PREROUTING" => Some(Hook::Prerouting),
        "INPUT" => Some(Hook::Input),
        "FORWARD" => Some(Hook::Forward),
        "OUTPUT" => Some(Hook::Output),
        _ => None,
    };
    let base = hook.map(|hook| Base {
        hook,
        priority: 0,
        policy: Verdict::Accept,
        nat: table.name == "nat",
        devices: Vec::new(),
        packets: Some(0),
    });
    table.chains.entry(name.into()).or_insert(Chain {
        base,
        ..Chain::default()
    })
}
