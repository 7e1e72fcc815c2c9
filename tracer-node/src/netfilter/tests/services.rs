use tracer_model::netfilter::{Ipvs, ProxyMode, Ruleset, Services};

use super::ruleset;

fn services(recording: &str) -> Services {
    Services::of(&ruleset(recording), &Ipvs::default())
}

fn listing(services: &Services) -> Vec<String> {
    let ports = services.ports.iter().map(|port| {
        let [name, port_name] =
            [port.name.as_deref(), port.port_name.as_deref()].map(|name| name.unwrap_or("-"));
        let kind = if port.is_cluster_ip {
            "cluster"
        } else {
            "external"
        };
        format!(
            "{name}:{port_name} {kind} {}/{} {:?} {:?}",
            port.address, port.protocol, port.endpoints, port.refusal
        )
    });
    let node_ports = services.node_ports.iter().map(|port| {
        let name = port.name.as_deref().unwrap_or("-");
        format!(
            "{name} {} {}/{} {:?} {:?}",
            port.family, port.port, port.protocol, port.endpoints, port.refusal
        )
    });
    ports.chain(node_ports).collect()
}

fn ipvs() -> Ipvs {
    let services = "IP Virtual Server version 1.2.1 (size=4096)
Prot LocalAddress:Port Scheduler Flags
  -> RemoteAddress:Port Forward Weight ActiveConn InActConn
UDP  0A60000A:0035 rr
  -> 0AF40102:0035      Masq    1      0          0
  -> 0AF40103:0035      Masq    0      0          1
FWM  00000001 rr
  -> 0AF40109:0035      Masq    1      0          0
TCP  AC1E000B:7580 rr
TCP  [fd00:0096:0000:0000:0000:0000:0000:0020]:0050 rr persistent 2700000 00000080
  -> [fd00:0244:0000:0000:0000:0000:0000:0005]:1F90      Masq    0      0          0";
    let connections =
        "Pro FromIP   FPrt ToIP     TPrt DestIP   DPrt State       Expires PEName PEData
UDP 0AF40104 A03E 0A60000A 0035 0AF40103 0035 UDP             290
UDP 0AF40104 0000 0A60000A 0035 0AF40103 0035 NONE            290
TCP 0AF40104 A03F 0A60000A 0035 0AF40103 0035 ESTABLISHED     290";
    crate::netfilter::ipvs::parse(
        services.lines().map(String::from),
        connections.lines().map(String::from),
    )
}

#[test]
fn every_backend_gives_the_same_services() {
    let modes = [
        ("nft", ProxyMode::Nftables),
        ("iptables-nft", ProxyMode::IptablesNft),
        ("iptables-legacy", ProxyMode::IptablesLegacy),
    ];
    for (backend, mode) in modes {
        let services = services(&format!("kube-proxy.{backend}"));
        assert_eq!(services.mode, Some(mode));
        assert_eq!(
            listing(&services),
            [
                "default/kubernetes:https cluster 10.96.0.1:443/tcp [172.30.0.10:6443] None",
                "kube-system/kube-dns:dns cluster 10.96.0.10:53/udp [10.244.1.2:53] None",
                "kube-system/kube-dns:dns-tcp cluster 10.96.0.10:53/tcp [10.244.1.2:53] None",
                "default/web:http cluster 10.96.0.20:80/tcp [10.244.1.4:8080, 10.244.2.3:8080] None",
                "default/empty:udp cluster 10.96.0.30:53/udp [] Some(NoEndpoints)",
                "default/empty:http cluster 10.96.0.30:80/tcp [] Some(NoEndpoints)",
                "default/web-np:http cluster 10.96.0.40:80/tcp [10.244.1.4:8080, 10.244.2.3:8080] None",
                "default/web-np ip 30080/tcp [10.244.1.4:8080, 10.244.2.3:8080] None",
            ]
        );
        assert_eq!(format!("{:?}", services.pod_ranges), "[10.244.0.0/16]");
        let scope = format!(
            "{:?} {:?} {}",
            services.service_ranges, services.node_port_addresses, services.node_ports_on_loopback
        );
        let is_native = mode == ProxyMode::Nftables;
        assert_eq!(
            scope,
            if is_native {
                "[10.96.0.0/16] Some([172.30.0.11/32]) false"
            } else {
                "[] None true"
            }
        );
    }
}

