use tracer_diagnose::analysis::join;

use tracer_diagnose::report::Report;
use tracer_report::redact::Redactor;

use super::{analyse, recorded, records, replay, runs, verdict};

#[test]
fn each_recording_gets_its_verdict() {
    for (name, files) in runs() {
        let expected = name.split('_').next().unwrap();
        assert_eq!(verdict(&replay(&files)), expected, "{name}");
    }
}

#[test]
fn a_redacted_copy_gets_the_same_findings() {
    let findings = |report: Report| {
        Vec::from_iter(
            report
                .findings
                .iter()
                .map(|one| (one.cause, one.confidence)),
        )
    };
    for (name, files) in runs() {
        let mut redactor = Redactor::default();
        let mut redacted =
            |file| Vec::from_iter(records(file).iter().map(|one| redactor.record(one)));
        let copies: Vec<_> = files.iter().map(&mut redacted).collect();
        assert_eq!(
            findings(replay(&copies)),
            findings(replay(&files)),
            "{name}"
        );
    }
}

#[test]
fn alone_a_client_never_blames_the_underlay() {
    for name in ["underlay-loss_reply", "underlay-loss_request"] {
        assert_eq!(
            verdict(&analyse(recorded(name))),
            "unanswered-beyond-node",
            "{name}"
        );
    }
}

#[test]
fn a_capture_given_twice_counts_once() {
    let capture = recorded("bridge-netfilter-off");
    let report = join(&[capture.clone(), capture]).unwrap();
    assert_eq!((report.nodes.len(), report.findings[0].count), (1, 1));
}
