//! Links, addresses and routes, as `ip -batch` input: what a network plugin would set up.

use ipnet::IpNet;

use crate::host::Host;
use crate::plan::{Family, Plan, subnet_of};

pub const UPLINK: &str = "eth0";
pub const TUNNEL: &str = "flannel.1";
pub const TUNNEL_PORT: u16 = 8472;

#[derive(Clone, Copy, Debug, Default)]
pub struct Wiring {
    /// Each pod has a route to its veth, as under Calico, and there is no bridge.
    pub routed: bool,
    /// Pod traffic between nodes travels in VXLAN, as under flannel.
    pub overlay: bool,
}

/// The switch that joins the nodes. It is also their gateway, and swallows what is not for it.
pub fn outside(outside: &Host, nodes: [&Host; 2]) -> String {
    let mut script = String::from(
        "link set lo up
         link add switch address 02:00:00:00:ff:ff up type bridge mcast_snooping 0
         route add blackhole 0.0.0.0/0
         route add blackhole ::/0\n",
    );
    for &address in &outside.addresses {
        script += &format!("address add {} dev switch\n", subnet_of(address));
    }
    for Host { hostname, pid, .. } in nodes {
        script += &format!(
            "link add {hostname} master switch up type veth peer name {UPLINK} netns {pid}\n"
        );
    }
    script
}

impl Wiring {
    pub fn node(self, plan: &Plan, node: &Host, number: u8, outside: &Host) -> String {
        let mut script = format!("link set lo up\nlink set {UPLINK} up\n");
        for (&address, gateway) in node.addresses.iter().zip(&outside.addresses) {
            script += &format!("address add {} dev {UPLINK}\n", subnet_of(address));
            script += &format!("route add default via {gateway}\n");
        }
        if !self.routed {
            let bridge = plan.bridge;
            script += &format!(
                "link add {bridge} address 02:00:00:00:0b:0{number} up type bridge mcast_snooping 0\n"
            );
            for gateway in plan.in_each_family(|family| plan.pod(family, number, 1)) {
                script += &format!("address add {} dev {bridge}\n", subnet_of(gateway));
            }
        }
        if self.overlay {
            script += &format!(
                "link add {TUNNEL} address {} up type vxlan id 1 local {} dev {UPLINK} \
                 dstport {TUNNEL_PORT} nolearning\n",
                tunnel_mac(number),
                node.ip()
            );
            for address in plan.in_each_family(|family| plan.pod(family, number, 0)) {
                script += &format!("address add {address} dev {TUNNEL}\n");
            }
        }
        script
    }

    /// The way to the pods of node `number`.
    pub fn route_to(self, plan: &Plan, peer: &Host, number: u8) -> String {
        let route = |&address| {
            let range = plan.pod_range(Family::of(address), number);
            if !self.overlay {
                return format!("route add {range} via {address}\n");
            }
            let (far_end, mac) = (range.addr(), tunnel_mac(number));
            format!(
                "neighbour replace {far_end} lladdr {mac} dev {TUNNEL}
                 route add {range} via {far_end} dev {TUNNEL} onlink\n"
            )
        };
        peer.addresses.iter().map(route).collect()
    }

    /// What to run on node `number`, and then in the pod.
    pub fn pod(self, plan: &Plan, number: u8, pod: &Host, veth: &str) -> (String, String) {
        let mtu = if self.overlay { 1430 } else { 1500 };
        let mut on_node = format!(
            "link add {veth} mtu {mtu} up type veth peer name eth0 mtu {mtu} netns {}\n",
            pod.pid
        );
        let mut in_pod = String::from("link set lo up\nlink set eth0 up\n");
        if !self.routed {
            on_node += &format!("link set {veth} master {}\n", plan.bridge);
            on_node += &format!("link set {veth} type bridge_slave hairpin on\n");
        }
        for &address in &pod.addresses {
            let gateway = plan.pod(Family::of(address), number, 1);
            let mut own = subnet_of(address);
            if self.routed {
                own = IpNet::from(address);
                on_node += &format!("address add {gateway} dev {veth}\n");
                on_node += &format!("route add {address} dev {veth}\n");
                in_pod += &format!("route add {gateway} dev eth0\n");
            }
            in_pod += &format!("address add {own} dev eth0\nroute add default via {gateway}\n");
        }
        (on_node, in_pod)
    }
}

pub fn tunnel_mac(node: u8) -> String {
    format!("02:00:00:00:0f:0{node}")
}
