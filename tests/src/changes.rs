//! Things that happen to a running cluster, other than firewall rules.

use std::net::SocketAddr;

use anyhow::Result;

use crate::cluster::{Lab, NODE, TARGET_PORT, WEB};
use crate::kubelet::{self, Pod};
use crate::proxy::Service;
use crate::server::Server;

impl Lab {
    /// Changes every port of the Service called `name`, and syncs.
    pub fn edit_service(&mut self, name: &str, edit: impl Fn(&mut Service)) -> Result<()> {
        let services = self.proxy.services.iter_mut();
        services
            .filter(|service| service.name == name)
            .for_each(edit);
        self.sync()
    }

    /// Gives the web Service `count` working endpoints: ports of the local pod.
    pub fn scale_web(&mut self, count: u16) -> Result<Vec<SocketAddr>> {
        let endpoint = |index| SocketAddr::new(self.local.ip(), TARGET_PORT + index);
        let endpoints: Vec<_> = (0..count).map(endpoint).collect();
        for &endpoint in &endpoints[1..] {
            self.servers
                .local_web
                .push(Server::web(&self.local, endpoint)?);
        }
        self.edit_service(WEB, |service| service.endpoints = endpoints.clone())?;
        Ok(endpoints)
    }

    /// One more pod on the node. Hosts 3 to 9 and from 100 up are free.
    pub fn add_pod(&self, workload: &str, host: u8) -> Result<Pod> {
        let pod = Pod::start_at(&self.plan, (&self.node, NODE), workload, host)?;
        let (on_node, in_pod) = self.shape.wiring.pod(&self.plan, NODE, &pod, &pod.veth);
        self.node.configure(&on_node)?;
        pod.configure(&in_pod)?;
        pod.use_nameserver(self.dns_ip(), kubelet::SEARCH)?;
        Ok(pod)
    }

    /// Removes a pod of the node. Services keep pointing at it.
    pub fn delete_pod(&self, pod: &Pod) -> Result<()> {
        self.node.configure(&format!("link delete {}", pod.veth))?;
        pod.stop()
    }

    /// Makes the neighbours that the node and the client have resolved permanent, so that a fault
    /// which would also stop ARP or NDP stays the only fault.
    pub fn pin_neighbours(&self) -> Result<()> {
        for host in [&self.node, &self.client] {
            let known = host.run("ip neighbour show")?;
            let entries = known.lines().filter(|line| line.contains(" lladdr "));
            let pin = |line: &str| {
                let address_device_mac: Vec<_> = line.split(' ').take(5).collect();
                format!(
                    "neighbour replace {} nud permanent\n",
                    address_device_mac.join(" ")
                )
            };
            host.configure(&entries.map(pin).collect::<String>())?;
        }
        Ok(())
    }
}
