//! Pods, and the files that kubelet keeps about them: with no API server, all that names a pod.

use std::net::IpAddr;
use std::ops::Deref;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use crate::host::{Host, Network, write_file};
use crate::plan::Plan;
use crate::sandbox::{bind, mount_new};

pub const CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const SEARCH: &str = "default.svc.cluster.local svc.cluster.local cluster.local";

#[derive(Clone)]
pub struct Pod {
    pub host: Host,
    /// `namespace/name`.
    pub name: String,
    /// The node's end of its link. A pod on the host's network has none.
    pub veth: String,
    /// kubelet's directory for it, on the node.
    pub directory: String,
    /// Its container's log, on the node.
    log: String,
    node: Host,
}

impl Deref for Pod {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl Pod {
    /// Starts a pod of `workload` (`namespace/name`), unwired. With no addresses, it shares the
    /// node's network.
    pub fn start(
        plan: &Plan,
        node: &Host,
        workload: &str,
        addresses: Option<Vec<IpAddr>>,
    ) -> Result<Self> {
        let (namespace, container) = workload.split_once('/').context("no namespace")?;
        let suffix = plan.word(&format!("{workload} {} {addresses:?}", node.hostname));
        // Kubernetes leaves the vowels out.
        let hostname = format!(
            "{container}-{}",
            suffix[..5].replace(['a', 'e', 'i', 'o', 'u', 'y'], "7")
        );
        let uid = plan.uid(&hostname);
        let directory = format!("/var/lib/kubelet/pods/{uid}");
        let log = format!("/var/log/pods/{namespace}_{hostname}_{uid}/{container}/0.log");
        let veth = addresses.as_ref().map(|_| format!("veth{suffix}"));
        let host = node.enter(|| {
            unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS)?;
            let mut hosts =
                String::from("# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n");
            if let Some(addresses) = &addresses {
                Network::New.enter()?;
                hosts.extend(
                    addresses
                        .iter()
                        .map(|address| format!("{address}\t{hostname}\n")),
                );
            }
            write_file(&log, "")?;
            mount_file(&format!("{directory}/etc-hosts"), &hosts, "/etc/hosts")?;
            let sandbox = format!("/var/lib/containerd/sandboxes/{suffix}");
            mount_file(&format!("{sandbox}/resolv.conf"), "", "/etc/resolv.conf")?;
            mount_new("tmpfs", "/var/lib")?;
            mount_new("tmpfs", "/var/log")?;
            let addresses = addresses.unwrap_or_else(|| node.addresses.clone());
            let name = if veth.is_some() {
                &hostname
            } else {
                &node.hostname
            };
            Host::adopt_thread(name, container, addresses)
        })?;
        Ok(Self {
            host,
            name: format!("{namespace}/{hostname}"),
            veth: veth.unwrap_or_default(),
            directory,
            log,
            node: node.clone(),
        })
    }

    /// Starts a pod at `host` in the range of a node, given with its number.
    pub(crate) fn start_at(
        plan: &Plan,
        (node, number): (&Host, u8),
        workload: &str,
        host: u8,
    ) -> Result<Self> {
        let addresses = plan.in_each_family(|family| plan.pod(family, number, host));
        Self::start(plan, node, workload, Some(addresses))
    }

    /// Ends the pod's process. Its files stay, as a crashed container's do.
    pub fn stop(&self) -> Result<()> {
        let pid = Pid::from_raw(self.pid.try_into()?);
        kill(pid, Signal::SIGKILL)?;
        waitpid(pid, None)?;
        Ok(())
    }

    /// Writes the resolv.conf that kubelet gives a pod that uses the cluster's DNS.
    pub fn use_nameserver(&self, nameserver: IpAddr, search: &str) -> Result<()> {
        let contents = format!("search {search}\nnameserver {nameserver}\noptions ndots:5\n");
        self.write("/etc/resolv.conf", &contents)
    }

    /// Replaces the container's log, in the runtime's format.
    pub fn log(&self, lines: &[&str]) -> Result<()> {
        let now = self.node.run("date -u +%FT%T.%NZ")?;
        let record = |line| format!("{} stderr F {line}\n", now.trim());
        self.node
            .write(&self.log, &lines.iter().map(record).collect::<String>())
    }
}

pub fn config(cluster_dns: IpAddr, resolv_conf: &str) -> String {
    format!(
        "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n\
         clusterDNS:\n- {cluster_dns}\nclusterDomain: cluster.local\nresolvConf: {resolv_conf}\n"
    )
}

fn mount_file(source: &str, contents: &str, target: &str) -> Result<()> {
    write_file(source, contents)?;
    bind(source, target)
}
