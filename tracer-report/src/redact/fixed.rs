//! The names that Kubernetes, netfilter and plugins choose, each for one kind of thing.
//!
//! Add none that a user is likely to choose too. The diagnosis reads some names: those must be here.

/// Names apart by white space.
pub struct Names(&'static str);

impl Names {
    pub fn has(&self, name: &str) -> bool {
        self.0.split_ascii_whitespace().any(|known| known == name)
    }

    /// The longest of them that `name` starts with, and the rest of it.
    pub fn start_of<'a>(&self, name: &'a str) -> Option<(&'a str, &'a str)> {
        let fitting = self
            .0
            .split_ascii_whitespace()
            .filter(|known| name.starts_with(known));
        Some(name.split_at(fitting.map(str::len).max()?))
    }
}

pub const NAMESPACES: Names =
    Names("default kube-node-lease kube-public kube-system openshift-dns");

/// Those of the API server's Service and of DNS's.
pub const PORTS: Names = Names("dns dns-tcp https metrics tcp-53 udp-53");

pub const INTERFACES: Names = Names(
    "antrea-gw0 br-ex br-int cbr0 cilium_geneve cilium_host cilium_net cilium_vxlan cilium_wg0 cni0
    docker0 flannel-v6.1 flannel-wg flannel-wg-v6 flannel.1 genev_sys_6081 gre0 gretap0 erspan0 ip6tnl0
    kube-bridge kube-dummy-if kube-ipvs0 lo nodelocaldns ovn-k8s-mp0 ovs-system sit0 tunl0
    vxlan-v6.calico vxlan.calico wireguard.cali",
);

/// The kernel and udev put a small number after these.
pub const NUMBERED_INTERFACES: Names = Names("bond eno ens eth");

/// Plugins put an id after these, and their rules match on them.
pub const INTERFACE_PREFIXES: Names = Names("azv br- cali eni gke lxc tap veth");

pub const TABLES: Names = Names(
    "calico docker-bridges filter firewalld kube-network-policies kube-proxy kindnet-network-policies
    cni_hostport crio-hostports mangle nat raw security talos",
);

pub const CHAINS: Names = Names(
    "FORWARD INPUT OUTPUT POSTROUTING PREROUTING

    KUBE-EXTERNAL-SERVICES KUBE-FIREWALL KUBE-FORWARD KUBE-IPTABLES-HINT KUBE-IPVS-FILTER
    KUBE-IPVS-OUT-FILTER KUBE-KUBELET-CANARY KUBE-LOAD-BALANCER KUBE-MARK-DROP KUBE-MARK-MASQ
    KUBE-NODE-PORT KUBE-NODEPORTS KUBE-POSTROUTING KUBE-PROXY-CANARY KUBE-PROXY-FIREWALL KUBE-SERVICES
    KUBE-SOURCE-RANGES-FIREWALL

    cluster-ips-check endpoints-check filter-forward filter-input filter-output filter-output-post-dnat
    filter-output-pre-dnat filter-prerouting filter-prerouting-pre-dnat firewall-check
    mark-for-masquerade masquerading nat-output nat-postrouting nat-prerouting
    nodeport-endpoints-check reject-chain service-endpoints-check services

    AZURE-NPM AZURE-NPM-ACCEPT AZURE-NPM-EGRESS AZURE-NPM-INGRESS CILIUM_FORWARD CILIUM_INPUT
    CILIUM_OUTPUT CILIUM_POST_nat CILIUM_PRE_nat CNI-ADMIN CNI-FORWARD CNI-HOSTPORT-DNAT
    CNI-HOSTPORT-MASQ CNI-HOSTPORT-SETMARK DOCKER DOCKER-BRIDGE DOCKER-CT DOCKER-FORWARD
    DOCKER-ISOLATION-STAGE-1 DOCKER-ISOLATION-STAGE-2 DOCKER-USER FLANNEL-FWD FLANNEL-POSTRTG
    ISTIO_INBOUND ISTIO_IN_REDIRECT ISTIO_OUTPUT ISTIO_REDIRECT KUBE-NWPLCY-DEFAULT KUBE-ROUTER-FORWARD KUBE-HOSTPORTS
    KUBE-ROUTER-INPUT KUBE-ROUTER-OUTPUT WEAVE-NPC WEAVE-NPC-DEFAULT WEAVE-NPC-EGRESS WEAVE-NPC-INGRESS
    cali-FORWARD cali-INPUT cali-OUTPUT cali-POSTROUTING cali-PREROUTING cali-from-wl-dispatch
    cali-to-wl-dispatch",
);

