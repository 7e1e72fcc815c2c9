//! The cluster's API objects. kube-proxy and CoreDNS are configured as kubeadm does it.

use lab::proxy::Mode;
use lab::sandbox::NETTRACE;
use serde_json::{Value, json};

use super::control_plane::{ADDRESS, kubeconfig};
use super::image;
use super::tools::KUBERNETES;

pub const API_IP: &str = "10.96.0.1";
pub const DNS_IP: &str = "10.96.0.10";
pub const WEB_IP: &str = "10.96.0.20";
pub const NODE_PORT: u16 = 30080;
pub const FAILING_PAGE: &str = "/cgi-bin/down";
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

const COREFILE: &str = ".:53 {
    errors
    health
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
        ttl 30
    }
    forward . /etc/resolv.conf {
        max_concurrent 1000
    }
    cache 30
    loop
    loadbalance
}
";

/// All but the pods.
pub fn foundations() -> Vec<Value> {
    let rbac = "rbac.authorization.k8s.io";
    let service = |namespace, name, spec| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": namespace, "name": name}, "spec": spec});
    vec![
        json!({
            "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": "network"},
            "rules": [{
                "apiGroups": ["", "discovery.k8s.io", "networking.k8s.io", "events.k8s.io"],
                "resources": ["services", "endpoints", "endpointslices", "namespaces", "nodes", "servicecidrs", "events"],
                "verbs": ["get", "list", "watch", "create"],
            }],
        }),
        json!({
            "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": "network"},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "network"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "kube-system", "name": "default"}],
        }),
        config_map("coredns", json!({"Corefile": COREFILE})),
        service(
            "kube-system",
            "kube-dns",
            json!({
                "selector": {"app": "coredns"}, "clusterIP": DNS_IP,
                "ports": [{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53}],
            }),
        ),
        service(
            "default",
            "web",
            json!({
                "selector": {"app": "web"}, "clusterIP": WEB_IP, "type": "NodePort",
                "ports": [{"name": "http", "port": 80, "targetPort": 8080, "nodePort": NODE_PORT}],
            }),
        ),
    ]
}

/// A pod in `default` that runs a shell script.
pub fn script(app: &str, name: &str, node: &str, script: &str) -> Value {
    // A first process ignores SIGTERM unless it has a handler, and deleting it would take seconds.
    let script = format!("trap exit TERM; ({script}) & wait");
    pod("default", app, name, node, json!(["sh", "-c", script]))
}

pub fn idle(app: &str, name: &str, node: &str) -> Value {
    let mut pod = script(app, name, node, "exec sleep 86400");
    // Looking into another user's pod takes more of the agent's capabilities than root's does.
    if app == "client" {
        pod["spec"]["securityContext"] = json!({"runAsUser": 1000});
    }
    pod
}

/// `/` is its name, and [`FAILING_PAGE`] a 503.
pub fn web(name: &str, node: &str) -> Value {
    let serve = format!(
        r#"hostname >/tmp/index.html; mkdir /tmp/cgi-bin
        printf '#!/bin/sh\nprintf "Status: 503 Service Unavailable\\r\\n\\r\\n"' >/tmp{FAILING_PAGE}
        chmod +x /tmp{FAILING_PAGE}; exec httpd -f -p 8080 -h /tmp"#
    );
    script("web", name, node, &serve)
}

/// Two idle clients on `node`.
pub fn deployment(name: &str, node: &str) -> Value {
    let labels = json!({"app": name, "visitor": "yes"});
    let template =
        json!({"metadata": {"labels": labels}, "spec": idle("client", name, node)["spec"]});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": template},
    })
}

/// On the node's network, with the cluster's DNS.
pub fn host_network(name: &str, node: &str) -> Value {
    let mut pod = idle("agent", name, node);
    pod["spec"]["hostNetwork"] = true.into();
    pod["spec"]["dnsPolicy"] = "ClusterFirstWithHostNet".into();
    pod
}

