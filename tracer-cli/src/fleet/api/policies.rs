//! Holds one flow to Kubernetes' NetworkPolicies, as the API defines them for every engine.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};
use tracer_model::net::Protocol;
use tracer_model::record::{Peer, PolicyRuling, Side};
use tracer_model::text::{HostName, PolicyName};

use super::cluster::Cluster;
use super::directory::Directory;
use super::resident::Resident;
use super::services::protocol;
use super::vacancy::typed;

/// The labels that usually name an application, and so are the ones to select it by.
const NAMING_LABELS: [&str; 4] = ["app.kubernetes.io/name", "app", "k8s-app", "run"];

pub struct Policies {
    by_namespace: HashMap<String, Vec<Policy>>,
    namespace_labels: HashMap<String, BTreeMap<String, String>>,
}

struct Policy {
    name: PolicyName,
    selector: LabelSelector,
    /// `None` for a direction that it does not govern.
    egress: Option<Vec<Rule>>,
    ingress: Option<Vec<Rule>>,
}

/// An empty list stands for any.
struct Rule {
    peers: Vec<NetworkPolicyPeer>,
    ports: Vec<NetworkPolicyPort>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    /// A pod or a node.
    pub client: HostName,
    /// Of a client that is a node.
    pub source: Option<IpAddr>,
    pub protocol: Protocol,
    pub backend: SocketAddr,
    pub server: Option<HostName>,
}

#[derive(Clone, Copy)]
struct End<'a> {
    pod: Option<&'a Resident>,
    address: IpAddr,
}

impl Cluster {
    pub async fn policies(&self) -> Result<Policies> {
        let all = self
            .list(&self.all(), ListParams::default(), |policy| policy)
            .await?;
        let mut policies = Policies::new(all);
        if !policies.is_empty() {
            let keep = |it: Namespace| (it.name_any(), it.metadata.labels.unwrap_or_default());
            policies
                .namespace_labels
                .extend(self.list(&self.all(), ListParams::default(), keep).await?);
        }
        Ok(policies)
    }
}

