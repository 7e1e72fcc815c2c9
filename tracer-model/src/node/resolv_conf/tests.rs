use super::ResolvConf;

const POD: &str = "search shop.svc.corp.test svc.corp.test corp.test lan.\n\
                   nameserver 10.96.0.10\noptions ndots:5\n";

fn nameservers(conf: &ResolvConf) -> Vec<String> {
    conf.nameservers.iter().map(ToString::to_string).collect()
}

#[test]
fn reads_a_pods_file() {
    let conf = ResolvConf::parse(POD);
    assert_eq!(nameservers(&conf), ["10.96.0.10"]);
    assert_eq!(conf.cluster_domain(), Some("corp.test"));
    assert_eq!(conf.pod_namespace(), Some("shop"));
    assert_eq!(conf.remarks, []);
    assert_eq!(conf, ResolvConf::parse_as_kubelet(POD));
    assert_eq!(
        ResolvConf::parse("search a.svc.b b c").cluster_domain(),
        None
    );
}

#[test]
fn ndots_decides_whether_the_bare_name_comes_first() {
    let conf = ResolvConf::parse("domain old\nsearch a b. .\noptions ndots:2");
    assert_eq!(conf.search, ["a", "b"]);
    assert_eq!(ResolvConf::parse("options ndots:99999999999").ndots, 15);
}

#[test]
fn only_three_valid_nameservers_count() {
    let conf = ResolvConf::parse(
        "nameserver dns.test\nnameserver 127.1 # short\nnameserver\tfe80::1%eth0\n\
         nameserver 1.2.3.256\nnameserver 010.0.0.1\nnameserver 10.0.0.4\n",
    );
    assert_eq!(nameservers(&conf), ["127.0.0.1", "fe80::1", "8.0.0.1"]);
    assert_eq!(conf.remarks.len(), 3);
    assert!(conf.remarks[2].to_string().contains("10.0.0.4"));
}

#[test]
fn c_libraries_ignore_lines_that_kubelet_reads() {
    let text = "\u{feff}nameserver 10.0.0.1\r\n  nameserver 10.0.0.2\r\nnameserver 10.0.0.3\r\n";
    let libc = ResolvConf::parse(text);
    assert_eq!(nameservers(&libc), ["10.0.0.3"]);
    for (remark, word) in libc.remarks.iter().zip(["byte order", "indented", "CRLF"]) {
        assert!(remark.to_string().contains(word), "{remark}");
    }
    assert_eq!(libc.remarks.len(), 3);
    let kubelet = ResolvConf::parse_as_kubelet(text);
    assert_eq!(nameservers(&kubelet), ["10.0.0.2", "10.0.0.3"]);
}

#[test]
fn remarks_on_what_musl_lacks() {
    let conf = ResolvConf::parse(&format!("search {0} {0}\noptions use-vc", "a.".repeat(70)));
    assert!(conf.tcp_only);
    assert_eq!(conf.search.len(), 2);
    assert_eq!(
        conf.remarks
            .iter()
            .filter(|it| it.to_string().contains("musl"))
            .count(),
        2
    );
}

#[test]
fn a_bare_carriage_return_ends_no_line() {
    for parse in [ResolvConf::parse, ResolvConf::parse_as_kubelet] {
        let conf = parse("nameserver 10.0.0.1\rnameserver 10.0.0.2\r");
        assert_eq!(nameservers(&conf), ["10.0.0.1"]);
        assert!(conf.remarks[0].to_string().contains("bare CR"));
    }
}
