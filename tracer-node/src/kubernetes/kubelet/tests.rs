use tracer_model::node::{HandedResolvConf, Kubelet};

use super::super::fixture::Files;
use super::super::rancher::Rancher;
use super::read;

const CONFIG: &str = "/var/lib/kubelet/config.yaml";
const K3S_DEFAULTS: &str = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf";

fn node(path: &str, settings: &str) -> Files {
    let files = Files::new();
    files.write(path, format!("kind: KubeletConfiguration\n{settings}\n"));
    files
}

fn stopped(files: &Files) -> Kubelet {
    let rancher = Rancher::find(&files.root, &[]);
    read(&files.root, None, &rancher).0.unwrap()
}

fn running(files: &Files, arguments: &str) -> Kubelet {
    let program = files.program(arguments);
    read(&Files::new().root, Some(program), &None).0.unwrap()
}

fn handed(kubelet: Kubelet) -> HandedResolvConf {
    kubelet.resolv_conf.unwrap()
}

#[test]
fn a_machine_that_has_joined_no_cluster_has_no_kubelet() {
    let files = Files::new();
    files.write(
        "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
        format!("Environment=\"KUBELET_CONFIG_ARGS=--config={CONFIG}\"\n"),
    );
    assert_eq!(read(&files.root, None, &None).0, None);
}

#[test]
fn finds_a_stopped_kubelets_file_in_each_usual_place() {
    for path in super::USUAL_CONFIGS {
        let files = node(path, "clusterDNS: 10.96.0.10\nclusterDomain: corp.test.");
        files.write("/etc/resolv.conf", "  nameserver 127.0.0.53\r\n");
        let kubelet = stopped(&files);
        assert_eq!(kubelet.config_path.as_deref(), Some(path));
        assert_eq!(kubelet.cluster_dns[0].to_string(), "10.96.0.10");
        assert_eq!(kubelet.cluster_domain.as_deref(), Some("corp.test"));
        let file = handed(kubelet);
        assert_eq!(file.set_by.to_string(), "kubelet's default");
        assert!(file.contents.unwrap().nameservers[0].is_loopback());
    }
}

#[test]
fn a_file_is_missing_only_if_nothing_is_there() {
    let files = node(CONFIG, "resolvConf: /run/resolv.conf");
    assert!(!handed(stopped(&files)).exists);
    files.link("/run/resolv.conf", "/run/target");
    assert!(!handed(stopped(&files)).exists);
    files.write("/run/target/inside", "");
    assert_eq!(stopped(&files).problems.len(), 1);
    assert!(handed(stopped(&files)).exists);
}

#[test]
fn flags_beat_drop_ins_which_beat_the_file() {
    let files = node("/k/c.yaml", "resolvConf: r.conf\nclusterDNS: [10.0.0.1]");
    files.write("/d/10.conf", "resolvConf: /ten");
    files.write("/d/20/a.conf", "resolvConf: /twenty");
    files.write("/d/30.conf.bak", "resolvConf: /backup");
    let path = |arguments| handed(running(&files, arguments)).path;
    assert_eq!(path("--config k/c.yaml"), "/k/r.conf");
    assert_eq!(path("--config /k/c.yaml --config-dir=/d"), "/twenty");
    assert_eq!(path("--resolv-conf /flag --config-dir=/d"), "/flag");
    let kubelet = running(&files, "--config=/k/c.yaml --cluster-dns=::1,10.0.0.2");
    assert_eq!(kubelet.cluster_dns.len(), 2);
}

#[test]
fn says_when_a_running_kubelet_has_not_read_an_edit() {
    let files = node("/c.yaml", "resolvConf: /r");
    let set_by = handed(running(&files, "--config=/c.yaml")).set_by;
    assert_eq!(
        set_by.to_string(),
        "resolvConf in /c.yaml (edited since kubelet started)"
    );
}

#[test]
fn a_stopped_kubelet_gets_its_flag_files() {
    let files = node(CONFIG, "resolvConf: /file");
    files.write(
        "/var/lib/kubelet/kubeadm-flags.env",
        "KUBELET_KUBEADM_ARGS=\"--resolv-conf=/kubeadm\"\n",
    );
    assert_eq!(handed(stopped(&files)).path, "/kubeadm");
    files.write(
        "/etc/default/kubelet",
        "KUBELET_EXTRA_ARGS=--resolv-conf=/x",
    );
    assert_eq!(handed(stopped(&files)).path, "/x");
    files.write("/etc/default/kubelet", "ARGS=--resolv-conf=/run/${FILE}");
    assert_eq!(stopped(&files).resolv_conf, None);
}

#[test]
fn names_no_file_when_there_is_none_or_it_cannot_be_known() {
    assert_eq!(stopped(&node(CONFIG, "resolvConf: ''")).resolv_conf, None);
    for broken in ["resolvConf: [", "resolvConf: [/a]", "kind: Config"] {
        let kubelet = stopped(&node(CONFIG, broken));
        assert_eq!(kubelet.resolv_conf, None, "{broken}");
        assert!(kubelet.problems[0].to_string().contains(CONFIG), "{broken}");
    }
    let pod = node(CONFIG, "resolvConf: /run/systemd/resolve/resolv.conf");
    pod.write("/etc/hosts", "# Kubernetes-managed hosts file.\n");
    assert_eq!(stopped(&pod).resolv_conf, None);
}

#[test]
fn k3s_own_choice_of_file_holds_only_while_it_runs() {
    let files = node(K3S_DEFAULTS, "resolvConf: /auto\nclusterDNS: [10.43.0.10]");
    assert_eq!(stopped(&files).resolv_conf, None);
    assert_eq!(stopped(&files).cluster_dns.len(), 1);
    let k3s = Rancher::find(&files.root, &[files.program("k3s server")]);
    let kubelet = read(&files.root, None, &k3s).0.unwrap();
    assert_eq!(handed(kubelet).path, "/auto");
    files.write("/etc/rancher/k3s/config.yaml", "resolv-conf: /chosen");
    assert_eq!(handed(stopped(&files)).path, "/chosen");
}

#[test]
fn only_a_file_that_kubelet_would_refuse_is_flawed() {
    let flaw = |text| stopped(&node(CONFIG, text)).flaw.map(|flaw| flaw.path);
    for refused in [
        "resolvConf: [",
        "resolvConf: [/a]",
        "clusterDNS: 10.96.0.10",
        "kind: Pod",
    ] {
        assert_eq!(flaw(refused).as_deref(), Some(CONFIG), "{refused}");
    }
    for taken in [
        "resolvConf: /a",
        "clusterDNS: [10.96.0.10]",
        "clusterDNS:",
        "kind: Config",
    ] {
        assert_eq!(flaw(taken), None, "{taken}");
    }
}
