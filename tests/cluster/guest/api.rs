//! A stand-in for the API server: fixed lists, and watches on which nothing happens. Under
//! emulation, the real one and etcd take minutes to start.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, thread};

use anyhow::Result;
use lab::cluster::{Lab, NODE};
use serde_json::{Value, json};

const PORT: u16 = 8001;

pub struct Api {
    pub address: SocketAddr,
    /// The address of the `kubernetes` Service, which leads here.
    pub service: SocketAddr,
    /// What kubelet's readiness probe would have found.
    dns_is_ready: AtomicBool,
    dns_service: String,
    dns_pod: String,
    node: Value,
    service_range: String,
}

impl Api {
    pub fn serve(lab: &Lab) -> Result<Arc<Self>> {
        let family = lab.family();
        let api = Arc::new(Self {
            address: SocketAddr::new(lab.peer.ip(), PORT),
            service: SocketAddr::new(lab.plan.service(family, 1), 443),
            dns_is_ready: AtomicBool::new(false),
            dns_service: lab.dns_ip().to_string(),
            dns_pod: lab.local.ip().to_string(),
            node: json!({
                "metadata": {"name": lab.node.hostname},
                "spec": {"podCIDRs": [lab.plan.pod_range(family, NODE).to_string()]},
                "status": {"addresses": [{"type": "InternalIP", "address": lab.node.ip()}]},
            }),
            service_range: lab.plan.service_range(family).trunc().to_string(),
        });
        let listener = lab.peer.enter(|| Ok(TcpListener::bind(api.address)?))?;
        let server = Arc::clone(&api);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = Arc::clone(&server);
                thread::spawn(move || server.answer(&stream));
            }
        });
        Ok(api)
    }

    /// Only clients that start later see the change.
    pub fn mark_dns_ready(&self) {
        self.dns_is_ready.store(true, Ordering::Relaxed);
    }

    fn answer(&self, mut stream: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        let head = (&mut reader).lines().map_while(Result::ok);
        let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
        let target = head.first().and_then(|line| line.split(' ').nth(1));
        let (path, query) = target.map_or(("", ""), |it| it.split_once('?').unwrap_or((it, "")));
        let headers = "Content-Type: application/json\r\nConnection: close\r\n\r\n";
        match self.resource(path) {
            Some(_) if query.contains("watch=true") => {
                write!(stream, "HTTP/1.1 200 OK\r\n{headers}")?;
                io::copy(&mut reader, &mut io::sink()).map(drop)
            }
            Some(body) => {
                stream.write_all(format!("HTTP/1.1 200 OK\r\n{headers}{body}").as_bytes())
            }
            None => write!(stream, "HTTP/1.1 404 Not Found\r\n{headers}"),
        }
    }

    fn resource(&self, path: &str) -> Option<Value> {
        let list = |version: &str, kind: &str, items: Value| json!({"apiVersion": version, "kind": format!("{kind}List"), "metadata": {"resourceVersion": "1"}, "items": items});
        let named = |name| json!({"metadata": {"name": name}});
        Some(match path {
            "/version" => json!({"major": "1", "minor": "34"}),
            "/apis/discovery.k8s.io/v1" => {
                json!({"groupVersion": "discovery.k8s.io/v1", "resources": []})
            }
            "/api/v1/nodes" => list("v1", "Node", json!([self.node])),
            "/api/v1/namespaces" => list(
                "v1",
                "Namespace",
                json!([named("default"), named("kube-system")]),
            ),
            "/api/v1/services" => list("v1", "Service", self.services().map(|(it, _)| it).into()),
            "/apis/discovery.k8s.io/v1/endpointslices" => list(
                "discovery.k8s.io/v1",
                "EndpointSlice",
                self.services().map(|(_, it)| it).into(),
            ),
            "/apis/networking.k8s.io/v1/servicecidrs" => {
                let range = json!({"metadata": {"name": "kubernetes"}, "spec": {"cidrs": [self.service_range]}});
                list("networking.k8s.io/v1", "ServiceCIDR", json!([range]))
            }
            _ => return None,
        })
    }

    /// Each with its EndpointSlice.
    fn services(&self) -> [(Value, Value); 2] {
        let https = |port| json!([{"name": "https", "protocol": "TCP", "port": port}]);
        let dns = json!([
            {"name": "dns", "protocol": "UDP", "port": 53},
            {"name": "dns-tcp", "protocol": "TCP", "port": 53},
        ]);
        let (api, api_service) = (self.address.ip().to_string(), self.service.ip().to_string());
        let dns_is_ready = self.dns_is_ready.load(Ordering::Relaxed);
        [
            service(
                ("default", "kubernetes"),
                (&api_service, https(443)),
                (&api, https(PORT)),
                true,
            ),
            service(
                ("kube-system", "kube-dns"),
                (&self.dns_service, dns.clone()),
                (&self.dns_pod, dns),
                dns_is_ready,
            ),
        ]
    }
}

fn service(
    (namespace, name): (&str, &str),
    (address, ports): (&str, Value),
    (endpoint, endpoint_ports): (&str, Value),
    is_ready: bool,
) -> (Value, Value) {
    let metadata = json!({"namespace": namespace, "name": name, "labels": {"kubernetes.io/service-name": name}});
    let service = json!({"metadata": metadata, "spec": {
        "type": "ClusterIP", "clusterIP": address, "clusterIPs": [address],
        "ipFamilies": ["IPv4"], "ports": ports,
    }});
    let slice = json!({
        "metadata": metadata, "addressType": "IPv4", "ports": endpoint_ports,
        "endpoints": [{"addresses": [endpoint], "conditions": {"ready": is_ready}}],
    });
    (service, slice)
}
