//! As much of a pod as explains a Service or a policy.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod, Probe};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use tracer_model::net::Protocol;
use tracer_model::text::{FilePath, HostName, Label, Quote, Text, text};

use super::clock::ApiTime;
use super::readiness::Condition;
use super::services::protocol;

/// For an image to be pulled, or a load balancer to open a readiness gate.
const START_UP: Duration = Duration::from_secs(120);
/// For the EndpointSlice controller to list a pod.
const LISTING: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Resident {
    pub name: HostName,
    pub labels: BTreeMap<String, String>,
    pub addresses: Vec<IpAddr>,
    pub node: Option<HostName>,
    pub is_on_the_host: bool,
    pub ports: Vec<(Protocol, u16, Option<Label>)>,
    pub standing: Standing,
}

/// The likeliest to be the reason for an empty Service comes first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    #[default]
    Ready,
    Crashing(Text),
    /// Which kind of probe, and what it asks.
    FailingAProbe(&'static str, Text),
    Stuck(Text),
    /// It is within the time that it may take.
    Starting,
    Leaving,
    Ended(Text),
    /// With success.
    Finished,
}

impl Resident {
    pub(super) fn of(pod: Pod, now: ApiTime) -> Self {
        let standing = standing(&pod, now);
        let name = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
        let ports = containers(&pod).flat_map(|container| container.ports.iter().flatten());
        let ports = ports.filter_map(|port| {
            let name = port.name.as_deref().map(Into::into);
            Some((
                protocol(port.protocol.as_deref())?,
                port.container_port.try_into().ok()?,
                name,
            ))
        });
        let ports = ports.collect();
        let (spec, status) = (pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
        Self {
            name: name.into(),
            labels: pod.metadata.labels.unwrap_or_default(),
            addresses: status
                .pod_ips
                .iter()
                .flatten()
                .flat_map(|it| it.ip.parse())
                .collect(),
            node: spec.node_name.map(Into::into),
            is_on_the_host: spec.host_network == Some(true),
            ports,
            standing,
        }
    }

    pub fn port_named(&self, protocol: Protocol, name: &str) -> Option<u16> {
        let is_it =
            |port: &&(_, _, Option<Label>)| port.0 == protocol && port.2.as_deref() == Some(name);
        Some(self.ports.iter().find(is_it)?.1)
    }

    pub fn is_alive(&self) -> bool {
        !matches!(
            self.standing,
            Standing::Leaving | Standing::Ended(_) | Standing::Finished
        )
    }
}

impl Standing {
    pub fn describe(&self) -> Text {
        match self {
            Self::Ready => text!("ready"),
            Self::Finished => text!("finished"),
            Self::Crashing(state) | Self::Stuck(state) | Self::Ended(state) => state.clone(),
            Self::FailingAProbe(kind, _) => text!("running, and failing the {kind} probe"),
            Self::Starting => text!("starting"),
            Self::Leaving => text!("being deleted"),
        }
    }
}

/// Sidecars are among the init containers.
fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    let all = pod
        .spec
        .iter()
        .map(|spec| (&spec.containers, &spec.init_containers));
    all.flat_map(|(main, init)| main.iter().chain(init.iter().flatten()))
}

fn standing(pod: &Pod, now: ApiTime) -> Standing {
    let since = |time: Option<&Time>| time.map_or(Duration::ZERO, |time| now.since(time.0));
    let status = pod.status.clone().unwrap_or_default();
    let conditions = || status.conditions.iter().flatten();
    let is_young = since(pod.metadata.creation_timestamp.as_ref()) < START_UP;
    let condition = Condition::of(pod);
    match condition {
        Condition::Ready => {
            let ready = conditions().find(|one| one.type_ == "Ready");
            match since(ready.and_then(|it| it.last_transition_time.as_ref())) < LISTING {
                true => Standing::Starting,
                false => Standing::Ready,
            }
        }
        Condition::Terminating => Standing::Leaving,
        Condition::Ended(phase) if phase == "Succeeded" => Standing::Finished,
        Condition::Ended(_) => Standing::Ended(text!("{condition}")),
        Condition::Crashing(_) => Standing::Crashing(text!("{condition}")),
        Condition::Starting if is_young => Standing::Starting,
        Condition::Starting | Condition::Pending(_) => Standing::Stuck(text!("{condition}")),
        Condition::Unready => {
            let statuses = [&status.container_statuses, &status.init_container_statuses];
            if let Some(unready) = statuses
                .into_iter()
                .flatten()
                .flatten()
                .find(|it| !it.ready)
            {
                let running = unready.state.as_ref().and_then(|it| it.running.as_ref());
                return of_container(
                    pod,
                    unready,
                    since(running.and_then(|it| it.started_at.as_ref())),
                );
            }
            let mut gates = pod
                .spec
                .iter()
                .flat_map(|spec| &spec.readiness_gates)
                .flatten();
            let is_open =
                |name: &String| conditions().any(|it| it.type_ == *name && it.status == "True");
            match gates.find(|gate| !is_open(&gate.condition_type)) {
                _ if is_young => Standing::Starting,
                Some(gate) => Standing::Stuck(text!(
                    "held back by its readiness gate {}",
                    Label::from(gate.condition_type.as_str())
                )),
                None => Standing::Stuck(text!(
                    "not ready though its containers are, as when its node is down"
                )),
            }
        }
    }
}

