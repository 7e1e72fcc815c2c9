//! The next commands that several causes suggest.

use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::node::Namespace;
use tracer_model::record::Workload;
use tracer_model::text::{HostName, Label, NamespaceName, ServiceName, Term, Text, text};

use super::shell::{command, words};
use crate::journey::Exchange;

/// A `kubectl` command on one object, to quote in a sentence.
fn kubectl(namespace: Text, action: &'static str, object: Text) -> Text {
    let mut all = words!["kubectl", "-n", namespace];
    all.extend(action.split(' ').map(|word| text!("{word}")));
    all.push(object);
    text!(
        "`{}`",
        command(&all).unwrap_or_else(|| text!("kubectl {action}"))
    )
}

fn on_pod(pod: &HostName, action: &'static str) -> Text {
    match pod.parts() {
        Some((namespace, name)) => kubectl(text!("{namespace}"), action, text!("{name}")),
        None => kubectl(text!("NAMESPACE"), action, text!("{pod}")),
    }
}

fn on_service(service: Option<&ServiceName>, action: &'static str, prefix: &'static str) -> Text {
    let Some((namespace, name)) = service.and_then(|service| service.split_once('/')) else {
        return kubectl(text!("NAMESPACE"), action, text!("{prefix}NAME"));
    };
    let name = match service.is_some_and(ServiceName::is_built_in) {
        true => text!("{prefix}{}", Term::from(name)),
        false => text!("{prefix}{}", Label::from(name)),
    };
    kubectl(text!("{}", NamespaceName::from(namespace)), action, name)
}

pub fn logs(pod: &HostName) -> Text {
    on_pod(pod, "logs")
}

pub fn describe_pod(pod: &HostName) -> Text {
    on_pod(pod, "describe pod")
}

pub fn describe_workload(workload: &Workload) -> Text {
    let action = match workload.kind.as_str() {
        "StatefulSet" => "describe statefulset",
        "DaemonSet" => "describe daemonset",
        _ => "describe deployment",
    };
    on_pod(&workload.name, action)
}

pub fn labelled_pods(service: &ServiceName) -> Text {
    let namespace = NamespaceName::from(service.split('/').next().unwrap_or_default());
    kubectl(text!("{namespace}"), "get pods", text!("--show-labels"))
}

pub fn system_pods_on(node: &HostName) -> Text {
    let action = "get pods -o wide --field-selector";
    kubectl(text!("kube-system"), action, text!("spec.nodeName={node}"))
}

pub fn describe_service(service: Option<&ServiceName>) -> Text {
    on_service(service, "describe service", "")
}

pub fn endpoint_slices(service: Option<&ServiceName>) -> Text {
    on_service(
        service,
        "get endpointslices -o wide -l",
        "kubernetes.io/service-name=",
    )
}

pub fn dns_logs(pod: Option<&Namespace>) -> Text {
    let of_any = || text!("`kubectl -n kube-system logs -l k8s-app=kube-dns`");
    pod.map_or_else(of_any, |pod| logs(&pod.name))
}

/// Follows an exchange on the machine that it went to.
pub fn watch_there(exchange: &Exchange) -> Text {
    let (backend, suffix) = (
        exchange.backend(),
        (exchange.protocol == Protocol::Udp).then_some("/udp"),
    );
    match exchange.is_dns() && backend.port() == DNS_PORT {
        true => text!("`nettrace dns --watch --deep`"),
        false if backend.is_ipv6() => {
            text!("`nettrace service '{backend}{suffix}' --watch --deep`")
        }
        false => text!("`nettrace service {backend}{suffix} --watch --deep`"),
    }
}

pub const ANNOUNCE_AGAIN: &str = "The CNI's agents tell each other their tunnels' addresses. \
    Restart the agent on both nodes, so that it announces and learns them again.";
