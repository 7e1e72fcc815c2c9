//! What `tests/resolvers` cannot check against a real library: Go, today's musl, and the order in
//! which queries are wanted.

use super::*;

const FILE: &str = "search a.test b.test\nnameserver 10.0.0.1\nnameserver 10.0.0.2\n";
const ADDRESS: [u8; 4] = [192, 0, 2, 7];

fn answer(code: u16, addresses: &[[u8; 4]]) -> Heard {
    let answer = Answer {
        code,
        addresses: addresses.iter().map(|one| IpAddr::from(*one)).collect(),
        ..Answer::default()
    };
    Heard::Answer(answer, Duration::from_millis(1))
}

fn look_up(resolver: Resolver, replies: impl Fn(&Ask) -> Heard) -> Attempt {
    let settings = Settings::read(resolver, FILE);
    (resolver.look_up(&settings, "web", 0, &|ask| Some(replies(ask)))).unwrap()
}

fn only_the_second_suffix(ask: &Ask, otherwise: Heard) -> Heard {
    match (ask.name.as_str(), ask.record_type) {
        ("web.b.test.", RecordType::A) => answer(0, &[ADDRESS]),
        ("web.b.test.", _) => answer(0, &[]),
        _ => otherwise,
    }
}

#[test]
fn go_searches_past_a_refusal_where_glibc_gives_the_list_up() {
    let replies = |ask: &Ask| only_the_second_suffix(ask, answer(Answer::REFUSED, &[]));
    assert!(look_up(Resolver::Go, replies).resolves());
    assert!(!look_up(Resolver::Glibc, replies).resolves());
}

#[test]
fn go_waits_for_each_nameserver_on_each_attempt() {
    let attempt = look_up(Resolver::Go, |ask| {
        only_the_second_suffix(ask, Heard::Silence)
    });
    assert_eq!((attempt.resolves(), attempt.took.as_secs()), (true, 20));
}

#[test]
fn musl_asks_again_over_tcp_from_1_2_4() {
    let replies = |ask: &Ask| match (answer(0, &[]), ask.protocol) {
        (Heard::Answer(mut cut, after), Protocol::Udp) => {
            cut.truncated = true;
            Heard::Answer(cut, after)
        }
        _ => answer(0, &[ADDRESS]),
    };
    assert!(look_up(Resolver::Musl, replies).resolves());
    assert!(!look_up(Resolver::OldMusl, replies).resolves());
}

#[test]
fn musl_fails_if_the_nameserver_that_truncated_has_no_tcp() {
    let attempt = look_up(Resolver::Musl, |ask| {
        match (ask.server == IpAddr::from([10, 0, 0, 1]), ask.protocol) {
            (true, Protocol::Udp) => Heard::Answer(
                Answer {
                    truncated: true,
                    ..Answer::default()
                },
                Duration::ZERO,
            ),
            (true, _) => Heard::Refusal,
            (false, _) => answer(0, &[ADDRESS]),
        }
    });
    assert!(!attempt.resolves());
}

#[test]
fn the_first_queries_are_sent_as_each_resolver_sends_them() {
    let first = |resolver: Resolver, options: &str| {
        let settings = Settings::read(resolver, &format!("{FILE}options {options}\n"));
        let wanted = resolver
            .look_up(&settings, "web", 0, &|_| None)
            .unwrap_err();
        let Ask { protocol, edns, .. } = wanted.asks[0];
        (wanted.asks.len(), wanted.share_a_socket, protocol, edns)
    };
    let (udp, tcp) = (Protocol::Udp, Protocol::Tcp);
    assert_eq!(first(Resolver::Glibc, ""), (2, true, udp, false));
    assert_eq!(first(Resolver::Glibc, "single-request edns0").0, 1);
    assert_eq!(first(Resolver::Glibc, "use-vc"), (2, false, tcp, false));
    assert_eq!(first(Resolver::Musl, "use-vc edns0"), (2, true, udp, false));
    assert_eq!(first(Resolver::Go, ""), (2, false, udp, true));
}

#[test]
fn the_hosts_file_matches_whole_names_in_any_case() {
    let file = "10.0.0.1\tweb.shop cart # web\r\n#10.0.0.2 web\nfd00::1 WEB\n10.0.0.3 web";
    let found = addresses_in_hosts(file, "web");
    assert_eq!(
        found,
        ["fd00::1", "10.0.0.3"].map(|it| it.parse::<IpAddr>().unwrap())
    );
}
