//! Services for tests.

use std::net::SocketAddr;

use tracer_model::net::Protocol;
use tracer_model::record::Endpoint;

use super::{Backend, Port, Service};

pub fn pod_address(host: u8) -> SocketAddr {
    ([10, 244, 0, host], 8080).into()
}

pub fn ready(host: u8, node: &str) -> Backend {
    Backend {
        endpoint: Endpoint {
            protocol: Protocol::Tcp,
            address: pod_address(host),
            pod: Some(format!("shop/pod-{host}").into()),
            node: Some(node.into()),
        },
        is_ready: true,
        is_serving: true,
        zone_hints: Vec::new(),
        node_hints: Vec::new(),
    }
}

pub fn draining(host: u8, node: &str) -> Backend {
    Backend {
        is_ready: false,
        ..ready(host, node)
    }
}

/// In `shop`, at port 80 of the cluster IP with this number.
pub fn service(name: &str, number: u16, backends: &[Backend]) -> Service {
    let [high, low] = number.to_be_bytes();
    Service {
        name: format!("shop/{name}").into(),
        cluster_ips: vec![[10, 96, high, low].into()],
        ports: vec![Port {
            name: None,
            protocol: Protocol::Tcp,
            number: 80,
            node_port: None,
            target_name: None,
            backends: backends.to_vec(),
        }],
        ..Service::default()
    }
}
