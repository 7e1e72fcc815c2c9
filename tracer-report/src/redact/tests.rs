use std::net::IpAddr;

use ipnet::IpNet;
use tracer_diagnose::report::Status;
use tracer_model::net::is_private;
use tracer_model::node::{Node, ResolvConf};
use tracer_model::text::{HostName, Kind, StandIns};

use super::*;

fn redacted(kind: Kind, names: &[&str]) -> Vec<String> {
    let mut redactor = Redactor::default();
    names.iter().map(|name| redactor.name(kind, name)).collect()
}

fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn subnets_keep_their_members_and_nothing_stands_for_itself() {
    let (mut addresses, mut random) = (Addresses::default(), fastrand::Rng::with_seed(5));
    for seed in [
        "10.244.1.4",
        "192.168.7.9",
        "8.8.8.8",
        "fd00:10:96::a",
        "2001:db8:0:1f::b",
    ]
    .map(address)
    {
        assert_ne!(addresses.address(seed), seed);
        for _ in 0..2000 {
            let (other, shortest): (IpAddr, _) = match seed {
                IpAddr::V4(v4) => (
                    (v4.to_bits() ^ random.u32(..) >> random.u32(..32))
                        .to_be_bytes()
                        .into(),
                    if v4.octets()[0] == 192 { 16 } else { 8 },
                ),
                IpAddr::V6(v6) => (
                    (v6.to_bits() ^ random.u128(..) >> random.u32(..128))
                        .to_be_bytes()
                        .into(),
                    0,
                ),
            };
            let length = random.u8(shortest..=IpNet::from(seed).max_prefix_len());
            let subnet = IpNet::new_assert(seed, length).trunc();
            assert_eq!(
                subnet.contains(&other),
                addresses.range(subnet).contains(&addresses.address(other)),
                "{other} and {subnet}"
            );
        }
    }
}

#[test]
fn every_bit_of_a_public_address_is_replaced_and_it_stays_public() {
    let bits = |address| match address {
        IpAddr::V4(v4) => u128::from(v4.to_bits()),
        IpAddr::V6(v6) => v6.to_bits(),
    };
    // IPv6's first three bits are what makes it a public address.
    for (real, free) in [
        ("11.22.33.44", 32),
        ("172.217.0.1", 32),
        ("192.169.0.1", 32),
        ("2001:db8::1", 125),
    ] {
        let stand_ins =
            Vec::from_iter((0..200).map(|_| Addresses::default().address(address(real))));
        assert!(
            stand_ins
                .iter()
                .all(|one| !is_private(*one) && !one.is_multicast())
        );
        for bit in 0..free {
            let ones = stand_ins
                .iter()
                .filter(|one| bits(**one) >> bit & 1 == 1)
                .count();
            assert!(
                (40..=160).contains(&ones),
                "bit {bit} of {real} was set {ones} times"
            );
        }
    }
}

#[test]
fn what_kubernetes_netfilter_and_plugins_fix_stays() {
    for (kind, name) in [
        (Kind::Address, "169.254.20.10"),
        (Kind::Range, "128.0.0.0/1"),
        (Kind::Range, "10.0.0.0/8"),
        (Kind::Dns, "kubernetes.default.svc.cluster.local."),
        (
            Kind::Dns,
            "kubernetes.default.svc.cluster.local.default.svc.cluster.local.",
        ),
        (Kind::Dns, "kubernetes.default"),
        (Kind::Service, "kube-system/kube-dns"),
        (Kind::Interface, "eth0"),
        (Kind::Release, "6.12.43+deb12-cloud-amd64"),
        (Kind::Release, "5.14.0-427.el9_4.x86_64"),
        (Kind::Sysctl, "net/ipv4/conf/flannel.1/rp_filter"),
        (Kind::Comment, "kube-system/kube-dns:dns-tcp cluster IP"),
        (
            Kind::Log,
            "[INFO] plugin/ready: Still waiting on: \"kubernetes\"",
        ),
        (
            Kind::Rule,
            "-A KUBE-SERVICES -i cali+ -m mark --mark 0x4000/0x4000 -m statistic --probability 0.33333333349 -j DROP",
        ),
        (
            Kind::Rule,
            "ip daddr @cluster-ips udp dport 30000-32767 ct state invalid,new meta mark set 0x00004000 jump services",
        ),
    ] {
        assert_eq!(redacted(kind, &[name]), [name]);
    }
}

