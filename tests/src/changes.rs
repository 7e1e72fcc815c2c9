//! Things that happen to a running cluster, other than firewall rules.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Result;

use crate::cluster::{KUBE_DNS, Lab, NODE, OUTSIDE_PORT, PEER, TARGET_PORT, WEB};
use crate::dns::server::{Action, Zones};
use crate::kubelet::{self, Pod};
use crate::proxy::{Protocol, Service};
use crate::question::Question;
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

    /// Brings the Services up to `total`, each with five endpoints elsewhere. It does not sync.
    pub fn add_bystanders(&mut self, total: usize) {
        for number in self.proxy.services.len()..total {
            let address: IpAddr = match self.plan.service(self.family(), 0) {
                IpAddr::V4(first) => {
                    Ipv4Addr::from_bits(first.to_bits() + 256 + number as u32).into()
                }
                IpAddr::V6(first) => {
                    Ipv6Addr::from_bits(first.to_bits() + 256 + number as u128).into()
                }
            };
            let endpoint = |index: usize| {
                let (node, host) = (PEER + 1 + (number % 100) as u8, number / 100 * 5 + index);
                SocketAddr::new(self.plan.pod(self.family(), node, host as u8), TARGET_PORT)
            };
            let name = format!("team-{}/service-{number}", number % 50).leak();
            let service = Service {
                endpoints: (0..5).map(endpoint).collect(),
                ..Service::new(
                    (name, "http"),
                    Protocol::Tcp,
                    (address, 80).into(),
                    endpoint(0),
                )
            };
            self.proxy.services.push(service);
        }
    }

    /// One more pod on the node. Hosts 3 to 9 and from 100 up are free.
    pub fn add_pod(&self, workload: &str, host: u8) -> Result<Pod> {
        let (pod, on_node, in_pod) = self.add_unwired_pod(workload, host)?;
        self.node.configure(&on_node)?;
        pod.configure(&in_pod)?;
        Ok(pod)
    }

    /// Also returns the `ip` commands that wire it, for the node and for the pod. The node's first
    /// makes the link.
    pub fn add_unwired_pod(&self, workload: &str, host: u8) -> Result<(Pod, String, String)> {
        let pod = Pod::start_at(&self.plan, (&self.node, NODE), workload, host)?;
        pod.use_nameserver(self.dns_ip(), kubelet::SEARCH)?;
        let (on_node, in_pod) = self.shape.wiring.pod(&self.plan, NODE, &pod, &pod.veth);
        Ok((pod, on_node, in_pod))
    }

    /// Points the DNS Service at the remote pod, as a rollout would.
    pub fn move_dns_to_the_peer(&mut self) -> Result<()> {
        let address = self.remote.ip();
        self.edit_service(KUBE_DNS, |service| service.endpoints[0].set_ip(address))
    }

    /// Restarts the local DNS server with other zones.
    pub fn reconfigure_dns(&mut self, zones: &Zones) -> Result<()> {
        self.servers.local_dns.clear();
        self.servers
            .local_dns
            .extend(zones.serve(&self.local, self.family().any())?);
        Ok(())
    }

    /// Restarts the local DNS server with one more zone, which comes before the others.
    pub fn add_zone(&mut self, ending: &'static str, action: Action) -> Result<()> {
        let mut zones = self.cluster_zones(self.outside.ip());
        zones.0.insert(0, (ending, action));
        self.reconfigure_dns(&zones)
    }

    /// Starts a web server outside the cluster, and asks about the client's way to it.
    pub fn outside_web(&mut self) -> Result<Question> {
        let address = SocketAddr::new(self.outside.ip(), OUTSIDE_PORT);
        self.servers
            .others
            .push(Server::web(&self.outside, address)?);
        let question = Question::fetch(&self.client, address);
        question.wait_until_it_works()?;
        Ok(question)
    }

    /// Removes a pod of the node. Services keep pointing at it.
    pub fn delete_pod(&self, pod: &Pod) -> Result<()> {
        self.node.configure(&format!("link delete {}", pod.veth))?;
        pod.stop()
    }
}