impl Policies {
    fn new(all: Vec<NetworkPolicy>) -> Self {
        let mut by_namespace = HashMap::<_, Vec<_>>::new();
        for policy in all {
            let namespace = policy.namespace().unwrap_or_default();
            let name = format!("{namespace}/{}", policy.name_any()).into();
            let spec = policy.spec.unwrap_or_default();
            let governs = |way: &str| spec.policy_types.iter().flatten().any(|it| it == way);
            let rule = |peers: Option<_>, ports: Option<_>| Rule {
                peers: peers.unwrap_or_default(),
                ports: ports.unwrap_or_default(),
            };
            let egress = spec
                .egress
                .into_iter()
                .flatten()
                .map(|it| rule(it.to, it.ports));
            let ingress = spec
                .ingress
                .into_iter()
                .flatten()
                .map(|it| rule(it.from, it.ports));
            by_namespace.entry(namespace).or_default().push(Policy {
                name,
                selector: spec.pod_selector.unwrap_or_default(),
                egress: governs("Egress").then(|| egress.collect()),
                ingress: governs("Ingress").then(|| ingress.collect()),
            });
        }
        Self {
            by_namespace,
            namespace_labels: HashMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_namespace.is_empty()
    }

    /// Whether either end is in a namespace that has any.
    pub fn may_govern(&self, flow: &Flow) -> bool {
        let mut ends = flow
            .server
            .iter()
            .chain([&flow.client])
            .filter_map(HostName::parts);
        ends.any(|(namespace, _)| self.by_namespace.contains_key(namespace.as_str()))
    }

    /// `None` if one of its pods is gone.
    pub async fn rule_on(
        &self,
        flow: &Flow,
        directory: &mut Directory<'_>,
    ) -> Result<Option<PolicyRuling>> {
        let mut neighbours = Vec::new();
        let names = [Some(&flow.client), flow.server.as_ref()]
            .map(|it| it.filter(|name| name.contains('/')));
        for (namespace, _) in names.iter().flatten().filter_map(|name| name.parts()) {
            neighbours.push(directory.pods(&namespace).await?);
        }
        let find = |name: &HostName| {
            neighbours
                .iter()
                .flat_map(|it| it.iter())
                .find(|pod| pod.name == *name)
        };
        let [client, server] = names.map(|name| name.map(find));
        if matches!(client, Some(None)) || matches!(server, Some(None)) {
            return Ok(None);
        }
        Ok(self.between(flow, client.flatten(), server.flatten()))
    }

    fn between(
        &self,
        flow: &Flow,
        client: Option<&Resident>,
        server: Option<&Resident>,
    ) -> Option<PolicyRuling> {
        let mut own = client.iter().flat_map(|pod| &pod.addresses).copied();
        let source = own
            .find(|it| it.is_ipv4() == flow.backend.is_ipv4())
            .or(flow.source)?;
        // No policy selects a pod on the node's network.
        let [client, server] = [client, server].map(|pod| pod.filter(|it| !it.is_on_the_host));
        let from = End {
            pod: client,
            address: source,
        };
        let to = End {
            pod: server,
            address: flow.backend.ip(),
        };
        let is_from_its_node = server.is_some_and(|pod| pod.node.as_ref() == Some(&flow.client));
        Some(PolicyRuling {
            client: flow.client.clone(),
            protocol: flow.protocol,
            backend: flow.backend,
            egress: client.map(|pod| self.side(pod, to, |it| &it.egress, (flow, server))),
            ingress: (server.filter(|_| !is_from_its_node))
                .map(|pod| self.side(pod, from, |it| &it.ingress, (flow, server))),
        })
    }

    fn side(
        &self,
        pod: &Resident,
        peer: End,
        rules_of: fn(&Policy) -> &Option<Vec<Rule>>,
        (flow, server): (&Flow, Option<&Resident>),
    ) -> Side {
        let namespace = namespace_of(pod);
        let own = self.by_namespace.get(namespace).into_iter().flatten();
        let own = own.filter(|policy| matches(&policy.selector, &pod.labels));
        let own = Vec::from_iter(own.filter_map(|it| Some((&it.name, rules_of(it).as_ref()?))));
        let for_the_peer = own
            .iter()
            .flat_map(|(name, rules)| rules.iter().map(move |it| (*name, it)));
        let for_the_peer = for_the_peer.filter(|(_, rule)| {
            rule.peers.is_empty() || rule.peers.iter().any(|it| self.takes(it, namespace, peer))
        });
        let ranges = |rule: &Rule| {
            Vec::from_iter(
                rule.ports
                    .iter()
                    .filter_map(|it| ports(it, flow.protocol, server)),
            )
        };
        let allows = |rule: &Rule| {
            rule.ports.is_empty()
                || ranges(rule)
                    .iter()
                    .any(|it| it.contains(&flow.backend.port()))
        };
        let other_ports = for_the_peer.clone().map(|(name, rule)| {
            (
                name.clone(),
                Vec::from_iter(ranges(rule).iter().map(|range| *range.start())),
            )
        });
        Side {
            pod: pod.name.clone(),
            policies: own.iter().map(|(name, _)| (*name).clone()).collect(),
            allowed_by: for_the_peer
                .clone()
                .find(|(_, rule)| allows(rule))
                .map(|(it, _)| it.clone()),
            other_ports: other_ports.into_iter().find(|(_, ports)| !ports.is_empty()),
            peer: peer.as_seen_from(namespace),
        }
    }

    /// Engines differ on whether an `ipBlock` takes pods. It is held to, so that no denial is invented.
    fn takes(&self, wanted: &NetworkPolicyPeer, namespace: &str, peer: End) -> bool {
        if let Some(block) = &wanted.ip_block {
            let holds = |range: &String| {
                range
                    .parse()
                    .is_ok_and(|it: IpNet| it.contains(&peer.address))
            };
            return holds(&block.cidr) && !block.except.iter().flatten().any(holds);
        }
        let Some(pod) = peer.pod else { return false };
        let is_in_the_namespace = match &wanted.namespace_selector {
            Some(selector) => self
                .namespace_labels
                .get(namespace_of(pod))
                .is_none_or(|it| matches(selector, it)),
            None => namespace_of(pod) == namespace,
        };
        is_in_the_namespace
            && wanted
                .pod_selector
                .as_ref()
                .is_none_or(|it| matches(it, &pod.labels))
    }
}

impl End<'_> {
    fn as_seen_from(self, namespace: &str) -> Peer {
        let Some(pod) = self.pod else {
            return Peer::Address(self.address);
        };
        let naming = NAMING_LABELS
            .iter()
            .find_map(|key| pod.labels.get_key_value(*key));
        let lasting = pod.labels.iter().filter(|(key, _)| !key.ends_with("-hash"));
        Peer::Pods {
            namespace: Some(namespace_of(pod))
                .filter(|its| *its != namespace)
                .map(Into::into),
            labels: naming.map_or_else(|| typed(lasting), |label| typed([label].into_iter())),
        }
    }
}

fn namespace_of(pod: &Resident) -> &str {
    pod.name.split('/').next().unwrap_or_default()
}