#[test]
fn a_fixed_name_stays_only_whole_and_for_its_own_kind() {
    for (kind, name, wanted) in [
        (Kind::Table, "mesh", "anon1"),
        (Kind::Table, "kube-system", "anon1"),
        (Kind::Table, "filter2", "anon1"),
        (Kind::Chain, "filter", "anon1"),
        (Kind::Chain, "KUBE-SERVICES-ACME", "KUBE-anon1"),
        (Kind::Service, "default/api", "default/anon1"),
        (Kind::Service, "shop/kubernetes", "anon1/anon2"),
        (Kind::Host, "default/kubernetes", "default/anon1"),
        (Kind::Host, "a", "anon1"),
        (Kind::Interface, "ethernet", "anon1"),
        (Kind::Interface, "veth3fa2", "vethanon1"),
        (
            Kind::Dns,
            "svc.cluster.svc.cluster.local.",
            "anon1.anon2.svc.cluster.local.",
        ),
        (Kind::Dns, "www.default.local", "anon1.anon2.anon3"),
        (Kind::Dns, "5.1.244.10.in-addr.arpa.", "anon1.in-addr.arpa."),
        (Kind::Release, "6.1.0-acme-amd64", "6.1.0-anon1"),
        (
            Kind::Sysctl,
            "net.ipv4.conf.mesh.rp_filter",
            "net.ipv4.conf.anon1.rp_filter",
        ),
        (
            Kind::Comment,
            "allow the kubernetes service portals",
            "anon1",
        ),
        (Kind::Log, "the server is not ready", "anon1"),
    ] {
        assert_eq!(redacted(kind, &[name]), [wanted], "{name}");
    }
}

#[test]
fn a_name_in_a_rule_is_known_by_its_place() {
    for (rule, wanted) in [
        (
            "iifname { \"tcp\", \"udp*\" } jump drop",
            "iifname { \"anon1\", \"anon2-*\" } jump anon3",
        ),
        (
            "ip saddr @accept drop comment \"a \" drop\"",
            "ip saddr @anon1 drop comment \"anon2\"",
        ),
        (
            "ct state vmap { new : goto jump, invalid : drop }",
            "ct state vmap { new : goto anon1, invalid : drop }",
        ),
        (
            "log prefix \"drop \" counter name \"eth0\"",
            "log prefix \"anon1\" counter name \"anon2\"",
        ),
        (
            "-A mark -i tcp -m comment --comment drop -j log",
            "-A anon1 -i anon2 -m comment --comment anon3 -j anon4",
        ),
        (
            "-A INPUT -m set --match-set src src -j LOG --log-prefix \"a \\\" drop\"",
            "-A INPUT -m set --match-set anon1 src -j LOG --log-prefix \"anon2\"",
        ),
        ("@nh,96,16 0xac16 accept", "@nh,96,16 anon1 accept"),
        (
            "ether saddr 0x3cecef102030 meta skuid 123456789012",
            "ether saddr anon1 meta skuid anon2",
        ),
    ] {
        assert_eq!(redacted(Kind::Rule, &[rule]), [wanted]);
    }
}

