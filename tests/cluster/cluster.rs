//! The cluster that all tests share: two nodes, each with a client and a web server, and CoreDNS
//! on the first. A test breaks what it likes; the next one has it repaired.

use anyhow::{Result, ensure};
use lab::proxy::Mode;
use lab::report::Report;
use serde_json::Value;

use crate::ask::ask;
use crate::setup::cgroups::Cgroup;
use crate::setup::control_plane::{API_PORT, ControlPlane};
use crate::setup::image;
use crate::setup::node::Node;
use crate::setup::wait::until;
use crate::setup::workloads::{self, API_IP, WEB_IP};

pub const CLIENTS: [&str; 2] = ["client-1", "client-2"];
pub const CLUSTER_NAME: &str = "kubernetes.default.svc.cluster.local";

pub struct Cluster {
    pub control: ControlPlane,
    pub nodes: [Node; 2],
    pub cgroup: Cgroup,
    pub mode: Mode,
    /// The mode of each node's kube-proxy, if it is a working one.
    proxies: [Option<Mode>; 2],
    has_good_dns: bool,
    has_visitors: bool,
    /// Makes each new pod's name unique, as a controller would.
    generation: u32,
}

impl Cluster {
    pub fn start(run: u32) -> Result<Self> {
        let cgroup = Cgroup::of_run(run)?;
        cgroup.create()?;
        cgroup.delegate()?;
        let control = ControlPlane::start(&cgroup)?;
        image::build()?;
        let nodes = [
            Node::start(1, &control, &cgroup)?,
            Node::start(2, &control, &cgroup)?,
        ];
        control.finish_starting()?;
        let mut objects = workloads::foundations();
        for (node, client) in nodes.iter().zip(CLIENTS) {
            node.start_kubelet("")?;
            objects.push(workloads::idle("client", client, node.name));
            objects.push(workloads::web(&client.replace("client", "web"), node.name));
        }
        for namespace in ["default", "kube-system"] {
            let needed =
                format!("-n {namespace} serviceaccount/default configmap/kube-root-ca.crt");
            until("the controllers have run", || control.get(&needed))?;
        }
        control.create(&objects)?;
        Ok(Self {
            control,
            nodes,
            cgroup,
            mode: Mode::Nftables,
            proxies: [None; 2],
            has_good_dns: false,
            has_visitors: false,
            generation: 0,
        })
    }

    /// Makes it healthy, with kube-proxy in `mode`.
    pub fn repair(&mut self, mode: Mode) -> Result<()> {
        self.mode = mode;
        self.nodes.iter().try_for_each(Node::restore_settings)?;
        if std::mem::take(&mut self.has_visitors) {
            self.control.kubectl(
                "delete deployments,replicasets,services,networkpolicies,pods -l visitor",
            )?;
        }
        let stale: Vec<_> = (0..2)
            .filter(|&node| self.proxies[node] != Some(mode))
            .collect();
        self.replace_kube_proxies(&stale, API_PORT)?;
        // Flushing the rules strands CoreDNS's connection to the API server.
        if !self.has_good_dns || stale.contains(&0) {
            self.replace_coredns()?;
            self.has_good_dns = true;
        }
        for client in CLIENTS {
            until("DNS works", || self.look_up(client, CLUSTER_NAME))?;
            let both = format!(
                "for try in $(seq 20); do timeout 2 wget -qO- {WEB_IP}; done | sort -u | grep -c web- | grep -x 2"
            );
            until("both web servers answer", || self.exec(client, &both))?;
        }
        Ok(())
    }

    /// Starts new ones on empty rule sets. They look for the API server on `api_port`.
    pub fn replace_kube_proxies(&mut self, nodes: &[usize], api_port: u16) -> Result<()> {
        if nodes.is_empty() {
            return Ok(());
        }
        self.remove_kube_proxies(nodes)?;
        let mut objects = Vec::new();
        for &node in nodes {
            let node_name = self.nodes[node].name;
            self.proxies[node] = (api_port == API_PORT).then_some(self.mode);
            objects.extend(workloads::kube_proxy(
                &self.new_name("kube-proxy"),
                node_name,
                self.mode,
                api_port,
            ));
        }
        self.control.create(&objects)?;
        if api_port == API_PORT {
            for &node in nodes {
                let rules = "nft list ruleset; ! grep -q nat /proc/net/ip_tables_names || iptables-legacy-save -t nat";
                let script = format!("({rules}) 2>&1 | grep -qw {API_IP}");
                until("kube-proxy has written rules", || {
                    self.nodes[node].shell(&script)
                })?;
            }
        }
        Ok(())
    }

