use tracer_diagnose::analysis::join;

use super::{analyse, recorded, replay, runs, verdict};

#[test]
fn each_recording_gets_its_verdict() {
    for (name, files) in runs() {
        let expected = name.split('_').next().unwrap();
        assert_eq!(verdict(&replay(&files)), expected, "{name}");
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