#[test]
fn a_service_and_an_address_have_one_stand_in_wherever_they_stand() {
    let mut redactor = Redactor::default();
    let (v4, v6) = (
        redactor.address(address("10.244.1.5")),
        redactor.address(address("fd00:10::5")),
    );
    let dotted = v6.to_string().replace(':', ".");
    for (kind, name, wanted) in [
        (Kind::Service, "shop/cart", "anon1/anon2".to_owned()),
        (
            Kind::Dns,
            "CART.Shop.svc.cluster.local",
            "anon2.anon1.svc.cluster.local".to_owned(),
        ),
        (
            Kind::Comment,
            "shop/cart:web -> 10.244.1.5:80",
            format!("anon1/anon2:anon3 -> {v4}:80"),
        ),
        (
            Kind::Chain,
            "endpoint-AHN7CUJY-shop/cart/tcp/web__fd00.10..5/80",
            format!("endpoint-anon4-anon1/anon2/tcp/anon3__{dotted}/80"),
        ),
        (
            Kind::Rule,
            "dnat to [fd00:10::5]:80 ip saddr 10.244.1.5-10.244.1.5",
            format!("dnat to [{v6}]:80 ip saddr {v4}-{v4}"),
        ),
        (Kind::Host, "::ffff:10.244.1.5", format!("::ffff:{v4}")),
    ] {
        assert_eq!(redactor.name(kind, name), wanted);
    }
}

#[test]
fn a_name_comes_out_the_same_with_a_search_suffix() {
    let (mut redactor, mut node) = (Redactor::default(), Node::default());
    let search = ["shop.svc.corp.test", "svc.corp.test", "corp.test", "lan"];
    node.host.resolv_conf = Some(ResolvConf::parse(&format!("search {}\n", search.join(" "))));
    redactor.record(&Record::Node(node.into()));
    for typed in [
        "web",
        "web.default",
        "web.shop.svc",
        "kubernetes.default",
        "web.shop.svc.corp.test",
    ] {
        // That would read as a name in a namespace called `svc`, which must not stay.
        let is_ambiguous = |suffix: &&str| typed.ends_with(".svc") && suffix.starts_with("svc.");
        for suffix in search.into_iter().filter(|suffix| !is_ambiguous(suffix)) {
            let [name, ending, whole] = [typed, suffix, &format!("{typed}.{suffix}")]
                .map(|it| redactor.name(Kind::Dns, it));
            assert_eq!(whole, format!("{name}.{ending}"), "{typed} and {suffix}");
        }
    }
    assert!(redactor.name(Kind::Dns, search[0]).contains(".svc."));
}

#[test]
fn our_own_words_stay_beside_a_name_that_is_one_of_them() {
    let sentence = text!("the client's own version, on {}", HostName::from("client"));
    assert_eq!(
        sentence.redacted(&mut Redactor::default()).to_string(),
        "the client's own version, on anon1"
    );
}

#[test]
fn a_capture_that_replays_otherwise_is_an_error() {
    let with = |status| Report {
        status,
        ..Report::default()
    };
    assert!(check(&with(Status::Broken), &with(Status::Broken)).is_ok());
    let error = check(&with(Status::Broken), &with(Status::Healthy)).unwrap_err();
    assert!(error.to_string().contains("replays as [healthy]"));
}

#[test]
fn any_text_of_any_kind_can_be_redacted() {
    let pieces = [
        "1",
        "10",
        "fd",
        ".",
        ":",
        "::",
        "-",
        "/",
        "\\",
        "\"",
        "é",
        "0x",
        " ",
        "veth",
        ".ip6.arpa",
        "svc",
        "cluster.local",
        "jump ",
        "@",
        "service-",
        "/tcp",
        "__",
        "comment ",
    ];
    let kinds = [
        Kind::Rule,
        Kind::Dns,
        Kind::Chain,
        Kind::Set,
        Kind::Service,
        Kind::Comment,
        Kind::Log,
        Kind::Interface,
        Kind::Release,
    ];
    let (mut redactor, mut random) = (Redactor::default(), fastrand::Rng::with_seed(7));
    for _ in 0..3000 {
        let text: String = (0..10).flat_map(|_| random.choice(pieces)).collect();
        for kind in kinds {
            assert!(redactor.name(kind, &text).is_ascii(), "{kind:?}: {text}");
        }
    }
}