    /// Their rules go too.
    pub fn remove_kube_proxies(&mut self, nodes: &[usize]) -> Result<()> {
        self.stop_kube_proxies(nodes)?;
        nodes
            .iter()
            .try_for_each(|&node| self.nodes[node].flush_rules())
    }

    /// Their rules stay.
    pub fn stop_kube_proxies(&mut self, nodes: &[usize]) -> Result<()> {
        let names: Vec<_> = nodes.iter().map(|&node| self.nodes[node].name).collect();
        let selector = format!("app=kube-proxy,node in ({})", names.join(","));
        self.control
            .kubectl(&format!("-n kube-system delete pods -l '{selector}'"))?;
        nodes
            .iter()
            .for_each(|&node| self.distrust_kube_proxy(node));
        Ok(())
    }

    /// The next repair replaces it.
    pub fn distrust_kube_proxy(&mut self, node: usize) {
        self.proxies[node] = None;
    }

    pub fn stop_coredns(&mut self) -> Result<()> {
        self.has_good_dns = false;
        self.control
            .kubectl("-n kube-system delete pods -l app=coredns")
            .map(drop)
    }

    /// Returns the new pod's name, without waiting for it.
    pub fn replace_coredns(&mut self) -> Result<String> {
        self.stop_coredns()?;
        let name = self.new_name("coredns");
        self.control
            .create(&[workloads::coredns(&name, self.nodes[0].name)])?;
        Ok(name)
    }

    /// Starts pods in `default` that last until the next repair.
    pub fn add_visitors(&mut self, pods: &mut [Value]) -> Result<()> {
        self.send_visitors(pods)?;
        let wait = "wait --for=condition=Ready pods -l visitor --timeout=120s";
        self.control.kubectl(wait).map(drop)
    }

    /// The same for pods, Deployments and Services, without waiting for them to be ready.
    pub fn send_visitors(&mut self, pods: &mut [Value]) -> Result<()> {
        self.has_visitors = true;
        for pod in pods.iter_mut() {
            pod["metadata"]["labels"]["visitor"] = "yes".into();
        }
        self.control.create(pods)
    }

    /// Runs a script, which has no single quote, in a pod in `default`.
    pub fn exec(&self, pod: &str, script: &str) -> Result<String> {
        self.control
            .kubectl(&format!("exec {pod} -- sh -ec '{script}'"))
    }

    /// An ordinary client's look-up.
    pub fn look_up(&self, pod: &str, name: &str) -> Result<String> {
        self.exec(pod, &format!("timeout 2 nslookup -type=a {name}."))
    }

    /// Checks that the look-up itself fails, and not the way into the pod.
    pub fn confirm_dns_is_broken(&self, pod: &str) -> Result<()> {
        let script =
            format!("timeout 1 nslookup -type=a {CLUSTER_NAME}. >/dev/null 2>&1 || echo failed");
        ensure!(
            self.exec(pod, &script)? == "failed\n",
            "the fault did not stop {pod}"
        );
        Ok(())
    }

    pub fn wait_for_log(&self, selector: &str, words: &str) -> Result<()> {
        let search = format!("-n kube-system logs --tail=50 -l {selector} | grep -F '{words}'");
        until("the pod logs its trouble", || self.control.kubectl(&search)).map(drop)
    }

    pub fn ask(&self, node: usize, arguments: &str) -> Result<Report> {
        ask(&self.nodes[node], arguments)
    }

    fn new_name(&mut self, app: &str) -> String {
        self.generation += 1;
        format!("{app}-{}", self.generation)
    }
}