/// Software puts a hash or an object's name after these.
pub const CHAIN_PREFIXES: Names = Names(
    "AZURE-NPM- AZURE-NPM-EGRESS- AZURE-NPM-INGRESS- CILIUM_ CNI- CNI-DN- DOCKER- FLANNEL- ISTIO_ KUBE-
    KUBE-EXT- KUBE-FW- KUBE-NWPLCY- KUBE-POD-FW- KUBE-ROUTER- KUBE-SEP- KUBE-SVC- KUBE-SVL- KUBE-XLB-
    WEAVE-NPC- WEAVE-NPC-EGRESS- CRIO-HP- KUBE-HP- cali-fh- cali-fhfw- cali-from- cali-th- cali-thfw- cali-to- filter-cali-fh-
    filter-cali-fhfw- filter-cali-from- filter-cali-th- filter-cali-thfw- filter-cali-to-
    cali- cali-fw- cali-pi- cali-po- cali-pri- cali-pro- cali-tw- f2b-
    filter-cali- filter-cali-fw- filter-cali-pi- filter-cali-po- filter-cali-pri- filter-cali-pro-
    filter-cali-tw- ufw- ufw6-",
);

/// What kube-proxy's nftables mode calls the chains and sets of one Service.
pub const SERVICE_CHAIN_KINDS: Names = Names("affinity endpoint external firewall local service");

/// iptables lets no chain have the name of one of these.
pub const TARGETS: Names = Names(
    "ACCEPT AUDIT CHECKSUM CLASSIFY CONNMARK CT DNAT DROP DSCP HL LOG MARK MASQUERADE NETMAP NFLOG
    NFQUEUE NOTRACK QUEUE REDIRECT REJECT RETURN SET SNAT TCPMSS TEE TOS TPROXY TRACE TTL",
);

pub const SETS: Names = Names(
    "KUBE-CLUSTER-IP KUBE-EXTERNAL-IP KUBE-HEALTH-CHECK-NODE-PORT KUBE-IPVS-IPS KUBE-LOAD-BALANCER
    KUBE-LOOP-BACK KUBE-NODE-PORT-TCP KUBE-NODE-PORT-UDP cluster-ips firewall-ips no-endpoint-nodeports
    no-endpoint-services nodeport-ips service-ips service-nodeports",
);

/// As the kernel cuts them.
pub const PROGRAMS: Names = Names(
    "cil_from_contai cil_from_host cil_from_netdev cil_from_overla cil_to_containe cil_to_host
    cil_to_netdev cil_to_overlay cil_xdp_entry",
);

pub const PATHS: Names = Names(
    "/dev/null /etc/kubernetes/kubelet.yaml /etc/rancher/k3s/config.yaml /etc/rancher/rke2/config.yaml
    /etc/resolv.conf /proc/config.gz /run/systemd/resolve/resolv.conf
    /run/systemd/resolve/stub-resolv.conf /var/lib/kubelet/config.yaml /var/lib/kubelet/kubelet.conf
    /var/log/pods",
);

/// What distributions add to a kernel's version. Whoever builds one can add anything.
pub const KERNEL_FLAVOURS: Names = Names(
    "aarch amd amzn arm aws azure bpo cloud deb el fc flatcar gcp generic gke oracle rc rt talos x",
);

/// Templates, as [`recognise`](tracer_model::text::recognise) takes them.
pub const COMMENTS: &[&str] = &[
    "Drop traffic to unallocated ClusterIPs",
    "Reject traffic to invalid ports of ClusterIPs",
    "block incoming localnet connections",
    "kubernetes externally-visible service portals",
    "kubernetes forwarding conntrack rule",
    "kubernetes forwarding rules",
    "kubernetes health check service ports",
    "kubernetes load balancer firewall",
    "kubernetes postrouting rules",
    "kubernetes service nodeports; NOTE: this must be the last rule in this chain",
    "kubernetes service portals",
    "kubernetes service traffic requiring SNAT",
    "masquerade traffic for {service} external destinations",
    "nettrace-tcp-{number}",
    "nettrace-udp-{number}",
    "rule to REJECT traffic destined for POD name:{label} namespace: {namespace}",
    "{host} reject",
    "{service}",
    "{service} -> {address}",
    "{service} cluster IP",
    "{service} external IP",
    "{service} has no endpoints",
    "{service} has no local endpoints",
    "{service} loadbalancer IP",
];

pub const LOG_LINES: &[&str] = &[
    "[ERROR] plugin/errors: {number} {dns} {label}: read udp {address}->{address}: i/o timeout",
    "[ERROR] plugin/errors: {number} {dns} {label}: read udp {address}->{address}: read: connection refused",
    "[FATAL] plugin/loop: Loop ({address} -> {quote}) detected for zone {quote}",
    "[INFO] plugin/ready: Plugins not ready: \"kubernetes\"",
    "[INFO] plugin/ready: Still waiting on: \"kubernetes\"",
    "[WARNING] plugin/kubernetes: starting server with unsynced Kubernetes API",
];
