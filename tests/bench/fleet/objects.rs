//! The cluster's objects as JSON. What nettrace does not read is there too, since it has to parse it.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::cluster::{Cluster, Node, PODS_PER_SERVICE, Pod, Service};

const LONG_AGO: &str = "2020-01-01T00:00:00Z";
/// As many as kubelet reports at most.
const IMAGES_PER_NODE: usize = 50;

/// By its URL's path: an object, or the items of a list.
#[derive(Default)]
pub struct Objects {
    pub single: HashMap<String, String>,
    pub lists: HashMap<String, Vec<String>>,
}

impl Objects {
    pub fn of(cluster: &Cluster) -> Self {
        let mut this = Self::default();
        for one in &cluster.nodes {
            this.add("/api/v1/nodes", &node(one));
            let agent = pod("nettrace", "nettrace", &one.agent(), one, 9100);
            this.add("/api/v1/namespaces/nettrace/pods", &agent);
        }
        for one in &cluster.services {
            let within = format!("namespaces/{}", one.namespace);
            this.add("/api/v1/services", &service(one));
            let slices = "/apis/discovery.k8s.io/v1/endpointslices";
            this.add(slices, &slice(one, cluster));
            let deployments = format!("/apis/apps/v1/{within}/deployments");
            this.add(&deployments, &deployment(one));
            for Pod {
                name,
                address,
                node,
            } in &one.pods
            {
                let node = &cluster.nodes[*node];
                let mut pod = pod(&one.namespace, &one.name, name, node, one.target_port);
                pod["status"]["podIPs"] = json!([{"ip": address}]);
                this.add(&format!("/api/v1/{within}/pods"), &pod);
            }
            for kind in ["statefulsets", "daemonsets"] {
                let path = format!("/apis/apps/v1/{within}/{kind}");
                this.lists.insert(path, Vec::new());
            }
        }
        let policies = "/apis/networking.k8s.io/v1/networkpolicies";
        this.lists.insert(policies.into(), Vec::new());

        let dns = &cluster.services[0];
        let its_slices = "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices";
        this.add(its_slices, &slice(dns, cluster));
        let path = "/api/v1/namespaces/kube-system/services/kube-dns";
        this.single.insert(path.into(), service(dns).to_string());
        this.single.insert("/version".into(), "{}".into());
        this
    }

    fn add(&mut self, path: &str, object: &Value) {
        let list = self.lists.entry(path.to_owned()).or_default();
        list.push(object.to_string());
    }
}

/// Gives the object its metadata, in which one manager owns every field.
fn named(namespace: Option<&str>, name: &str, labels: Value, mut object: Value) -> Value {
    let manager = json!({
        "manager": "kube-controller-manager", "operation": "Update", "apiVersion": "v1",
        "time": LONG_AGO, "fieldsType": "FieldsV1", "fieldsV1": fields(&object),
    });
    object["metadata"] = json!({
        "namespace": namespace, "name": name, "uid": uid(), "resourceVersion": "123456789",
        "creationTimestamp": LONG_AGO, "labels": labels, "managedFields": [manager],
    });
    object
}

/// Of a list, only the first item's.
fn fields(value: &Value) -> Value {
    match value {
        Value::Object(all) => {
            let owned = all.iter().map(|(key, it)| (format!("f:{key}"), fields(it)));
            Map::from_iter(owned).into()
        }
        Value::Array(items) if !items.is_empty() => fields(&items[0]),
        _ => json!({}),
    }
}

fn uid() -> String {
    format!("{:036x}", fastrand::u128(..))
}

fn labels(app: &str) -> Value {
    json!({"app.kubernetes.io/name": app, "app.kubernetes.io/instance": app})
}

fn image(name: &str) -> String {
    format!("registry.example.com/{name}@sha256:{:064x}", 0)
}

fn condition(name: &str, status: &str) -> Value {
    json!({"type": name, "status": status, "lastTransitionTime": LONG_AGO})
}

fn node(node: &Node) -> Value {
    let images = (0..IMAGES_PER_NODE).map(|number| {
        let name = format!("service-{number}");
        json!({"names": [image(&name), format!("registry.example.com/{name}:1.0")], "sizeBytes": 1 << 27})
    });
    let pressures = ["MemoryPressure", "DiskPressure", "PIDPressure"];
    let mut conditions = Vec::from(pressures.map(|name| condition(name, "False")));
    conditions.push(condition("Ready", "True"));
    let room = json!({"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"});
    let labels = json!({
        "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": node.name, "topology.kubernetes.io/zone": node.zone,
    });
    let body = json!({
        "spec": {"podCIDRs": [format!("{}/24", node.pod_network)]},
        "status": {
            "addresses": [
                {"type": "InternalIP", "address": node.address},
                {"type": "Hostname", "address": node.name},
            ],
            "capacity": room, "allocatable": room, "conditions": conditions,
            "images": Vec::from_iter(images),
        },
    });
    named(None, &node.name, labels, body)
}

