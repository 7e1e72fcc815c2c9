//! Feeds libFuzzer's bytes to the target that `NETTRACE_FUZZ` names, and uses what comes out.
//!
//! Where a target has several parsers, the input's first line names one.

mod capture;
mod files;

use std::sync::LazyLock;

use tracer_model::net::Protocol;
use tracer_model::node::ResolvConf;
use tracer_model::record::{Filter, Headers, Parties};
use tracer_model::resolver::{Heard, Resolver, Settings, addresses_in_hosts};
use tracer_model::text::{HostName, Text};
use tracer_node::kernel::Btf;
use tracer_node::netfilter::recording;
use tracer_node::{application, cilium, host, kubernetes, netfilter, platform, probe, survey};

use crate::fleet;
use crate::live::ServiceTarget;
use crate::pod_name::{PodName, Workload};

static TARGET: LazyLock<String> =
    LazyLock::new(|| std::env::var("NETTRACE_FUZZ").unwrap_or_default());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    let [parser, rest] = [(); 2].map(|()| parts.next().unwrap_or_default());
    match TARGET.as_str() {
        "btf" => drop(btf(bytes)),
        "rules" => recording::exercise(recording::split(bytes.to_vec().into())),
        "netlink" => netlink(bytes),
        "capture" => capture::replay(bytes),
        "files" => files::read(bytes).expect("a temporary directory"),
        "packet" => packet(parser, rest),
        "settings" => settings(parser, rest),
        "cli" => cli(parser, rest),
        "filter" => filter(&String::from_utf8_lossy(bytes)),
        other => panic!("NETTRACE_FUZZ names no target: {other:?}"),
    }
});

/// The same bytes stand for the kernel's types and for a module's on top of them.
fn btf(bytes: &[u8]) -> Option<()> {
    let base = Btf::parse(bytes.to_vec().into(), None).ok()?;
    let module = Btf::parse(bytes.to_vec().into(), Some(&base)).ok()?;
    for (types, name) in [(&base, "a"), (&module, "b")] {
        types.enum_names(name);
        types.variants_of_enums_ending(name).for_each(drop);
        types.argument_index(name, "a");
        types.structure(name).map(|found| found.offset("a.b"));
    }
    Some(())
}

fn netlink(bytes: &[u8]) {
    let messages = platform::split_datagram(bytes.to_vec().into());
    messages.iter().for_each(|message| drop(message.outcome()));
    survey::fuzzing::messages(&messages);
    netfilter::fuzzing::messages(&messages);
}

fn packet(parser: &[u8], bytes: &[u8]) {
    match parser {
        b"ip" => drop((Headers::parse(bytes, true), Headers::outer_tuple(bytes))),
        b"dns" => probe::fuzzing::dns(bytes),
        b"certificate" => drop(probe::fuzzing::certificate(bytes)),
        b"http" => drop(block_on(probe::fuzzing::http(bytes))),
        _ => {}
    }
}

fn settings(parser: &[u8], bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    match parser {
        b"resolv.conf" => resolv_conf(text),
        b"hosts" => drop(addresses_in_hosts(text, "web")),
        b"corefile" => kubernetes::fuzzing::corefile(text),
        b"kube-proxy" => kubernetes::fuzzing::kube_proxy(text),
        b"process" => host::fuzzing::process(text),
        b"library" => application::fuzzing::library(bytes),
        b"ipvs" => netfilter::fuzzing::ipvs(text),
        b"cilium-services" => drop(cilium::fuzzing::services(bytes)),
        b"cilium-policy" => drop(cilium::fuzzing::policy(bytes)),
        _ => {}
    }
}

fn resolv_conf(text: &str) {
    for file in [ResolvConf::parse(text), ResolvConf::parse_as_kubelet(text)] {
        file.cluster_domain();
    }
    for resolver in Resolver::USUAL {
        let settings = Settings::read(resolver, text);
        drop(resolver.look_up(&settings, "web", 0, &|_| Some(Heard::Refusal)));
    }
}

fn cli(parser: &[u8], bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    match parser {
        b"target" => drop(ServiceTarget::parse(text).map(|it| (it.interest(), it.dialled()))),
        b"pod" => pod(text),
        b"selector" => fleet::fuzzing::selector(text),
        b"proxy" => fleet::fuzzing::proxy(text),
        b"order" => fleet::fuzzing::order(text),
        b"agent" => drop(block_on(fleet::fuzzing::agent(bytes))),
        _ => {}
    }
}

/// A report prints the filter, so that must mean what was typed. It can be longer than a limit.
fn filter(typed: &str) {
    let Ok(Some(filter)) = Filter::parse(typed) else {
        return;
    };
    let printed = match Filter::parse(&Text::from(&filter).to_string()) {
        Ok(printed) => printed.expect("some words"),
        Err(error) => return assert!(error.to_string().contains("the limit is")),
    };
    let ends = ["10.0.0.1:1", "10.96.0.10:53", "[::1]:80"].map(|it| it.parse().expect("an end"));
    for (turn, protocol) in (0..6).zip([Protocol::Tcp, Protocol::Udp].into_iter().cycle()) {
        let [client, dialled, backend] = [0, 1, 2].map(|place| ends[(turn + place) % 3]);
        let parties = Parties {
            protocol,
            client,
            dialled,
            backend,
            is_from_an_origin: false,
        };
        assert_eq!(filter.takes(&parties), printed.takes(&parties));
    }
}

/// What was typed, and then the pods, a line each.
fn pod(text: &str) {
    let mut lines = text.lines();
    let typed = PodName::parse(lines.next().unwrap_or_default());
    let pods = Vec::from_iter(lines.map(HostName::from));
    let owns = |kind: Workload, pod: &HostName| {
        kind.would_name(typed.name, pod.rsplit('/').next().unwrap_or_default())
    };
    drop((
        typed.among(&pods, |pod| pod, owns),
        typed.nearest(pods.iter()),
    ));
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().build().expect("a runtime");
    runtime.block_on(work)
}
