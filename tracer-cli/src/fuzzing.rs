//! Feeds libFuzzer's bytes to the parser that `NETTRACE_FUZZ` names, and uses what comes out.

use std::sync::LazyLock;

use tracer_diagnose::analysis::Analysis;
use tracer_model::capture::decode;
use tracer_model::node::ResolvConf;
use tracer_model::record::Headers;
use tracer_model::resolver::{Resolver, Settings};
use tracer_node::kernel::Btf;
use tracer_node::kubernetes::{Metrics, zones};
use tracer_node::netfilter::recording;
use tracer_report::{html, markdown, pcapng, render};

use crate::live::ServiceTarget;

static PARSER: LazyLock<String> =
    LazyLock::new(|| std::env::var("NETTRACE_FUZZ").unwrap_or_default());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match PARSER.as_str() {
        "btf" => drop(btf(bytes)),
        "rules" => recording::exercise(recording::split(bytes.to_vec().into())),
        "capture" => capture(bytes),
        "packet" => drop((Headers::parse(bytes, true), Headers::outer_tuple(bytes))),
        "target" => drop(ServiceTarget::parse(&String::from_utf8_lossy(bytes))),
        "settings" => settings(&String::from_utf8_lossy(bytes)),
        other => panic!("NETTRACE_FUZZ names no parser: {other:?}"),
    }
});

/// The same bytes stand for the kernel's types and for a module's on top of them.
fn btf(bytes: &[u8]) -> Option<()> {
    let base = Btf::parse(bytes.to_vec().into(), None).ok()?;
    let module = Btf::parse(bytes.to_vec().into(), Some(&base)).ok()?;
    for (types, name) in [(&base, "a"), (&module, "b")] {
        types.enum_names(name);
        types.argument_index(name, "a");
        types.structure(name).map(|found| found.offset("a.b"));
    }
    Some(())
}

/// A damaged line is left out, or few inputs would get as far as the analysis.
fn capture(bytes: &[u8]) {
    let mut analysis = Analysis::default();
    let lines = bytes.split(|byte| *byte == b'\n');
    let in_either_format = |line| decode(2, line).or_else(|_| decode(1, line)).ok();
    for record in lines.filter_map(in_either_format) {
        analysis.feed(record);
    }
    let report = analysis.finish();
    drop((
        render(&report, true),
        markdown(&report, true),
        html(&report),
        pcapng(&report),
    ));
}

fn settings(text: &str) {
    drop((ResolvConf::parse(text), ResolvConf::parse_as_kubelet(text)));
    drop((zones(text), Metrics::parse(text)));
    drop(Resolver::USUAL.map(|resolver| Settings::read(resolver, text)));
}
