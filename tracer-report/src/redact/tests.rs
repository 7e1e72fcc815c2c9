use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use tracer_diagnose::report::Status;

use super::*;

#[test]
fn subnets_keep_their_members_and_nothing_stands_for_itself() {
    let (addresses, mut random) = (Addresses::default(), fastrand::Rng::with_seed(5));
    let seeds = [
        "10.244.1.4",
        "192.168.7.9",
        "8.8.8.8",
        "fd00:10:96::a",
        "2001:db8:0:1f::b",
    ];
    for seed in seeds.map(|text| text.parse::<IpAddr>().unwrap()) {
        assert_ne!(addresses.address(seed), seed);
        for _ in 0..2000 {
            let other: IpAddr = match seed {
                IpAddr::V4(v4) => (v4.to_bits() ^ random.u32(..) >> random.u32(..32))
                    .to_be_bytes()
                    .into(),
                IpAddr::V6(v6) => (v6.to_bits() ^ random.u128(..) >> random.u32(..128))
                    .to_be_bytes()
                    .into(),
            };
            let length = random.u8(..=IpNet::from(seed).max_prefix_len());
            let subnet = IpNet::new_assert(seed, length).trunc();
            let stand_in = IpNet::new_assert(addresses.with_length(subnet.addr(), length), length);
            assert_eq!(
                subnet.contains(&other),
                stand_in.contains(&addresses.address(other)),
                "{other} and {subnet}"
            );
        }
    }
}

#[test]
fn what_is_the_same_on_every_machine_stays() {
    for text in [
        "127.0.0.53:53 169.254.20.10 0.0.0.0/0 ::/0 [::1]:53 fe80::/64 10.0.0.0/8",
        "kubernetes.default.svc.cluster.local.",
        "-A KUBE-SERVICES -i eth0 -m mark --mark 0x4000/0x4000 -m statistic --probability 0.33333333349",
        "udp dport 30000-32767 ct state invalid meta mark set 0x00004000 drop",
    ] {
        assert_eq!(Redactor::default().name(text), text);
    }
}

#[test]
fn an_address_has_one_stand_in_however_it_is_spelt() {
    let mut redactor = Redactor::default();
    let (v4, v6) = (
        redactor.name("10.244.1.5"),
        redactor.name("fd00:10:f4:1::5"),
    );
    for (text, wanted) in [
        ("ip-10-244-1-5", format!("ip-{}", v4.replace('.', "-"))),
        ("to10.244.1.5:80", format!("to{v4}:80")),
        ("::ffff:10.244.1.5", format!("::ffff:{v4}")),
        ("[fd00:10:f4:1:0:0:0:5]:53", format!("[{v6}]:53")),
        (
            "dns__fd00.10.f4.1..5/53",
            format!("dns__{}/53", v6.replace(':', ".")),
        ),
    ] {
        assert_eq!(redactor.name(text), wanted);
    }
}

#[test]
fn names_and_addresses_in_disguise_are_replaced() {
    let mut redactor = Redactor::default();
    for (text, wanted) in [
        ("shop/cart:http", "anon1/anon2:http"),
        ("CART.Shop.svc", "ANON2.Anon1.svc"),
        ("127.1.244.10.in-addr.arpa.", "anon3.in-addr.arpa."),
        ("5.0.a.f.ip6.arpa.", "anon4.ip6.arpa."),
        ("@nh,96,32 0xaf40105", "@nh,96,32 anon5"),
        ("\\208\\191.магазин", "\\anon6\\anon7.anon8"),
        (
            "veth3fa2 node-4711 123456789012",
            "vethanon9 node-anon10 anon11",
        ),
    ] {
        assert_eq!(redactor.name(text), wanted);
    }
    assert!(redactor.name("3c:ec:ef:10:20:30").starts_with("02:"));
}

#[test]
fn a_sentence_keeps_its_english_but_not_a_name_that_is_english() {
    let (mut redactor, note) = (
        Redactor::default(),
        "Picked another to probe from; acme.example",
    );
    assert_eq!(
        redactor.sentence(note),
        "Picked another to probe from; anon1.anon2"
    );
    assert_eq!(redactor.name("default/another"), "default/anon3");
    assert!(redactor.sentence(note).starts_with("Picked anon3 to"));
}

#[test]
fn a_field_that_is_new_is_redacted_and_its_type_survives() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Novel {
        Unheard,
        Of {
            owners: BTreeMap<String, Option<String>>,
        },
    }
    let of = |key: &str, value: &str| Novel::Of {
        owners: [(key.to_owned(), Some(value.to_owned()))].into(),
    };
    let redacted = Redactor::default().value(&[Novel::Unheard, of("acme", "payroll")]);
    assert_eq!(redacted.unwrap(), [Novel::Unheard, of("anon1", "anon2")]);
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
fn any_text_can_be_redacted() {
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
        "é",
        "0x",
        " ",
        "veth",
        ".ip6.arpa",
    ];
    let (mut redactor, mut random) = (Redactor::default(), fastrand::Rng::with_seed(7));
    for _ in 0..5000 {
        let text: String = (0..12).flat_map(|_| random.choice(pieces)).collect();
        assert!(redactor.sentence(&text).is_ascii(), "{text}");
    }
}
