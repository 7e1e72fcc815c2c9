use tracer_model::net::Protocol;
use tracer_model::record::{
    Aim, ClusterFacts, Comparison, Difference, EmptyService, Lag, NodeBehind, Omission, Peer,
    PolicyRuling, Side, SweptService, Trial, TrialResult, Vacancy, Workload,
};

use super::*;

const BACKEND: ([u8; 4], u16) = ([10, 244, 2, 5], 8080);

fn trial(aim: Aim, result: TrialResult) -> Trial {
    let is_of_dns = aim == Aim::Dns;
    Trial {
        aim,
        from: "node-a".into(),
        pod: Some("shop/front".into()),
        protocol: if is_of_dns {
            Protocol::Udp
        } else {
            Protocol::Tcp
        },
        server: Some(BACKEND.into()),
        to: (!is_of_dns).then(|| "node-b".into()),
        services: Vec::from_iter((!is_of_dns).then(|| "shop/cart".into())),
        result,
    }
}

/// DNS works, and `shop/cart`'s one endpoint has had this result, with no trace.
fn check(result: Option<TrialResult>, facts: ClusterFacts) -> Report {
    let of_the_endpoint = result.map(|result| trial(Aim::Endpoint, result));
    let sweep = Sweep {
        services: vec![SweptService {
            name: "shop/cart".into(),
            ..SweptService::default()
        }],
        trials: [trial(Aim::Dns, TrialResult::Passed)]
            .into_iter()
            .chain(of_the_endpoint)
            .collect(),
        traces: Vec::new(),
    };
    of_a_check(&sweep, &Api::new(&facts), Vec::new())
}

fn verdicts(report: &Report) -> (Status, CheckStatus) {
    let row = report
        .checks
        .iter()
        .find(|it| it.kind == CheckKind::Service);
    (report.status, row.unwrap().status)
}

fn empty(vacancy: Vacancy) -> ClusterFacts {
    ClusterFacts {
        empty: vec![EmptyService {
            service: "shop/cart".into(),
            port: None,
            vacancy,
        }],
        ..ClusterFacts::default()
    }
}

fn ruled(allowed_by: Option<&str>) -> ClusterFacts {
    let ingress = Side {
        pod: "shop/cart-1".into(),
        policies: vec!["shop/strict".into()],
        allowed_by: allowed_by.map(Into::into),
        other_ports: None,
        peer: Peer::Pods {
            namespace: None,
            labels: vec![("app".into(), "front".into())],
        },
    };
    let ruling = PolicyRuling {
        client: "shop/front".into(),
        protocol: Protocol::Tcp,
        backend: BACKEND.into(),
        egress: None,
        ingress: Some(ingress),
    };
    ClusterFacts {
        rulings: vec![ruling],
        ..ClusterFacts::default()
    }
}

fn compared(comparison: Comparison) -> ClusterFacts {
    ClusterFacts {
        comparison: Some(Comparison {
            ports: 1,
            nodes: 1,
            ..comparison
        }),
        ..ClusterFacts::default()
    }
}

#[test]
fn only_what_was_seen_to_work_is_healthy() {
    let of = |result| verdicts(&check(Some(result), ClusterFacts::default()));
    for result in [
        TrialResult::Passed,
        TrialResult::Recovered,
        TrialResult::PassedFromAnother,
    ] {
        assert_eq!(of(result), (Status::Healthy, CheckStatus::Healthy));
    }
    for result in [
        TrialResult::Failed,
        TrialResult::TooLarge,
        TrialResult::Unsent,
    ] {
        assert_eq!(
            of(result),
            (Status::Inconclusive, CheckStatus::Inconclusive)
        );
    }
    assert_eq!(
        of(TrialResult::Outdated),
        (Status::Healthy, CheckStatus::NotTested)
    );
}

#[test]
fn a_failure_is_a_denial_only_if_the_policies_deny_it() {
    let of = |allowed_by| verdicts(&check(Some(TrialResult::Failed), ruled(allowed_by)));
    assert_eq!(of(None), (Status::Healthy, CheckStatus::Denied));
    assert_eq!(
        of(Some("shop/strict")),
        (Status::Inconclusive, CheckStatus::Inconclusive)
    );
}

#[test]
fn an_empty_service_is_a_fault_unless_it_is_meant_to_be() {
    let workload = Workload {
        kind: "Deployment".into(),
        name: "shop/cart".into(),
    };
    let idle = check(None, empty(Vacancy::ScaledToZero(workload.clone())));
    assert_eq!(
        verdicts(&idle),
        (Status::Healthy, CheckStatus::ScaledToZero)
    );
    let stuck = check(None, empty(Vacancy::NoPodsMade(workload, None)));
    assert_eq!(verdicts(&stuck), (Status::Broken, CheckStatus::Broken));
    assert_eq!(stuck.findings[0].service, Some("shop/cart".into()));
}

#[test]
fn many_nodes_that_stay_behind_are_one_finding() {
    let lag = Lag {
        difference: Difference::MissingPort,
        service: Some("shop/cart".into()),
        protocol: Protocol::Tcp,
        address: BACKEND.into(),
    };
    let behind = (0..50).map(|number| NodeBehind {
        node: format!("node-{number}").into(),
        lags: vec![lag.clone()],
        services: 1,
        ..NodeBehind::default()
    });
    let comparison = Comparison {
        behind: behind.collect(),
        services: ["shop/cart".into()].into(),
        ..Comparison::default()
    };
    let report = check(Some(TrialResult::Passed), compared(comparison));
    let [only] = &report.findings[..] else {
        panic!("{:?}", report.findings)
    };
    assert_eq!(
        (only.cause.id, only.clients_on.len()),
        ("kube-proxy-not-syncing", 50)
    );
    assert_eq!(verdicts(&report), (Status::Broken, CheckStatus::Broken));
}

#[test]
fn a_node_that_lacked_a_service_has_caught_up_once_that_works_from_there() {
    let lag = Lag {
        difference: Difference::MissingPort,
        service: Some("shop/cart".into()),
        protocol: Protocol::Tcp,
        address: BACKEND.into(),
    };
    let behind = vec![NodeBehind {
        node: "node-a".into(),
        lags: vec![lag],
        services: 1,
        ..NodeBehind::default()
    }];
    let of = |result| {
        check(
            Some(result),
            compared(Comparison {
                behind: behind.clone(),
                ..Comparison::default()
            }),
        )
        .status
    };
    assert_eq!(
        [TrialResult::Passed, TrialResult::Failed].map(of),
        [Status::Healthy, Status::Broken]
    );
}

#[test]
fn rules_that_differed_and_were_not_read_again_leave_it_in_doubt() {
    let of = |why| {
        let comparison = Comparison {
            omissions: vec![("node-b".into(), why)],
            ..Comparison::default()
        };
        let report = check(Some(TrialResult::Passed), compared(comparison));
        (
            report.status,
            report
                .not_tested
                .iter()
                .any(|it| Text::from(it).to_string().contains("the rules of node-b")),
        )
    };
    assert_eq!(of(Omission::Unsettled), (Status::Inconclusive, true));
    assert_eq!(
        of(Omission::OtherProxy("Calico".into())),
        (Status::Healthy, true)
    );
}
