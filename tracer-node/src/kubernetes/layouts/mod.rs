//! A healthy node of each distribution, and what is read from it.
//!
//! These are written from the sources that each file cites as `repository path@commit`, and not
//! copied from running nodes. Names, addresses and ids are made up.

mod bottlerocket;
mod k0s;
mod k3s;
mod microk8s;
mod openshift;
mod rke2;
mod talos;

use tracer_model::node::{Kubernetes, Socket};

use super::cni_cache::cni_result_directories;
use super::fixture::{Files, now};
use super::program::Program;
use super::{PodDirectory, pod_directories, read_components};

const STUB_RESOLVER: &str = "nameserver 127.0.0.53\n";
const UPSTREAM: &str = "nameserver 192.0.2.53\n";
const COREFILE: &str =
    ".:53 {\n kubernetes cluster.local in-addr.arpa\n forward . /etc/resolv.conf\n}\n";

struct Layout {
    files: Files,
    /// kubelet's directory, and that of the pods' logs, as the node has them.
    state: &'static str,
    logs: &'static str,
    programs: Vec<Program>,
    dns_programs: Vec<Program>,
    sockets: Vec<Socket>,
    containers: Vec<Files>,
}

impl Layout {
    fn new(state: &'static str) -> Self {
        Self {
            files: Files::new(),
            state,
            logs: "/var/log/pods",
            programs: Vec::new(),
            dns_programs: Vec::new(),
            sockets: Vec::new(),
            containers: Vec::new(),
        }
    }

    fn run(&mut self, command: &str) {
        self.programs.push(self.files.program(command));
    }

    /// Gives a command that runs in a root of its own, with these files.
    fn contain(&mut self, command: &str, contents: &[(&str, &str)]) -> Program {
        let files = Files::new();
        for (path, text) in contents {
            files.write(path, text).backdate(path, 3700);
        }
        let program = files.program(command);
        self.containers.push(files);
        program
    }

    /// Adds the directories of `pod`, which is `namespace_name_uid`, and gives its UID.
    fn pod<'a>(&self, pod: &'a str, container: &str) -> &'a str {
        let (state, logs, uid) = (self.state, self.logs, pod.rsplit('_').next().unwrap());
        self.files
            .write(&format!("{logs}/{pod}/{container}/0.log"), "")
            .write(&format!("{state}/pods/{uid}/etc-hosts"), "");
        uid
    }

    fn run_pod(&mut self, pod: &str, container: &str, command: &str, contents: &[(&str, &str)]) {
        let program = Program {
            pod_uid: Some(self.pod(pod, container).into()),
            ..self.contain(command, contents)
        };
        match program.name.as_str() {
            "coredns" => self.dns_programs.push(program),
            _ => self.programs.push(program),
        }
    }

    fn run_coredns(&mut self, pod: &str) {
        let contents = [("/etc/coredns/Corefile", COREFILE)];
        self.run_pod(
            pod,
            "coredns",
            "/coredns -conf /etc/coredns/Corefile",
            &contents,
        );
    }

    fn config_map(&self, uid: &str, file: &str, text: &str) {
        let volumes = format!("{}/pods/{uid}/volumes", self.state);
        self.files
            .write(&format!("{volumes}/kubernetes.io~configmap/{file}"), text);
    }

    /// Writes a file that was there when the programs started.
    fn write(&self, path: &str, text: &str) {
        self.files.write(path, text).backdate(path, 3700);
    }

    fn stop(&mut self, name: &str) {
        self.programs.retain(|program| program.name != name);
    }

    fn read(&self) -> Kubernetes {
        let (root, sockets) = (&self.files.root, &self.sockets);
        read_components(root, &self.programs, &self.dns_programs, sockets, now())
    }

    /// A line: its state, cluster DNS and domain, and the resolv.conf that it hands on.
    fn kubelet(&self) -> String {
        let kubelet = self.read().kubelet.unwrap();
        assert_eq!((&kubelet.flaw, &kubelet.problems[..]), (&None, &[][..]));
        let handed = kubelet.resolv_conf.map_or("unknown".to_owned(), |file| {
            format!("{} {:?}", file.path, file.contents.unwrap().nameservers)
        });
        let (state, domain) = (state(kubelet.running), kubelet.cluster_domain.unwrap());
        format!("{state} {:?} {domain} {handed}", kubelet.cluster_dns)
    }

    /// A line: its state, mode, pod ranges and pod.
    fn kube_proxy(&self) -> String {
        let proxy = self.read().kube_proxy.unwrap();
        assert!(proxy.complaints.is_empty());
        let (state, mode) = (state(proxy.running), proxy.mode.unwrap());
        let pod = proxy.pod.as_deref().unwrap_or("embedded");
        format!("{state} {mode} {:?} {pod}", proxy.pod_ranges)
    }

    /// A line for each: its state, pod and zones.
    fn dns_servers(&self) -> Vec<String> {
        let servers = self.read().dns_servers.into_iter();
        let lines = servers.map(|server| {
            let zones = Vec::from_iter(server.zones.iter().map(|zone| zone.name.as_str()));
            format!(
                "{} {} {}",
                state(server.running),
                server.pod,
                zones.join(" ")
            )
        });
        lines.collect()
    }

    fn service_ranges(&self) -> String {
        format!("{:?}", self.read().service_ranges)
    }

    fn pod_names(&self) -> Vec<String> {
        let pods = pod_directories(&self.files.root, self.read().kubelet.as_ref());
        let names = pods.iter().map(PodDirectory::full_name);
        names.map(|name| name.to_string()).collect()
    }

    fn cni_results(&self) -> Vec<String> {
        let directories = cni_result_directories(&self.files.root).into_iter();
        directories.map(|path| path.display().to_string()).collect()
    }
}

fn state(is_running: bool) -> &'static str {
    if is_running { "running" } else { "stopped" }
}

fn kubelet_config(dns: &str, resolv_conf: Option<&str>) -> String {
    let resolv_conf = resolv_conf.map(|path| format!("resolvConf: {path}\n"));
    format!(
        "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n\
         clusterDNS:\n- {dns}\nclusterDomain: cluster.local\n{}",
        resolv_conf.unwrap_or_default()
    )
}
