//! etcd, the API server and the controllers, on a machine that is also the nodes' switch and
//! upstream resolver. Only DaemonSets need the scheduler.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::cgroups::Cgroup;
use super::machine::Machine;
use super::wait::until;
use super::workloads::API_IP;

pub const ADDRESS: &str = "172.30.0.10";
pub const API_PORT: u16 = 6443;
pub const PKI: &str = "/run/lab/pki";
/// Only the upstream resolver knows it.
pub const OUTSIDE_NAME: &str = "www.example.test";

pub struct ControlPlane {
    pub machine: Machine,
}

impl ControlPlane {
    /// Returns before the API server is ready.
    pub fn start(cgroup: &Cgroup) -> Result<Self> {
        let machine = Machine::start("control", cgroup)?;
        machine.shell(&format!(
            "sysctl -qw net.ipv4.ip_forward=0 net.bridge.bridge-nf-call-iptables=0
             ip link add lan type bridge; ip address add {ADDRESS}/24 dev lan; ip link set lan up"
        ))?;
        make_credentials(&machine)?;
        machine.start_daemon(
            "etcd --data-dir=/var/lib/etcd --listen-client-urls=http://127.0.0.1:2379 \
             --advertise-client-urls=http://127.0.0.1:2379",
        )?;
        machine.start_daemon(&format!(
            "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address={ADDRESS} \
             --service-cluster-ip-range=10.96.0.0/16 --authorization-mode=RBAC --allow-privileged \
             --tls-cert-file={PKI}/api.crt --tls-private-key-file={PKI}/api.key \
             --client-ca-file={PKI}/ca.crt --service-account-issuer=https://kubernetes.default.svc \
             --service-account-key-file={PKI}/api.crt --service-account-signing-key-file={PKI}/api.key \
             --kubelet-preferred-address-types=InternalIP \
             --kubelet-client-certificate={PKI}/admin.crt --kubelet-client-key={PKI}/admin.key"
        ))?;
        let zone = format!(". 60 SOA ns. admin. 1 60 60 60 60\n{OUTSIDE_NAME}. 60 A 192.0.2.80\n");
        machine.write("/run/root.zone", &zone)?;
        machine.write("/run/Corefile", ". {\n  file /run/root.zone\n}\n")?;
        machine.start_daemon("coredns -conf /run/Corefile")?;
        Ok(Self { machine })
    }

    pub fn finish_starting(&self) -> Result<()> {
        until("the API server is ready", || {
            self.kubectl("get --raw /readyz")
        })?;
        self.machine.start_daemon(&format!(
            "kube-controller-manager --kubeconfig={PKI}/admin.conf --leader-elect=false \
             --secure-port=0 --root-ca-file={PKI}/ca.crt --flex-volume-plugin-dir=/run/flex \
             --controllers=endpointslice,serviceaccount,root-ca-cert-publisher,daemonset,\
             deployment,replicaset,garbagecollector,namespace"
        ))?;
        self.machine.start_daemon(&format!(
            "kube-scheduler --kubeconfig={PKI}/admin.conf --leader-elect=false --secure-port=0"
        ))
    }

    /// `arguments` are read by a shell.
    pub fn kubectl(&self, arguments: &str) -> Result<String> {
        self.machine.shell(&format!(
            "kubectl --kubeconfig={PKI}/admin.conf {arguments}"
        ))
    }

    pub fn create(&self, objects: &[Value]) -> Result<()> {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        let script = format!("kubectl --kubeconfig={PKI}/admin.conf create --validate=false -f -");
        self.machine.feed(&script, &list.to_string()).map(drop)
    }

    pub fn get(&self, what: &str) -> Result<Value> {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json"))?)
            .context("kubectl's output")
    }
}

pub fn kubeconfig(server: &str, authority: &str, user: Value) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "clusters": [{"name": "lab", "cluster": {"server": server, "certificate-authority": authority}}],
        "users": [{"name": "lab", "user": user}],
    });
    config.to_string()
}

fn make_credentials(machine: &Machine) -> Result<()> {
    machine.shell(&format!(
        "mkdir -m 700 {PKI}; cd {PKI}
         issue() {{
             name=$1; shift
             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
                 -keyout $name.key -out $name.crt \"$@\"
         }}
         signed='-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE'
         issue ca -subj /CN=lab
         issue api $signed -subj /CN=api -addext subjectAltName=IP:{ADDRESS},IP:{API_IP}
         issue admin $signed -subj /O=system:masters/CN=admin"
    ))?;
    let admin = json!({
        "client-certificate": format!("{PKI}/admin.crt"),
        "client-key": format!("{PKI}/admin.key"),
    });
    let server = format!("https://{ADDRESS}:{API_PORT}");
    machine.write(
        &format!("{PKI}/admin.conf"),
        &kubeconfig(&server, &format!("{PKI}/ca.crt"), admin),
    )
}
