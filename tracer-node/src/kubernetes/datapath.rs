//! Agents that can serve Services in kube-proxy's place.

use tracer_model::text::Term;

use super::program::Program;
use crate::host::{Process, Root};

pub fn find(root: &Root, on_node: &[&Process]) -> Option<Term> {
    let name = on_node
        .iter()
        .find_map(|process| match process.name.as_str() {
            "cilium-agent" => Some("Cilium"),
            "antrea-agent" => Some("Antrea"),
            "ovnkube" => Some("OVN-Kubernetes"),
            "kube-ovn-daemon" => Some("Kube-OVN"),
            "kube-router" if proxies_services(&Program::of(process)?) => Some("kube-router"),
            "calico-node" if has_calico_service_maps(root) => Some("Calico eBPF"),
            _ => None,
        });
    name.map(Term::from)
}

/// kube-router often runs for routes or policies alone.
fn proxies_services(kube_router: &Program) -> bool {
    !matches!(
        kube_router.flags.get("run-service-proxy"),
        Some("false" | "0")
    )
}

fn has_calico_service_maps(root: &Root) -> bool {
    let maps = root.list("/sys/fs/bpf/tc/globals");
    let is_frontend = |map: &String| map.starts_with("cali_") && map.contains("_nat_fe");
    maps.iter().any(is_frontend)
}

#[cfg(test)]
mod tests {
    use super::super::fixture::Files;
    use super::*;

    #[test]
    fn calico_counts_only_with_its_ebpf_datapath() {
        let files = Files::new();
        let calico = Process {
            pid: 0,
            name: "calico-node".into(),
            netns: 1,
        };
        assert_eq!(find(&files.root, &[&calico]), None);
        files.write("/sys/fs/bpf/tc/globals/cali_v4_nat_fe3", "");
        assert_eq!(find(&files.root, &[&calico]).unwrap(), "Calico eBPF");
        assert_eq!(find(&files.root, &[]), None);
    }

    #[test]
    fn kube_router_counts_unless_its_proxy_is_off() {
        let files = Files::new();
        assert!(proxies_services(&files.program("--run-router=true")));
        assert!(!proxies_services(
            &files.program("--run-service-proxy=false")
        ));
    }
}
