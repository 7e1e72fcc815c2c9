//! Names the policies and the identities behind a ruling, from what the agent says of the pod.
//!
//! The answers are those of pkg/endpoint/api.go@35677962. Much in them is JSON in a string, or has
//! changed shape, so they are searched and not mapped onto types.

use serde_json::Value;
use tracer_model::netfilter::Policy;
use tracer_model::node::{Decree, DnsProxy, Flow, Identity, Ruling};
use tracer_model::text::{DnsName, sorted_set};

use super::agent::Agent;

const MAX_LABELS: usize = 4;
/// Below it, a number has a fixed meaning.
const FIRST_ALLOCATED_IDENTITY: u32 = 256;
const POLICY_LABEL: &str = "io.cilium.k8s.policy.";
const KINDS: [&str; 5] = [
    "NetworkPolicy",
    "CiliumNetworkPolicy",
    "CiliumClusterwideNetworkPolicy",
    "AdminNetworkPolicy",
    "ClusterNetworkPolicy",
];

/// What all of a pod's policies say of one range of ports.
struct Filter {
    rule: Value,
    policies: Vec<Policy>,
}

pub fn describe(ruling: &mut Ruling, endpoint: u16, agent: &Agent) {
    if ruling.decree == Decree::Allowed {
        return;
    }
    if let Some(description) = agent.get::<Value>(&format!("/v1/endpoint/{endpoint}")) {
        let subjects = agent
            .get("/v1/policy/subject-selectors")
            .unwrap_or_default();
        add_policies(ruling, &description["status"]["policy"], &subjects);
    }
    for identity in [&mut ruling.source, &mut ruling.destination] {
        if identity.number >= FIRST_ALLOCATED_IDENTITY {
            add_labels(
                identity,
                &agent
                    .get(&format!("/v1/identity/{}", identity.number))
                    .unwrap_or_default(),
            );
        }
    }
}

pub(super) fn add_policies(ruling: &mut Ruling, policy: &Value, subjects: &Value) {
    let [ingress, egress] =
        ["ingress", "egress"].map(|side| filters(&policy["realized"]["l4"][side]));
    let (own, other) = if ruling.is_egress {
        (&egress, &ingress)
    } else {
        (&ingress, &egress)
    };
    let on_its_port = own.iter().filter(|filter| filter.covers(ruling.flow));
    let mut policies: Vec<_> = match ruling.decree {
        Decree::Denied => {
            let denying: Vec<_> = on_its_port
                .clone()
                .filter(|filter| filter.denies())
                .collect();
            let suspects = if denying.is_empty() {
                on_its_port.collect()
            } else {
                denying
            };
            ciliums_own(&suspects)
        }
        Decree::Proxied => {
            let for_dns: Vec<_> = on_its_port
                .filter(|filter| filter.patterns().next().is_some())
                .collect();
            ruling.dns_proxy = (!for_dns.is_empty()).then(|| DnsProxy {
                patterns: Vec::from_iter(sorted_set(
                    for_dns.iter().flat_map(|filter| filter.patterns()),
                )),
                refused: refused_queries(policy),
            });
            ciliums_own(&for_dns)
        }
        Decree::NotAllowed | Decree::Allowed => {
            let subject = if ruling.is_egress {
                &ruling.source
            } else {
                &ruling.destination
            };
            // A policy with no rules is in no filter.
            let has_no_rules =
                |policy: &Policy| !other.iter().any(|filter| filter.policies.contains(policy));
            let empty = selecting(subjects, subject.number).filter(has_no_rules);
            own.iter()
                .flat_map(|filter| filter.policies.clone())
                .chain(empty)
                .collect()
        }
    };
    policies.sort_by(|one, other| (&one.name, &one.kind).cmp(&(&other.name, &other.kind)));
    policies.dedup();
    ruling.policies = policies;
}

