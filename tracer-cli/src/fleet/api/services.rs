//! Reads Services and their EndpointSlices.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1 as discovery;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, ObjectMeta};
use kube::{Api, ResourceExt};
use tracer_model::net::Protocol;
use tracer_model::record::Endpoint;
use tracer_model::text::ServiceName;

use super::clock::ApiTime;
use super::cluster::Cluster;
use crate::fleet::intent::{Backend, Intent, Port, Service};

const OWNER_LABEL: &str = "kubernetes.io/service-name";
const OTHER_PROXY_LABEL: &str = "service.kubernetes.io/service-proxy-name";
const SOURCE_RANGES_ANNOTATION: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const CILIUM_ANNOTATIONS: [&str; 2] = ["service.cilium.io/", "io.cilium/"];

impl Cluster {
    /// Of every Service, or of the one that is named if that still exists.
    pub async fn intent(&self, only: Option<&ServiceName>) -> Result<Intent> {
        let now = self.now().await;
        let Some(name) = only else {
            let all = ListParams::default();
            let services = self
                .list(&self.all(), all.clone(), |it| read(&it, now))
                .await?;
            return Ok(Intent::new(
                self.with_backends(services, &self.all(), all, now).await?,
            ));
        };
        Ok(Intent::new(match self.service(name).await? {
            Some(service) => vec![self.with_its_backends(&service, now).await?],
            None => Vec::new(),
        }))
    }

    pub(super) async fn with_its_backends(
        &self,
        of: &core::Service,
        now: ApiTime,
    ) -> Result<Service> {
        let slices = self.within(&of.namespace().unwrap_or_default());
        let its_own = ListParams::default().labels(&format!("{OWNER_LABEL}={}", of.name_any()));
        let mut only = self
            .with_backends(vec![read(of, now)], &slices, its_own, now)
            .await?;
        Ok(only.remove(0))
    }

    async fn with_backends(
        &self,
        mut services: Vec<Service>,
        slices: &Api<discovery::EndpointSlice>,
        filter: ListParams,
        now: ApiTime,
    ) -> Result<Vec<Service>> {
        let mut by_name =
            HashMap::<_, _>::from_iter(services.iter_mut().map(|it| (it.name.clone(), it)));
        let take = |slice: discovery::EndpointSlice| {
            let owner = slice.labels().get(OWNER_LABEL).zip(slice.namespace());
            let owner = owner.map(|(name, namespace)| format!("{namespace}/{name}"));
            if let Some(service) = owner.and_then(|name| by_name.get_mut(name.as_str())) {
                add(service, &slice, now);
            }
        };
        self.list(slices, filter, take).await?;
        for port in services.iter_mut().flat_map(|service| &mut service.ports) {
            // For a moment, two slices can both have an endpoint.
            port.backends
                .sort_by_key(|one| (one.endpoint.address, !one.is_ready));
            port.backends.dedup_by_key(|one| one.endpoint.address);
        }
        Ok(services)
    }
}

/// With no backends yet.
pub(super) fn read(service: &core::Service, now: ApiTime) -> Service {
    let spec = service.spec.clone().unwrap_or_default();
    let addresses =
        |texts: Vec<&String>| Vec::from_iter(texts.iter().flat_map(|it| it.parse::<IpAddr>()));
    let balancers = service
        .status
        .iter()
        .flat_map(|status| &status.load_balancer);
    let ingress = balancers
        .flat_map(|it| &it.ingress)
        .flatten()
        .flat_map(|it| &it.ip);
    let mut outer_addresses =
        addresses(spec.external_ips.iter().flatten().chain(ingress).collect());
    outer_addresses.sort();
    outer_addresses.dedup();
    let is_local = |policy: &Option<String>| policy.as_deref() == Some("Local");
    let annotations = service.annotations();
    Service {
        name: format!(
            "{}/{}",
            service.namespace().unwrap_or_default(),
            service.name_any()
        )
        .into(),
        cluster_ips: addresses(spec.cluster_ips.iter().flatten().collect()),
        outer_addresses,
        is_a_load_balancer: spec.type_.as_deref() == Some("LoadBalancer"),
        has_source_ranges: spec
            .load_balancer_source_ranges
            .is_some_and(|it| !it.is_empty())
            || annotations.contains_key(SOURCE_RANGES_ANNOTATION),
        is_an_alias: spec.type_.as_deref() == Some("ExternalName"),
        is_internal_local: is_local(&spec.internal_traffic_policy),
        is_external_local: is_local(&spec.external_traffic_policy),
        is_anothers: service.labels().contains_key(OTHER_PROXY_LABEL),
        has_cilium_annotations: (annotations.keys()).any(|key| {
            CILIUM_ANNOTATIONS
                .iter()
                .any(|prefix| key.starts_with(prefix))
        }),
        selector: spec.selector.into_iter().flatten().collect(),
        ports: spec.ports.iter().flatten().filter_map(port).collect(),
        age: age(&service.metadata, now),
    }
}