fn protocol(service: &Service) -> String {
    format!("{:?}", service.protocol).to_uppercase()
}

fn service(service: &Service) -> Value {
    let app = match service.has_a_typo {
        true => service.name.replace("service", "sevrice"),
        false => service.name.clone(),
    };
    let port = json!({
        "name": "main", "protocol": protocol(service), "port": service.port,
        "targetPort": service.target_port, "nodePort": service.node_port,
    });
    let body = json!({
        "spec": {
            "type": service.node_port.map_or("ClusterIP", |_| "NodePort"),
            "clusterIP": service.address, "clusterIPs": [service.address],
            "ipFamilies": ["IPv4"], "ipFamilyPolicy": "SingleStack", "sessionAffinity": "None",
            "internalTrafficPolicy": "Cluster", "selector": labels(&app), "ports": [port],
        },
        "status": {"loadBalancer": {}},
    });
    let labels = labels(&service.name);
    named(Some(&service.namespace), &service.name, labels, body)
}

fn slice(service: &Service, cluster: &Cluster) -> Value {
    let endpoints = service.listed().iter().map(|pod| {
        let node = &cluster.nodes[pod.node];
        json!({
            "addresses": [pod.address], "nodeName": node.name, "zone": node.zone,
            "conditions": {"ready": true, "serving": true, "terminating": false},
            "targetRef": {"kind": "Pod", "namespace": service.namespace, "name": pod.name, "uid": uid()},
        })
    });
    let body = json!({
        "addressType": "IPv4", "endpoints": Vec::from_iter(endpoints),
        "ports": [{"name": "main", "protocol": protocol(service), "port": service.target_port}],
    });
    let mut labels = labels(&service.name);
    labels["kubernetes.io/service-name"] = service.name.clone().into();
    labels["endpointslice.kubernetes.io/managed-by"] = "endpointslice-controller.k8s.io".into();
    let name = format!("{}-x7k2p", service.name);
    named(Some(&service.namespace), &name, labels, body)
}

fn pod_spec(app: &str, port: u16) -> Value {
    let settings = (0..8).map(|it| json!({"name": format!("SETTING_{it}"), "value": "a value"}));
    let resources = json!({"cpu": "500m", "memory": "512Mi"});
    let container = json!({
        "name": "main", "image": image(app), "imagePullPolicy": "IfNotPresent",
        "env": Vec::from_iter(settings), "ports": [{"name": "main", "containerPort": port}],
        "resources": {"requests": resources, "limits": resources},
        "readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 10, "failureThreshold": 3},
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
    });
    let tolerations = ["not-ready", "unreachable"].map(|name| {
        json!({"key": format!("node.kubernetes.io/{name}"), "operator": "Exists", "effect": "NoExecute"})
    });
    json!({
        "containers": [container], "tolerations": tolerations, "restartPolicy": "Always",
        "dnsPolicy": "ClusterFirst", "serviceAccountName": "default", "schedulerName": "default-scheduler",
    })
}

fn pod(namespace: &str, app: &str, name: &str, node: &Node, port: u16) -> Value {
    let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"];
    let container = json!({
        "name": "main", "image": image(app), "imageID": image(app), "ready": true, "started": true,
        "restartCount": 0, "state": {"running": {"startedAt": LONG_AGO}},
    });
    let mut body = json!({
        "spec": pod_spec(app, port),
        "status": {
            "phase": "Running", "hostIP": node.address, "containerStatuses": [container],
            "conditions": conditions.map(|name| condition(name, "True")),
        },
    });
    body["spec"]["nodeName"] = node.name.clone().into();
    named(Some(namespace), name, labels(app), body)
}

fn deployment(service: &Service) -> Value {
    let (labels, spec) = (
        labels(&service.name),
        pod_spec(&service.name, service.target_port),
    );
    let body = json!({
        "spec": {
            "replicas": PODS_PER_SERVICE, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
        "status": {"readyReplicas": PODS_PER_SERVICE, "conditions": [condition("Available", "True")]},
    });
    named(Some(&service.namespace), &service.name, labels, body)
}