/// A NetworkPolicy can neither deny nor limit names.
fn ciliums_own(filters: &[&Filter]) -> Vec<Policy> {
    let policies = filters.iter().flat_map(|filter| filter.policies.clone());
    policies
        .filter(|policy| policy.kind != "NetworkPolicy")
        .collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn filters(list: &Value) -> Vec<Filter> {
    let filter = |one: &Value| Filter {
        rule: serde_json::from_str(one["rule"].as_str().unwrap_or_default()).unwrap_or_default(),
        policies: items(&one["derived-from-rules"])
            .filter_map(policy_with)
            .collect(),
    };
    items(list).map(filter).collect()
}

impl Filter {
    fn covers(&self, flow: Flow) -> bool {
        let number = |key: &str| self.rule[key].as_u64().unwrap_or_default();
        let ports = number("port")..=number("port").max(number("endPort"));
        let protocol = self.rule["protocol"].as_str().unwrap_or("ANY");
        (number("port") == 0 || ports.contains(&flow.destination.port().into()))
            && (protocol == "ANY" || protocol.eq_ignore_ascii_case(&flow.protocol.to_string()))
    }

    /// What it says of each peer.
    fn terms(&self) -> impl Iterator<Item = &Value> {
        items(&self.rule["l7-rules"])
            .filter_map(Value::as_object)
            .flat_map(|by_peer| by_peer.values())
    }

    fn denies(&self) -> bool {
        self.terms().any(|terms| terms["IsDeny"] == true)
    }

    fn patterns(&self) -> impl Iterator<Item = DnsName> {
        let rules = self.terms().flat_map(|terms| items(&terms["dns"]));
        rules
            .flat_map(|rule| [&rule["matchName"], &rule["matchPattern"]])
            .filter_map(|it| Some(it.as_str()?.into()))
    }
}

/// Each label is `k8s:KEY=VALUE`, or an object with that key and value.
fn policy_with(labels: &Value) -> Option<Policy> {
    let value_of = |wanted: &str| {
        items(labels).find_map(|label| {
            let (key, value) = match label.as_str() {
                Some(text) => text.split_once(':')?.1.split_once('=')?,
                None => (label["key"].as_str()?, label["value"].as_str()?),
            };
            (key.strip_prefix(POLICY_LABEL)? == wanted && !value.is_empty()).then_some(value)
        })
    };
    let kind = KINDS
        .into_iter()
        .find(|kind| Some(*kind) == value_of("derived-from"));
    let namespace = value_of("namespace").map(|namespace| format!("{namespace}/"));
    Some(Policy::new(
        kind.unwrap_or("Policy"),
        namespace.unwrap_or_default() + value_of("name")?,
    ))
}

/// api/v1/models/selector_identity_mapping.go@03d7c942. Only the newest agents have this list.
fn selecting(subjects: &Value, identity: u32) -> impl Iterator<Item = Policy> {
    let has_it = move |subject: &&Value| items(&subject["identities"]).any(|one| *one == identity);
    items(subjects)
        .filter(has_it)
        .filter_map(|subject| policy_with(&subject["labels"]))
}

fn refused_queries(policy: &Value) -> u64 {
    let of_dns = items(&policy["proxy-statistics"]).filter(|proxy| proxy["protocol"] == "dns");
    of_dns
        .filter_map(|proxy| proxy["statistics"]["requests"]["denied"].as_u64())
        .fold(0, u64::saturating_add)
}

/// Those that Cilium adds to every pod tell nothing.
pub(super) fn add_labels(identity: &mut Identity, description: &Value) {
    let labels = items(&description["labels"]).filter_map(Value::as_str);
    let own = labels
        .filter(|label| !label.contains(":io.cilium."))
        .take(MAX_LABELS);
    identity.labels = own.map(Into::into).collect();
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tracer_model::net::Protocol;

    use super::*;

    fn labels(kind: &str, name: &str) -> Value {
        let label = |key, value| format!("k8s:{POLICY_LABEL}{key}={value}");
        json!([label("derived-from", kind), label("name", name)])
    }

    fn filter(rule: Value, kind: &str, name: &str) -> Value {
        json!({"rule": rule.to_string(), "derived-from-rules": [labels(kind, name)]})
    }

    /// For ingress to port 8080, and to identity 700.
    fn named(decree: Decree, l4: Value, subjects: Value) -> Vec<String> {
        let mut ruling = Ruling {
            flow: Flow {
                protocol: Protocol::Tcp,
                source: [10, 0, 0, 1].into(),
                destination: ([10, 0, 0, 2], 8080).into(),
            },
            is_egress: false,
            decree,
            source: Identity::default(),
            destination: Identity {
                number: 700,
                labels: Vec::new(),
            },
            policies: Vec::new(),
            dns_proxy: None,
        };
        add_policies(&mut ruling, &json!({"realized": {"l4": l4}}), &subjects);
        ruling
            .policies
            .iter()
            .map(|policy| policy.name.to_string())
            .collect()
    }

    #[test]
    fn a_denial_is_laid_on_the_policies_that_deny_its_port() {
        let kind = "CiliumClusterwideNetworkPolicy";
        let denying = |port, last| json!({"port": port, "endPort": last, "protocol": "TCP", "l7-rules": [{"x": {"IsDeny": true}}]});
        let ingress = [
            filter(json!({"port": 8080, "protocol": "TCP"}), kind, "allows"),
            filter(denying(22, 0), kind, "denies-ssh"),
            filter(denying(8000, 9000), kind, "denies-range"),
        ];
        assert_eq!(
            named(Decree::Denied, json!({"ingress": ingress}), Value::Null),
            ["denies-range"]
        );
    }

    #[test]
    fn a_policy_with_no_rules_is_named_and_one_for_the_other_direction_is_not() {
        let kubelets = json!({"rule": "{}", "derived-from-rules": [["reserved:io.cilium.policy.derived-from=allow-localhost-ingress"]]});
        let l4 = json!({"ingress": [kubelets], "egress": [filter(json!({"port": 53}), "NetworkPolicy", "dns-only")]});
        let subject = |name, identity| json!({"identities": [identity], "labels": labels("NetworkPolicy", name)});
        let subjects = json!([
            subject("default-deny", 700),
            subject("dns-only", 700),
            subject("others", 701)
        ]);
        assert_eq!(named(Decree::NotAllowed, l4, subjects), ["default-deny"]);
    }

    #[test]
    fn an_answer_of_another_shape_names_nothing() {
        let l4 = json!({"ingress": [7, {"rule": 7, "derived-from-rules": [7, [7, "k8s"]]}]});
        for decree in [Decree::NotAllowed, Decree::Denied, Decree::Proxied] {
            assert!(named(decree, l4.clone(), json!("gone")).is_empty());
        }
    }
}
