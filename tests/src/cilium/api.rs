//! The agent's answers. The paths are those of api/v1/server/restapi/cilium_api_api.go@ee8a5c32.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::dns_proxy;
use super::model::{Endpoint, HOST, Model, REMOTE_NODE, WORLD, identity_of, service_id};
use super::options::{Balancer, Release};
use super::policy::{Action, Direction, Policy, Rule, workload_of};
use crate::dns;
use crate::plan::Family;
use crate::proxy::Service;

pub fn get(model: &Model, path: &str) -> Option<Value> {
    let path = path.split('?').next()?.replace("%3A", ":");
    let mut endpoints = model.endpoints.iter();
    Some(
        match path.strip_prefix("/v1/")?.split('/').collect::<Vec<_>>()[..] {
            ["healthz"] => health(model),
            ["service"] => (model.services.iter())
                .map(|one| service(model, one))
                .collect(),
            ["endpoint"] => endpoints.map(|one| endpoint(model, one)).collect(),
            ["endpoint", id] => endpoint(model, endpoints.find(|one| is_called(one, id))?),
            ["identity", id] => identity(model, id.parse().ok()?)?,
            ["policy", "subject-selectors"] if model.options.release == Release::Newest => {
                model.policies.iter().map(subject).collect()
            }
            _ => return None,
        },
    )
}

fn health(model: &Model) -> Value {
    let host_only = model.options.balancer != Balancer::Sockets;
    json!({
        "cilium": {"state": "Ok"},
        "kube-proxy-replacement": {
            "mode": "True",
            "features": {"socketLB": {"enabled": true}, "bpfSocketLBHostnsOnly": host_only},
        },
    })
}

/// api/v1/models/service_spec.go@044b88c8 and frontend_address.go@005d3ed3.
fn service(model: &Model, service: &Service) -> Value {
    let (namespace, name) = halves(service.name);
    let protocol = match model.options.release {
        Release::Oldest | Release::Older => "NONE".into(),
        Release::Current | Release::Newest => service.protocol.to_string().to_uppercase(),
    };
    let backends = service.endpoints.iter().map(|address| {
        let state = if model.terminating.contains(address) {
            "terminating"
        } else {
            "active"
        };
        json!({"ip": address.ip(), "port": address.port(), "protocol": protocol, "state": state})
    });
    let spec = json!({
        "id": service_id(service),
        "frontend-address": {
            "ip": service.address.ip(),
            "port": service.address.port(),
            "protocol": protocol,
            "scope": "external",
        },
        "backend-addresses": null_if_empty(backends.collect()),
        "flags": {
            "type": "ClusterIP",
            "name": name,
            "namespace": namespace,
            "trafficPolicy": "Cluster",
            "extTrafficPolicy": "Cluster",
            "intTrafficPolicy": "Cluster",
        },
    });
    json!({"spec": spec, "status": {"realized": spec}})
}

/// pkg/endpoint/id/id.go@259f8f8e.
fn is_called(endpoint: &Endpoint, id: &str) -> bool {
    match id.split_once(':').unwrap_or(("cilium-local", id)) {
        ("cilium-local", number) => number.parse() == Ok(endpoint.id),
        ("ipv4" | "ipv6", address) => address.parse() == Ok(endpoint.pod.ip()),
        _ => false,
    }
}

/// pkg/endpoint/api.go@35677962.
fn endpoint(model: &Model, endpoint: &Endpoint) -> Value {
    let (pod, (namespace, name)) = (&endpoint.pod, halves(&endpoint.pod.name));
    let enforces = |direction| model.enforces(endpoint, direction);
    let policy = json!({
        "id": endpoint.identity(),
        "policy-revision": 1 + model.policies.len(),
        "policy-enabled": match (enforces(Direction::Ingress), enforces(Direction::Egress)) {
            (true, true) => "both",
            (true, false) => "ingress",
            (false, true) => "egress",
            (false, false) => "none",
        },
        "l4": {
            "ingress": filters(model, endpoint, Direction::Ingress),
            "egress": filters(model, endpoint, Direction::Egress),
        },
    });
    let notifications = if model.options.without_drop_notifications {
        "Disabled"
    } else {
        "Enabled"
    };
    let spec =
        json!({"options": {"DropNotification": notifications, "PolicyAuditMode": "Disabled"}});
    let mac = |bytes: [u8; 6]| bytes.map(|byte| format!("{byte:02x}")).join(":");
    json!({
        "id": endpoint.id,
        "spec": spec,
        "status": {
            "state": "ready",
            "realized": spec,
            "identity": identity(model, endpoint.identity()),
            "external-identifiers": {
                "k8s-namespace": namespace,
                "k8s-pod-name": name,
                "pod-name": pod.name,
            },
            "networking": {
                "addressing": [{Family::of(pod.ip()).pick("ipv4", "ipv6"): pod.ip()}],
                "interface-index": endpoint.ifindex,
                "interface-name": pod.veth,
                "mac": mac(endpoint.mac),
                "host-mac": mac(endpoint.host_side_mac),
            },
            "policy": {
                "spec": policy,
                "realized": policy,
                "proxy-statistics": proxy_statistics(endpoint),
            },
        },
    })
}