/// A container has as long to start as its own probes allow.
fn of_container(pod: &Pod, status: &ContainerStatus, running_for: Duration) -> Standing {
    let container = containers(pod).find(|one| one.name == status.name);
    let startup = container.and_then(|it| it.startup_probe.as_ref());
    let readiness = container.and_then(|it| it.readiness_probe.as_ref());
    let (kind, probe) = match startup.filter(|_| status.started != Some(true)) {
        Some(probe) => ("startup", Some(probe)),
        None => ("readiness", readiness),
    };
    let allowed = [startup, readiness]
        .into_iter()
        .flatten()
        .map(allowance)
        .sum();
    match (
        probe,
        Condition::last_crash(pod).filter(|_| status.restart_count > 0),
    ) {
        (Some(probe), _) if running_for >= allowed => {
            Standing::FailingAProbe(kind, describe(probe))
        }
        (_, Some(crash)) => Standing::Crashing(text!("{crash}")),
        _ => Standing::Starting,
    }
}

fn allowance(probe: &Probe) -> Duration {
    let tries = probe
        .failure_threshold
        .unwrap_or(3)
        .max(probe.success_threshold.unwrap_or(1));
    let period = probe.period_seconds.unwrap_or(10);
    let seconds =
        i64::from(probe.initial_delay_seconds.unwrap_or(0)) + i64::from(tries) * i64::from(period);
    Duration::from_secs(seconds.try_into().unwrap_or(0))
}

/// A command is not repeated in full, as it may hold a password.
fn describe(probe: &Probe) -> Text {
    let port = |port: &IntOrString| match port {
        IntOrString::Int(number) => text!("{number}"),
        IntOrString::String(name) => text!("{}", Label::from(name.as_str())),
    };
    let program = probe
        .exec
        .as_ref()
        .and_then(|it| it.command.as_ref()?.first());
    match (&probe.http_get, &probe.tcp_socket, &probe.grpc) {
        (Some(get), ..) => {
            let path = get.path.as_deref().and_then(|it| it.split('?').next());
            text!(
                "GET {} on port {}",
                FilePath::from(path.unwrap_or("/")),
                port(&get.port)
            )
        }
        (_, Some(tcp), _) => text!("a connection to port {}", port(&tcp.port)),
        (.., Some(grpc)) => text!("gRPC health on port {}", grpc.port),
        _ => text!("the command {}", program.map(Quote::of)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Its one container is running and not ready, at ten past the hour.
    fn unready(since: &str, probes: Value, restarts: u32) -> Standing {
        let mut container = probes;
        container["name"] = "web".into();
        let status = json!({
            "name": "web", "ready": false, "restartCount": restarts,
            "started": container["startupProbe"].is_null(),
            "state": {"running": {"startedAt": format!("2030-01-01T00:{since}Z")}},
            "lastState": {"terminated": {"exitCode": 1}},
        });
        let pod = json!({
            "metadata": {}, "spec": {"containers": [container]},
            "status": {"phase": "Running", "containerStatuses": [status]},
        });
        let now = ApiTime(Some("2030-01-01T00:10:00Z".parse().unwrap()));
        standing(&from_value(pod).unwrap(), now)
    }

    #[test]
    fn a_pod_is_starting_for_as_long_as_its_own_probes_allow() {
        let get = json!({"httpGet": {"path": "/ready?token=x", "port": 8080}});
        let failing = Standing::FailingAProbe(
            "readiness",
            text!("GET {} on port 8080", FilePath::from("/ready")),
        );
        assert_eq!(
            unready("09:40", json!({"readinessProbe": get}), 0),
            Standing::Starting
        );
        assert_eq!(unready("09:20", json!({"readinessProbe": get}), 0), failing);
        let slow = json!({"tcpSocket": {"port": 1}, "failureThreshold": 60});
        let both = json!({"readinessProbe": get, "startupProbe": slow});
        assert_eq!(unready("05:00", both, 0), Standing::Starting);
    }

    #[test]
    fn one_that_starts_again_after_a_crash_is_crashing() {
        let probe = json!({"readinessProbe": {"tcpSocket": {"port": 1}}});
        assert!(matches!(unready("09:55", probe, 2), Standing::Crashing(_)));
    }
}
