use super::*;

fn parsed(text: &str) -> Filter {
    Filter::parse(text).unwrap().unwrap()
}

#[test]
fn it_is_read_as_tcpdump_reads_it() {
    for (typed, meant) in [
        ("tcp", "tcp"),
        ("  TCP\tPort 80\r\n", "tcp and port 80"),
        (
            "udp dst port 53 or 123",
            "(udp and dst port 53) or (udp and dst port 123)",
        ),
        (
            "port 80 or port 443 and tcp",
            "(port 80 or port 443) and tcp",
        ),
        (
            "not port 22 and not 10250",
            "not port 22 and not port 10250",
        ),
        (
            "!(src 10.0.0.1||dst net fd00::/64)&&udp",
            "not (src host 10.0.0.1 or dst net fd00::/64) and udp",
        ),
        ("not not host ::ffff:10.0.0.1", "host 10.0.0.1"),
        ("net 10.0.0.1", "host 10.0.0.1"),
    ] {
        assert_eq!(Text::from(&parsed(typed)).to_string(), meant);
        assert_eq!(parsed(meant), parsed(typed));
    }
    assert_eq!(Filter::parse(" ").unwrap(), None);
}

#[test]
fn an_error_names_the_word() {
    for (typed, word) in [
        ("icmp", "'icmp'"),
        ("port 80 and vlan 3", "'vlan'"),
        ("tcp[13] & 2 != 0", "'tcp[13]'"),
        ("tcp[0:2] = 80", "'tcp[0:2]'"),
        ("tcp portrange 1-9", "'portrange'"),
        ("dst portrange 1-9", "'portrange'"),
        ("ether host 1:2:3:4:5:6", "'ether'"),
        ("port http", "'http'"),
        ("port 65536", "'65536'"),
        ("port 0", "'0'"),
        ("port 080", "'080'"),
        ("host web.shop", "'web.shop'"),
        ("net 10.244", "'10.244'"),
        ("net 10.244.0.1/16", "10.244.0.0/16"),
        ("port 80 port 81", "'port'"),
        ("tcp or 80", "'80'"),
        ("port 80 and", "'and'"),
        ("src", "'src'"),
        ("(tcp", "'('"),
        ("tcp)", "')'"),
        ("()", "')'"),
    ] {
        let error = Filter::parse(typed).unwrap_err().to_string();
        assert!(error.contains(word), "{typed}: {error}");
    }
}

#[test]
fn limits_are_stated() {
    let ports = |count| Vec::from_iter((1..=count).map(|port| format!("port {port}"))).join(" or ");
    let nested = |depth| format!("{}tcp{}", "(".repeat(depth), ")".repeat(depth));
    assert!(Filter::parse(&ports(32)).is_ok() && Filter::parse(&nested(8)).is_ok());
    for (typed, limit) in [
        (ports(33), "32"),
        (nested(9), "8"),
        ("!".repeat(5000), "4096"),
    ] {
        assert!(
            Filter::parse(&typed)
                .unwrap_err()
                .to_string()
                .ends_with(limit)
        );
    }
}

#[test]
fn a_server_goes_by_either_of_its_addresses() {
    let parties = Parties {
        protocol: Protocol::Tcp,
        client: "10.244.1.2:40000".parse().unwrap(),
        dialled: "10.96.0.20:80".parse().unwrap(),
        backend: "10.244.2.3:8080".parse().unwrap(),
        is_from_an_origin: false,
    };
    for taken in [
        "dst host 10.96.0.20",
        "host 10.244.2.3",
        "dst port 8080",
        "src net 10.244.1.0/24",
    ] {
        assert!(parsed(taken).takes(&parties), "{taken}");
    }
    for left in [
        "not port 8080",
        "not host 10.96.0.20",
        "src port 80",
        "udp",
        "net ::/0",
    ] {
        assert!(!parsed(left).takes(&parties), "{left}");
    }
}
