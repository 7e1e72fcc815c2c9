//! libcni's cache: a file for each network that a pod is attached to.
//!
//! From containernetworking/cni `libcni/api.go@0036b628`. A file can hold its pod's annotations,
//! and they can hold secrets, so only single fields are taken.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde::Deserialize;
use tracer_model::net::Protocol;
use tracer_model::node::HostPort;

use super::microk8s;
use crate::host::Root;

const STATE: &str = "/var/lib/cni";
/// Those of containerd and CRI-O; of cri-dockerd; and of Multus, for the plugins that it calls.
const RESULTS: [&str; 3] = ["results", "cache/results", "multus/results"];
/// Each mapping is repeated for each address, and so is the pod's UID.
const MAX_ADDRESSES: usize = 16;
const MAX_UID_LEN: usize = 64;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attachment {
    pub container_id: String,
    cni_args: Vec<(String, String)>,
    /// Earlier releases of libcni leave it out.
    netns: Option<String>,
    capability_args: Capabilities,
    result: Outcome,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Capabilities {
    port_mappings: Option<Vec<PortMapping>>,
}

/// containerd's Go struct has no JSON tags, so its fields keep their capitals.
#[derive(Deserialize)]
struct PortMapping {
    #[serde(rename = "hostPort", alias = "HostPort")]
    host_port: u16,
    #[serde(rename = "containerPort", alias = "ContainerPort")]
    container_port: u16,
    #[serde(alias = "Protocol")]
    protocol: String,
    #[serde(default, rename = "hostIP", alias = "HostIP")]
    host_ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Outcome {
    interfaces: Vec<Interface>,
    ips: Vec<Assignment>,
}

#[derive(Deserialize)]
struct Interface {
    sandbox: Option<String>,
}

#[derive(Deserialize)]
struct Assignment {
    address: IpNet,
}

impl Attachment {
    pub fn pod_uid(&self) -> Option<&str> {
        let mut arguments = self.cni_args.iter();
        let (_, uid) = arguments.find(|(key, _)| key == "K8S_POD_UID")?;
        (uid.len() <= MAX_UID_LEN).then_some(uid)
    }

    /// Its network namespace's, under `/run/netns`.
    pub fn file_name(&self) -> Option<&str> {
        let of_interfaces = self.result.interfaces.iter().flat_map(|it| &it.sandbox);
        let mut paths = self.netns.iter().chain(of_interfaces);
        paths.find_map(|path| Some(path.rsplit_once("/netns/")?.1))
    }

    /// Each mapping, for each of the pod's addresses that it can lead to.
    fn host_ports(&self) -> impl Iterator<Item = HostPort> {
        let mappings = self.capability_args.port_mappings.iter().flatten();
        let uid = self.pod_uid();
        mappings.flat_map(move |mapping| {
            let own = self.result.ips.iter().map(|it| it.address.addr());
            own.take(MAX_ADDRESSES).filter_map(move |own| {
                let only = mapping.host_ip.parse::<IpAddr>().ok();
                let is_usable =
                    !own.is_loopback() && only.is_none_or(|it| it.is_ipv4() == own.is_ipv4());
                let mut protocols = [Protocol::Tcp, Protocol::Udp].into_iter();
                is_usable.then_some(HostPort {
                    protocol: protocols
                        .find(|it| mapping.protocol.eq_ignore_ascii_case(&it.to_string()))?,
                    address: only.filter(|it| !it.is_unspecified()),
                    port: mapping.host_port,
                    target: SocketAddr::new(own, mapping.container_port),
                    pod_uid: uid.map(Into::into),
                })
            })
        })
    }
}

pub fn attachments(root: &Root) -> impl Iterator<Item = Attachment> {
    cni_result_directories(root)
        .into_iter()
        .flat_map(move |directory| {
            let names = root.list(&directory).into_iter();
            names.filter_map(move |name| {
                serde_json::from_slice(&root.read_bytes(directory.join(name)).ok()?).ok()
            })
        })
}

/// CRI-O serves hostPorts itself, and so records none here.
pub fn read_host_ports(root: &Root) -> Vec<HostPort> {
    attachments(root)
        .flat_map(|one| Vec::from_iter(one.host_ports()))
        .collect()
}

/// The result caches that exist under the node's `root`, the runtime's before Multus's.
pub(super) fn cni_result_directories(root: &Root) -> Vec<PathBuf> {
    let states = [STATE.to_owned(), microk8s::confined(STATE)];
    let in_each = |results| states.iter().map(move |it| Path::new(it).join(results));
    let directories = RESULTS.into_iter().flat_map(in_each);
    directories.filter(|path| root.exists(path)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attachment(fields: &str) -> Attachment {
        serde_json::from_str(&format!("{{{fields}}}")).unwrap()
    }

    #[test]
    fn without_its_own_field_the_namespace_is_that_of_an_interface() {
        let old = r#""result":{"interfaces":[{"name":"veth1"},{"sandbox":"/var/run/netns/n"}]}"#;
        assert_eq!(attachment(old).file_name(), Some("n"));
        assert_eq!(attachment(r#""netns":"/proc/7/ns/net""#).file_name(), None);
    }

    #[test]
    fn a_host_ip_keeps_a_mapping_to_its_own_family() {
        let cached = attachment(
            r#""capabilityArgs":{"portMappings":[
                {"HostPort":80,"ContainerPort":8080,"Protocol":"tcp","HostIP":""},
                {"hostPort":53,"containerPort":5353,"protocol":"UDP","hostIP":"0.0.0.0"},
                {"HostPort":9,"ContainerPort":9,"Protocol":"sctp"}]},
            "result":{"ips":[{"address":"10.0.0.2/24"},{"address":"fd00::2/64"},{"address":"127.0.0.1/8"}]}"#,
        );
        let found = cached
            .host_ports()
            .map(|it| format!("{} {} {}", it.protocol, it.port, it.target));
        assert_eq!(
            Vec::from_iter(found),
            [
                "tcp 80 10.0.0.2:8080",
                "tcp 80 [fd00::2]:8080",
                "udp 53 10.0.0.2:5353"
            ]
        );
    }

    #[test]
    fn many_mappings_and_addresses_do_not_multiply() {
        let mappings = [r#"{"hostPort":1,"containerPort":1,"protocol":"tcp"}"#; 100].join(",");
        let ips = [r#"{"address":"10.0.0.2/24"}"#; 100].join(",");
        let uid = "a".repeat(MAX_UID_LEN + 1);
        let cached = attachment(&format!(
            r#""cniArgs":[["K8S_POD_UID","{uid}"]],"result":{{"ips":[{ips}]}},
            "capabilityArgs":{{"portMappings":[{mappings}]}}"#
        ));
        assert_eq!(cached.host_ports().count(), 100 * MAX_ADDRESSES);
        assert_eq!(cached.pod_uid(), None);
    }
}