fn matches(selector: &LabelSelector, labels: &BTreeMap<String, String>) -> bool {
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(labels))
}

/// A name is that of one of the server's ports, in either direction.
fn ports(
    wanted: &NetworkPolicyPort,
    of: Protocol,
    server: Option<&Resident>,
) -> Option<std::ops::RangeInclusive<u16>> {
    protocol(wanted.protocol.as_deref()).filter(|it| *it == of)?;
    let first = match &wanted.port {
        None => return Some(0..=u16::MAX),
        Some(IntOrString::Int(number)) => (*number).try_into().ok()?,
        Some(IntOrString::String(name)) => server?.port_named(of, name)?,
    };
    Some(
        first
            ..=wanted
                .end_port
                .and_then(|last| last.try_into().ok())
                .unwrap_or(first),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn pod(name: &str, app: &str, host: u8) -> Resident {
        Resident {
            name: name.into(),
            labels: [("app".to_owned(), app.to_owned())].into(),
            addresses: vec![[10, 244, 0, host].into()],
            node: Some("node-a".into()),
            ports: vec![(Protocol::Tcp, 8080, Some("http".into()))],
            ..Resident::default()
        }
    }

    /// On port 8080 of `shop/cart`, under one policy of that namespace.
    fn ruling(client: &str, spec: Value) -> PolicyRuling {
        let policy = json!({"metadata": {"namespace": "shop", "name": "only"}, "spec": spec});
        let mut policies = Policies::new(vec![from_value(policy).unwrap()]);
        for name in ["shop", "web"] {
            policies.namespace_labels.insert(
                name.to_owned(),
                [("team".to_owned(), name.to_owned())].into(),
            );
        }
        let flow = Flow {
            client: client.into(),
            source: Some([192, 0, 2, 1].into()),
            protocol: Protocol::Tcp,
            backend: ([10, 244, 0, 2], 8080).into(),
            server: Some("shop/cart".into()),
        };
        let client = client.contains('/').then(|| pod(client, "front", 1));
        policies
            .between(&flow, client.as_ref(), Some(&pod("shop/cart", "cart", 2)))
            .unwrap()
    }

    fn admits(client: &str, rule: Value) -> bool {
        let cart = json!({"matchLabels": {"app": "cart"}});
        !ruling(
            client,
            json!({"podSelector": cart, "policyTypes": ["Ingress"], "ingress": [rule]}),
        )
        .denies()
    }

    #[test]
    fn peers_are_matched_as_the_api_defines() {
        let front = json!({"matchLabels": {"app": "front"}});
        let team = |name| json!({"matchExpressions": [{"key": "team", "operator": "In", "values": [name]}]});
        assert!(admits(
            "shop/front",
            json!({"from": [{"podSelector": front}]})
        ));
        assert!(!admits(
            "web/front",
            json!({"from": [{"podSelector": front}]})
        ));
        assert!(admits(
            "web/front",
            json!({"from": [{"podSelector": front, "namespaceSelector": team("web")}]})
        ));
        assert!(!admits(
            "web/front",
            json!({"from": [{"podSelector": front, "namespaceSelector": team("shop")}]})
        ));
        assert!(!admits(
            "node-b",
            json!({"from": [{"namespaceSelector": {}}]})
        ));
        assert!(admits("node-a", json!({"from": [{"podSelector": front}]})));
        let block =
            |except| json!({"from": [{"ipBlock": {"cidr": "192.0.0.0/16", "except": [except]}}]});
        assert!(
            admits("node-b", block("192.0.3.0/24")) && !admits("node-b", block("192.0.2.0/24"))
        );
    }

    #[test]
    fn ports_are_the_pods_by_number_range_or_name() {
        for (port, is_open) in [
            (json!({"port": 8080}), true),
            (json!({"port": "http"}), true),
            (json!({"port": 8000, "endPort": 9000}), true),
            (json!({"protocol": "TCP"}), true),
            (json!({"port": 8080, "protocol": "UDP"}), false),
            (json!({"port": 80}), false),
        ] {
            assert_eq!(
                admits("web/front", json!({"ports": [port]})),
                is_open,
                "{port}"
            );
        }
    }

    #[test]
    fn each_side_is_told_apart() {
        let spec = json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"], "ingress": [{}], "egress": [{"ports": [{"port": 80}]}]});
        let PolicyRuling {
            egress, ingress, ..
        } = ruling("shop/front", spec);
        assert!(!ingress.unwrap().denies());
        let egress = egress.unwrap();
        assert!(egress.denies());
        assert_eq!(egress.other_ports, Some(("shop/only".into(), vec![80])));
    }
}