fn port(port: &core::ServicePort) -> Option<Port> {
    Some(Port {
        name: port
            .name
            .as_deref()
            .filter(|name| !name.is_empty())
            .map(Into::into),
        protocol: protocol(port.protocol.as_deref())?,
        number: port.port.try_into().ok()?,
        node_port: port
            .node_port
            .and_then(|it| it.try_into().ok())
            .filter(|it| *it != 0),
        target_name: match &port.target_port {
            Some(IntOrString::String(name)) => Some(name.as_str().into()),
            _ => None,
        },
        backends: Vec::new(),
    })
}

pub(super) fn protocol(name: Option<&str>) -> Option<Protocol> {
    match name.unwrap_or("TCP") {
        "TCP" => Some(Protocol::Tcp),
        "UDP" => Some(Protocol::Udp),
        "SCTP" => Some(Protocol::Sctp),
        _ => None,
    }
}

fn add(service: &mut Service, slice: &discovery::EndpointSlice, now: ApiTime) {
    service.age = service.age.min(age(&slice.metadata, now));
    for port in &mut service.ports {
        let listed = slice.ports.iter().flatten().find(|listed| {
            listed.name.as_deref().unwrap_or_default() == port.name.as_deref().unwrap_or_default()
                && protocol(listed.protocol.as_deref()) == Some(port.protocol)
        });
        if let Some(number) = listed.and_then(|it| u16::try_from(it.port?).ok()) {
            let backends = slice
                .endpoints
                .iter()
                .filter_map(|it| backend(it, port.protocol, number));
            port.backends.extend(backends);
        }
    }
}

/// `None` if it gets no traffic in any case.
fn backend(listed: &discovery::Endpoint, protocol: Protocol, port: u16) -> Option<Backend> {
    let conditions = listed.conditions.clone().unwrap_or_default();
    let (is_ready, is_serving) = (
        conditions.ready != Some(false),
        conditions.serving != Some(false),
    );
    let (pod, hints) = (listed.target_ref.as_ref(), listed.hints.as_ref());
    let pod = pod.filter(|it| it.kind.as_deref().is_none_or(|kind| kind == "Pod"));
    let zones = hints.into_iter().flat_map(|it| &it.for_zones).flatten();
    let nodes = hints.into_iter().flat_map(|it| &it.for_nodes).flatten();
    (is_ready || (is_serving && conditions.terminating == Some(true))).then_some(Backend {
        endpoint: Endpoint {
            protocol,
            address: SocketAddr::new(listed.addresses.first()?.parse().ok()?, port),
            pod: pod.and_then(|it| {
                Some(format!("{}/{}", it.namespace.as_ref()?, it.name.as_ref()?).into())
            }),
            node: listed.node_name.as_deref().map(Into::into),
        },
        is_ready,
        is_serving,
        zone_hints: zones.map(|zone| zone.name.clone()).collect(),
        node_hints: nodes.map(|node| node.name.as_str().into()).collect(),
    })
}

/// The API server stamps each writer's last change. With no stamp, it may have been just now.
fn age(object: &ObjectMeta, now: ApiTime) -> Duration {
    let stamps = object
        .managed_fields
        .iter()
        .flatten()
        .filter_map(|it| it.time.as_ref());
    let latest: Option<Timestamp> = stamps.map(|time| time.0).max();
    latest.map_or(Duration::ZERO, |time| now.since(time))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn with_slice(endpoints: Value) -> Service {
        let stamp = |time| json!([{"time": format!("2030-01-01T00:{time}Z")}]);
        let now = ApiTime(Some("2030-01-01T00:10:00Z".parse().unwrap()));
        let service = json!({
            "metadata": {"namespace": "shop", "name": "web", "managedFields": stamp("00:00")},
            "spec": {"clusterIPs": ["None"], "ports": [{"name": "a", "port": 80}, {"name": "b", "port": 81}]},
        });
        let slice = json!({
            "metadata": {"managedFields": stamp("09:30")}, "addressType": "IPv4",
            "ports": [{"name": "a", "port": 8080}], "endpoints": endpoints,
        });
        let mut service = read(&from_value(service).unwrap(), now);
        add(&mut service, &from_value(slice).unwrap(), now);
        service
    }

    #[test]
    fn only_endpoints_that_can_get_traffic_are_kept() {
        let with = |host: u8, conditions| json!({"addresses": [format!("10.0.0.{host}")], "conditions": conditions});
        let service = with_slice(json!([
            with(1, json!({})),
            with(2, json!({"ready": false, "serving": false})),
            with(
                3,
                json!({"ready": false, "serving": true, "terminating": true})
            ),
            with(
                4,
                json!({"ready": false, "serving": false, "terminating": true})
            ),
            with(5, json!({"ready": true, "serving": false})),
        ]));
        let states = service.ports[0]
            .backends
            .iter()
            .map(|it| (it.is_ready, it.is_serving));
        assert!(states.eq([(true, true), (false, true), (true, false)]));
        assert_eq!(service.ports[0].working().count(), 1);
        assert!(service.empty_ports().map(|port| port.number).eq([81]));
        assert_eq!((service.cluster_ips.len(), service.age.as_secs()), (0, 30));
    }
}