#[test]
fn local_policies_affinity_and_bare_endpoints_are_understood() {
    for backend in ["nft", "ip6tables-nft", "ip6tables-legacy"] {
        let services = services(&format!("policies.{backend}"));
        assert_eq!(
            listing(&services),
            [
                "shop/cart:- external [2001:db8::1]:80/tcp [[fd00:244::5]:80] Some(NoLocalEndpoints)",
                "kube-system/kube-dns:dns cluster [fd00:96::10]:53/udp [[fd00:244::2]:53, [fd00:244::3]:5353] None",
                "shop/cart:- cluster [fd00:96::20]:80/tcp [[fd00:244::5]:80] None",
                "shop/agent:http cluster [fd00:96::30]:80/tcp [] Some(NoLocalEndpoints)",
                "shop/cart ip6 30080/tcp [[fd00:244::5]:80] Some(NoLocalEndpoints)",
            ],
            "{backend}"
        );
        assert_eq!(format!("{:?}", services.pod_ranges), "[fd00:244::/56]");
        assert_eq!(
            (
                services.node_port_addresses,
                services.node_ports_on_loopback
            ),
            (None, false)
        );
    }
    assert_eq!(
        format!("{:?}", services("policies.nft").service_ranges),
        "[fd00:96::/112, fd00:97::/112]"
    );
}

#[test]
fn firewalls_and_empty_chains_are_no_service_rules() {
    assert_eq!(services("firewall.nft"), Services::default());
    assert_eq!(services("firewall.iptables-legacy"), Services::default());
    let mut never_synced = ruleset("kube-proxy.iptables-nft");
    let chains = never_synced
        .tables
        .iter_mut()
        .flat_map(|table| &mut table.chains);
    chains
        .filter(|(name, _)| name.starts_with("KUBE-") && *name != "KUBE-FIREWALL")
        .for_each(|(_, chain)| chain.rules.clear());
    assert_eq!(
        Services::of(&never_synced, &Ipvs::default()),
        Services::default()
    );
}

#[test]
fn the_fuller_backend_wins_over_a_leftover() {
    let tables = ["policies.nft", "kube-proxy.iptables-legacy"]
        .into_iter()
        .flat_map(|name| ruleset(name).tables);
    let services = Services::of(
        &Ruleset {
            tables: tables.collect(),
            ..Ruleset::default()
        },
        &Ipvs::default(),
    );
    assert_eq!(
        (services.mode, services.ports.len()),
        (Some(ProxyMode::IptablesLegacy), 11)
    );
}

#[test]
fn ipvs_leaves_out_drained_destinations() {
    let ipvs = ipvs();
    assert_eq!(
        format!("{:?}", ipvs.connections),
        "[Pin { client: 10.244.1.4:41022, service: 10.96.0.10:53, backend: 10.244.1.3:53 }]"
    );
    let services = Services::of(&Ruleset::default(), &ipvs);
    assert_eq!(services.mode, Some(ProxyMode::Ipvs));
    assert_eq!(
        listing(&services),
        [
            "-:- cluster 10.96.0.10:53/udp [10.244.1.2:53] None",
            "-:- external 172.30.0.11:30080/tcp [] Some(NoEndpoints)",
            "-:- cluster [fd00:96::20]:80/tcp [] Some(NoEndpoints)",
        ]
    );
}

#[test]
fn ipvs_beside_another_mode_is_not_kube_proxys() {
    assert_eq!(
        Services::of(&ruleset("kube-proxy.nft"), &ipvs()),
        services("kube-proxy.nft")
    );
}

#[test]
fn a_shared_map_gives_each_service_its_own_endpoints_or_none() {
    assert_eq!(
        listing(&services("shared-maps.nft")),
        [
            "-:- cluster 10.96.0.10:53/udp [10.244.1.2:53] None",
            "-:- cluster 10.96.0.10:53/tcp [10.244.1.3:53] None",
            "-:- cluster 10.96.0.20:80/tcp [10.244.1.5:8080, 10.244.2.5:8080] None",
            "-:- cluster 10.96.0.21:80/tcp [10.244.1.6:8080] None",
            "-:- cluster 10.96.0.22:80/tcp [10.244.3.2:80, 10.244.3.3:80] None",
            "-:- cluster 10.96.0.23:80/tcp [] None",
            "-:- cluster 10.96.0.24:80/tcp [10.244.5.1:80] None",
            "-:- cluster 10.96.0.25:80/tcp [10.244.5.2:80] None",
            "- ip 30080/tcp [] None",
        ]
    );
}
