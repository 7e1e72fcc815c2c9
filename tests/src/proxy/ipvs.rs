//! kube-proxy's IPVS mode, for cluster IPs. Only guests have the modules for it.

use anyhow::Result;

use super::iptables::{Tables, comment};
use super::{Protocol, View};
use crate::host::Host;

const DEVICE: &str = "kube-ipvs0";

pub(super) fn sync(view: &View, node: &Host) -> Result<()> {
    let prefix = view.family.pick("KUBE", "KUBE-6");
    let (ports, addresses) = (format!("{prefix}-CLUSTER-IP"), format!("{prefix}-IPVS-IPS"));
    let family = view.family.pick("inet", "inet6");
    let mut sets = format!(
        "create {ports} hash:ip,port family {family}\nflush {ports}\n\
         create {addresses} hash:ip family {family}\nflush {addresses}\n"
    );
    let mut links = match node.read(&format!("/sys/class/net/{DEVICE}/ifindex")) {
        Ok(_) => String::new(),
        Err(_) => format!("link add {DEVICE} type dummy\n"),
    };
    let mut servers = String::from("-C\n");
    for service in &view.services {
        let (address, protocol) = (service.address, service.protocol);
        let (ip, port) = (address.ip(), address.port());
        links += &format!("address replace {ip} dev {DEVICE}\n");
        sets += &format!("add {ports} {ip},{protocol}:{port}\nadd {addresses} {ip}\n");
        let flag = if protocol == Protocol::Tcp {
            "-t"
        } else {
            "-u"
        };
        servers += &format!("-A {flag} {address} -s rr\n");
        for endpoint in &service.endpoints {
            servers += &format!("-a {flag} {address} -r {endpoint} -m -w 1\n");
        }
    }
    node.configure(&links)?;
    node.feed("ipset -exist restore", &sets)?;
    node.feed("ipvsadm --restore", &servers)?;
    node.sysctl("net.ipv4.vs.conntrack", "1")?;
    node.sysctl("net.ipv4.vs.expire_nodest_conn", "1")?;

    let mut tables = Tables::with_masquerade_mark();
    let known = format!("-m set --match-set {ports} dst,dst");
    let purpose = comment("Kubernetes service cluster ip + port for masquerade purpose");
    tables.nat.extend([
        format!(
            "KUBE-SERVICES ! -s {} {purpose} {known} -j KUBE-MARK-MASQ",
            view.cluster_range
        ),
        format!("KUBE-SERVICES {known} -j ACCEPT"),
    ]);
    tables.filter.extend([
        format!("INPUT {} -j KUBE-IPVS-FILTER", comment("kubernetes ipvs access filter")),
        format!("KUBE-IPVS-FILTER {known} -j RETURN"),
        format!("KUBE-IPVS-FILTER -m conntrack --ctstate NEW -m set --match-set {addresses} dst -j REJECT"),
    ]);
    tables.restore(view, node)
}