/// One for each port and protocol, whichever policies it came from. A policy with no rules is in
/// none (pkg/k8s/network_policy.go@01dd03b3).
fn filters(model: &Model, endpoint: &Endpoint, direction: Direction) -> Vec<Value> {
    let mut by_port = BTreeMap::<_, Vec<_>>::new();
    for (policy, rule) in model.rules_on(endpoint, direction) {
        let port = (rule.port, rule.protocol.to_string().to_uppercase());
        by_port.entry(port).or_default().push((policy, rule));
    }
    let filter = |((port, protocol), rules): (_, Vec<(&Policy, &Rule)>)| {
        let selector = |rule: &Rule| selector(rule.peer.as_deref());
        let peers = rules
            .iter()
            .map(|(_, rule)| json!({selector(rule): restriction(rule.action)}));
        let rule = json!({"port": port, "protocol": protocol, "l7-rules": Value::from_iter(peers)});
        let origins: BTreeSet<_> = rules.iter().map(|(policy, _)| labels(policy)).collect();
        let mut filter = json!({"rule": format!("{rule:#}"), "derived-from-rules": origins});
        if direction == Direction::Ingress {
            let origins = rules
                .iter()
                .map(|(policy, rule)| (selector(rule), json!([labels(policy)])));
            filter["rules-by-selector"] = origins.collect();
        }
        filter
    };
    by_port.into_iter().map(filter).collect()
}

fn restriction(action: Action) -> Value {
    match action {
        Action::Allow => Value::Null,
        Action::Deny => json!({"IsDeny": true}),
        Action::AllowNames(patterns) => {
            let rule = |pattern: &&str| match pattern.contains('*') {
                true => json!({"matchPattern": pattern}),
                false => json!({"matchName": pattern}),
            };
            json!({"dns": Value::from_iter(patterns.iter().map(rule))})
        }
    }
}

fn selector(workload: Option<&str>) -> String {
    let labels = workload
        .map(halves)
        .map_or(String::new(), |(namespace, name)| {
            format!("k8s.app: {name},k8s.io.kubernetes.pod.namespace: {namespace},")
        });
    format!(
        "&LabelSelector{{MatchLabels:map[string]string{{{labels}}},\
         MatchExpressions:[]LabelSelectorRequirement{{}},}}"
    )
}

fn label_pairs(policy: &Policy) -> [(String, &str); 4] {
    let (namespace, name) = halves(&policy.name);
    let uid = "3f1c9a52-7d04-4be8-9a61-0c5e8d27b4f3";
    [
        ("derived-from", policy.kind),
        ("name", name),
        ("namespace", namespace),
        ("uid", uid),
    ]
    .map(|(key, value)| (format!("io.cilium.k8s.policy.{key}"), value))
}

fn labels(policy: &Policy) -> [String; 4] {
    label_pairs(policy).map(|(key, value)| format!("k8s:{key}={value}"))
}

/// api/v1/models/selector_identity_mapping.go@03d7c942.
fn subject(policy: &Policy) -> Value {
    let label = |(key, value)| json!({"source": "k8s", "key": key, "value": value});
    json!({
        "selector": selector(Some(&policy.workload)),
        "identities": [identity_of(&policy.workload)],
        "labels": label_pairs(policy).map(label),
        "users": 1,
    })
}

fn proxy_statistics(endpoint: &Endpoint) -> Value {
    let (forwarded, denied) = (endpoint.queries_forwarded, endpoint.queries_denied);
    if forwarded + denied == 0 {
        return json!([]);
    }
    let counts = [
        ("received", forwarded + denied),
        ("forwarded", forwarded),
        ("denied", denied),
    ];
    let requests = Value::from_iter(counts.into_iter().filter(|(_, count)| *count > 0));
    json!([{
        "protocol": "dns",
        "port": dns::PORT,
        "location": "egress",
        "allocated-proxy-port": dns_proxy::PORT,
        "statistics": {"requests": requests},
    }])
}

fn identity(model: &Model, id: u32) -> Option<Value> {
    let labels = match id {
        HOST => json!(["reserved:host"]),
        WORLD => json!(["reserved:world"]),
        REMOTE_NODE => json!(["reserved:remote-node"]),
        _ => {
            let workload = (model.pods().map(workload_of)).find(|one| identity_of(one) == id)?;
            let (namespace, name) = halves(&workload);
            json!([
                format!("k8s:app={name}"),
                "k8s:io.cilium.k8s.policy.cluster=default",
                "k8s:io.cilium.k8s.policy.serviceaccount=default",
                format!("k8s:io.kubernetes.pod.namespace={namespace}"),
            ])
        }
    };
    Some(json!({"id": id, "labels": labels}))
}

/// As Go encodes a slice that nothing was appended to.
fn null_if_empty(items: Vec<Value>) -> Value {
    if items.is_empty() {
        Value::Null
    } else {
        items.into()
    }
}

fn halves(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or(("", name))
}