/// Has nettrace as `/nettrace`, and none of the node's other files.
pub fn debugger(name: &str, node: &str) -> Value {
    let mut pod = idle("debugger", name, node);
    pod["spec"]["hostNetwork"] = true.into();
    pod["spec"]["hostPID"] = true.into();
    grant(
        &mut pod,
        &[
            "BPF",
            "PERFMON",
            "NET_ADMIN",
            "NET_RAW",
            "SYS_ADMIN",
            "SYS_PTRACE",
        ],
    );
    mount(
        &mut pod,
        "/nettrace",
        json!({"hostPath": {"path": NETTRACE}}),
    );
    pod
}

pub fn coredns(name: &str, node: &str) -> Value {
    let command = json!(["/coredns", "-conf", "/etc/coredns/Corefile"]);
    let mut pod = pod("kube-system", "coredns", name, node, command);
    pod["spec"]["dnsPolicy"] = "Default".into();
    pod["spec"]["containers"][0]["readinessProbe"] =
        json!({"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1});
    mount_program(&mut pod, "coredns");
    mount(
        &mut pod,
        "/etc/coredns",
        json!({"configMap": {"name": "coredns"}}),
    );
    pod
}

/// Its ConfigMap and its pod. It looks for the API server on `api_port`.
pub fn kube_proxy(name: &str, node: &str, mode: Mode, api_port: u16) -> [Value; 2] {
    let directory = "/var/lib/kube-proxy";
    let (proxy_mode, backend) = mode.name().split_once('-').unwrap_or((mode.name(), "nft"));
    // Zeros leave conntrack's limits alone: some of them are the whole kernel's.
    let config = format!(
        "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n\
         clientConnection:\n  kubeconfig: {directory}/kubeconfig.conf\n\
         clusterCIDR: 10.244.0.0/16\nmode: {proxy_mode}\noomScoreAdj: 0\n\
         conntrack:\n  maxPerCore: 0\n  tcpCloseWaitTimeout: 0s\n  tcpEstablishedTimeout: 0s\n"
    );
    let access = kubeconfig(
        &format!("https://{ADDRESS}:{api_port}"),
        &format!("{ACCOUNT}/ca.crt"),
        json!({"tokenFile": format!("{ACCOUNT}/token")}),
    );
    let command = json!([
        "/kube-proxy",
        format!("--config={directory}/config.conf"),
        format!("--hostname-override={node}")
    ]);
    let mut pod = pod("kube-system", "kube-proxy", name, node, command);
    pod["spec"]["hostNetwork"] = true.into();
    pod["spec"]["containers"][0]["env"] =
        json!([{"name": "PATH", "value": format!("/xtables/{backend}:/usr/sbin")}]);
    // A privileged container would get a writable /sys and /proc/sys.
    grant(&mut pod, &["NET_ADMIN", "NET_RAW"]);
    mount_program(&mut pod, "kube-proxy");
    mount(&mut pod, "/usr", json!({"hostPath": {"path": "/usr"}}));
    mount(&mut pod, directory, json!({"configMap": {"name": name}}));
    [
        config_map(
            name,
            json!({"config.conf": config, "kubeconfig.conf": access}),
        ),
        pod,
    ]
}

fn pod(namespace: &str, app: &str, name: &str, node: &str, command: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": {"app": app, "node": node}},
        "spec": {
            "nodeName": node, "terminationGracePeriodSeconds": 1, "volumes": [],
            "containers": [{
                "name": app, "image": image::NAME, "imagePullPolicy": "Never",
                "command": command, "volumeMounts": [],
            }],
        },
    })
}

fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "kube-system", "name": name}, "data": data})
}

fn grant(pod: &mut Value, capabilities: &[&str]) {
    pod["spec"]["containers"][0]["securityContext"] =
        json!({"capabilities": {"add": capabilities}});
}

fn mount_program(pod: &mut Value, program: &str) {
    let source = json!({"hostPath": {"path": format!("{KUBERNETES}/bin/{program}")}});
    mount(pod, &format!("/{program}"), source);
}

fn mount(pod: &mut Value, path: &str, mut volume: Value) {
    let name = format!("at{}", path.replace('/', "-"));
    let mount = json!({"name": name, "mountPath": path, "readOnly": true});
    volume["name"] = name.into();
    for (list, item) in [
        ("/spec/volumes", volume),
        ("/spec/containers/0/volumeMounts", mount),
    ] {
        if let Some(Value::Array(items)) = pod.pointer_mut(list) {
            items.push(item);
        }
    }
}
