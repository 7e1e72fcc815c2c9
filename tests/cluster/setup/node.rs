//! A node: containerd, kubelet and the bridge plugin, with their files where kubeadm puts them.

use std::ops::Deref;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::cgroups::Cgroup;
use super::control_plane::{ADDRESS, ControlPlane, PKI};
use super::image;
use super::machine::Machine;
use super::tools::{KUBERNETES, run};
use super::wait::until;
use super::workloads::DNS_IP;

pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
const NAMES: [&str; 4] = ["node-1", "node-2", "node-3", "node-4"];

pub struct Node {
    machine: Machine,
    pub address: String,
    pub pod_range: String,
}

impl Deref for Node {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl Node {
    /// Plugs in node `number`, from 1 to 4, and starts all but kubelet.
    pub fn start(number: usize, control: &ControlPlane, cgroup: &Cgroup) -> Result<Self> {
        let node = Self {
            machine: Machine::start(NAMES[number - 1], cgroup)?,
            address: address(number),
            pod_range: pod_range(number),
        };
        node.plug_in(control)?;
        for peer in (1..=NAMES.len()).filter(|peer| *peer != number) {
            node.shell(&format!(
                "ip route add {} via {}",
                pod_range(peer),
                address(peer)
            ))?;
        }
        node.restore_settings()?;
        node.start_containerd()?;
        Ok(node)
    }

    /// Undoes what tests change on a node.
    pub fn restore_settings(&self) -> Result<()> {
        // kube-proxy's pod may not write sysctls, so route_localnet is set for it.
        self.shell(&format!(
            "sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1 \
                 net.ipv4.conf.all.route_localnet=1
             echo nameserver {ADDRESS} >/etc/resolv.conf
             nft 'add table ip firewall; delete table ip firewall'"
        ))
        .map(drop)
    }

    /// One rule, until the settings are restored.
    pub fn add_firewall(&self, hook: &str, rule: &str) -> Result<()> {
        let chain = format!("chain {hook} {{ type filter hook {hook} priority 10; {rule}; }}");
        self.feed("nft -f -", &format!("table ip firewall {{\n{chain}\n}}\n"))
            .map(drop)
    }

    /// `settings` are more lines for its configuration.
    pub fn start_kubelet(&self, settings: &str) -> Result<()> {
        let config = format!(
            "{}clusterDNS:\n- {DNS_IP}\nauthentication:\n  x509:\n    clientCAFile: {PKI}/ca.crt\n{settings}",
            include_str!("kubelet.yaml")
        );
        self.write(KUBELET_CONFIG, &config)?;
        self.start_daemon(&format!(
            "kubelet --config={KUBELET_CONFIG} --kubeconfig={PKI}/admin.conf --node-ip={}",
            self.address
        ))
    }

    /// Removes every rule in every backend, as a reboot would.
    pub fn flush_rules(&self) -> Result<()> {
        self.shell(
            r#"nft flush ruleset
               for tool in ip ip6; do
                   for table in $(cat /proc/net/${tool}_tables_names); do
                       printf '*%s\nCOMMIT\n' "$table" | ${tool}tables-legacy-restore
                   done
               done"#,
        )
        .map(drop)
    }

    fn plug_in(&self, control: &ControlPlane) -> Result<()> {
        let Self {
            address, pod_range, ..
        } = self;
        let port = self.name;
        run(Command::new("ip")
            .args([
                "link",
                "add",
                port,
                "netns",
                &control.machine.pid().to_string(),
            ])
            .args([
                "type",
                "veth",
                "peer",
                "name",
                "eth0",
                "netns",
                &self.pid().to_string(),
            ]))?;
        control.machine.shell(&format!(
            "ip link set {port} master lan up; ip route replace {pod_range} via {address}"
        ))?;
        self.shell(&format!(
            "ip address add {address}/24 dev eth0; ip link set eth0 up; ip route add default via {ADDRESS}"
        ))
        .map(drop)
    }

    fn start_containerd(&self) -> Result<()> {
        let network = json!({
            "cniVersion": "1.0.0", "name": "lab", "type": "bridge", "bridge": "cni0",
            "isDefaultGateway": true, "hairpinMode": true,
            "ipam": {"type": "host-local", "ranges": [[{"subnet": self.pod_range}]]},
        });
        self.write("/var/lib/cni/net.d/10-lab.conf", &network.to_string())?;
        let config = format!(
            r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "{KUBERNETES}/lib/cni", conf_dir = "/var/lib/cni/net.d" }}
"#,
            image::NAME
        );
        self.write("/run/containerd.toml", &config)?;
        self.start_daemon("containerd --config /run/containerd.toml")?;
        let import = format!(
            "test -S /run/containerd/containerd.sock; ctr -n k8s.io images import {}",
            image::ARCHIVE
        );
        until("containerd takes the image", || self.shell(&import)).map(drop)
    }
}

fn address(number: usize) -> String {
    format!("172.30.0.1{number}")
}

fn pod_range(number: usize) -> String {
    format!("10.244.{number}.0/24")
}
