//! What a sweep and a comparison covered, and what they did not.

use std::collections::BTreeMap;

use tracer_model::record::{Aim, Omission, Spared, Sweep, Trial, TrialResult};
use tracer_model::text::{Text, count, list, sorted_set, text};

use super::faults::Faults;
use crate::evidence::Api;
use crate::report::{CheckKind, Coverage, Report};

pub fn why_spared(spared: Spared) -> &'static str {
    match spared {
        Spared::Udp => "UDP, since the application would hear of any datagram",
        Spared::Sctp => "SCTP",
        Spared::NothingToDial => "an ExternalName, or a Service with no ports",
        Spared::NominalPort => "a headless Service's port that its pods neither declare nor open",
        Spared::LoadBalancer => "a load balancer with no IP address, or with source ranges",
        Spared::NodePort => "a NodePort, with no other node to send from",
    }
}

fn said(lines: impl IntoIterator<Item = Text>) -> impl Iterator<Item = Coverage> {
    lines.into_iter().map(Coverage::ByTheClient)
}

pub fn of_the_comparison(report: &mut Report, api: &Api) {
    report
        .not_tested
        .retain(|line| *line != Coverage::RulesAgainstTheApi);
    let Some(comparison) = &api.facts.comparison else {
        return;
    };
    let (nodes, ports) = (
        count(comparison.nodes, "node"),
        count(comparison.ports, "Service port"),
    );
    let is_any = comparison.nodes > 0 && comparison.ports > 0;
    report.tested.extend(said(is_any.then(|| {
        text!("the rules of {nodes} against the API's endpoints, for {ports}")
    })));
    let mut omitted = BTreeMap::<_, Vec<_>>::new();
    for (node, why) in &comparison.omissions {
        omitted.entry(why).or_default().push(node);
    }
    let omitted = omitted.into_iter().map(|(why, nodes)| {
        let why = match why {
            Omission::NoRules => text!("no Service rules were found there"),
            Omission::OtherProxy(name) => text!("{name} serves Services there"),
            Omission::RulesUnread => text!("they could not all be read"),
            Omission::Unsettled => text!("they differed, and could not be read again"),
            Omission::NoAnswer => text!("the agent did not read them"),
        };
        text!("the rules of {} against the API, as {why}", list(nodes))
    });
    report.not_tested.extend(said(omitted));
    let exempt = Some(&comparison.exempt).filter(|exempt| !exempt.is_empty());
    let exempt = exempt.map(|it| {
        text!(
            "the rules for {}, which another proxy or Cilium's own settings decide",
            list(it)
        )
    });
    let is_kube_proxys = is_any && comparison.behind.is_empty();
    let next_change =
        is_kube_proxys.then(|| text!("whether each proxy will follow the API's next change"));
    report
        .not_tested
        .extend(said(exempt.into_iter().chain(next_change)));
}

/// Of NodePorts and outer addresses.
pub fn of_the_ways_in(report: &mut Report, sweep: &Sweep) {
    let sent = |aim| sent(sweep).filter(move |trial| trial.aim == aim);
    let (node_ports, outer) = (
        sorted_set(sent(Aim::NodePort).filter_map(|trial| Some(trial.server?.port()))).len(),
        sorted_set(sent(Aim::OuterAddress).filter_map(|trial| trial.server)).len(),
    );
    let entered = count(
        sorted_set(sent(Aim::NodePort).map(|trial| &trial.to)).len(),
        "node",
    );
    report.tested.extend(said(
        [
            (node_ports > 0).then(|| {
                text!(
                    "{} on {entered}, each from another node",
                    count(node_ports, "NodePort")
                )
            }),
            (outer > 0).then(|| {
                text!(
                    "{} of load balancers or external IPs, from a node",
                    count(outer, "port")
                )
            }),
        ]
        .into_iter()
        .flatten(),
    ));
    let short_cut = "the way in from outside the cluster, as a node's own rules may take a probe straight to a pod";
    report
        .not_tested
        .extend(said((node_ports + outer > 0).then(|| text!("{short_cut}"))));
    let mut spared = BTreeMap::<_, Vec<_>>::new();
    for service in &sweep.services {
        service
            .spared
            .iter()
            .for_each(|why| spared.entry(*why).or_default().push(&service.name));
        if let Some(nodes) = service
            .served_on
            .as_ref()
            .filter(|nodes| !nodes.is_empty() && sweep.services.len() == 1)
        {
            let note = text!(
                "With externalTrafficPolicy Local, {} is served from outside only on {}.",
                service.name,
                list(nodes)
            );
            report.notes.push(note.into());
        }
    }
    let spared = spared
        .into_iter()
        .map(|(why, services)| text!("{} ({})", why_spared(why), list(services)));
    report.not_tested.extend(said(spared));
    let unsent = sweep
        .trials
        .iter()
        .filter(|trial| trial.result == TrialResult::Unsent)
        .count();
    report.not_tested.extend(said((unsent > 0).then(|| {
        text!(
            "{}, for --max-probes, an interrupt or want of a sender",
            count(unsent, "planned probe")
        )
    })));
}

pub fn of_a_check(report: &mut Report, sweep: &Sweep, faults: &Faults) {
    let with = |aims: &'static [Aim]| sent(sweep).filter(move |trial| aims.contains(&trial.aim));
    let addresses = |aims| {
        sorted_set(
            with(aims)
                .filter(|it| !it.services.is_empty())
                .map(|it| (it.protocol, it.server)),
        )
        .len()
    };
    let pairs = sorted_set(with(&[Aim::Path]).map(|trial| (&trial.from, &trial.to))).len();
    let nodes = sorted_set(sweep.trials.iter().map(|trial| &trial.from));
    let all_pairs = nodes.len() * nodes.len().saturating_sub(1);
    let listening: usize = sweep.services.iter().map(|service| service.listening).sum();
    let lines = [
        Some(text!("a cluster name from {}", count(with(&[Aim::Dns]).count(), "node"))),
        (pairs > 0).then(|| text!("{pairs} of the {all_pairs} paths from one node's pods to another's, with full-size packets where ping passes")),
        Some(text!(
            "{} through the Service, and {} directly",
            count(addresses(&[Aim::ClusterIp]), "port"),
            count(addresses(&[Aim::Path, Aim::Endpoint]), "endpoint")
        )),
        (listening > 0).then(|| text!("that the port is open, for {}", count(listening, "UDP endpoint"))),
    ];
    report.tested.splice(..0, said(lines.into_iter().flatten()));
    of_the_ways_in(report, sweep);
    let reached = sorted_set(with(&[Aim::Path]).filter_map(|trial| trial.to.as_ref()));
    let unreached = Vec::from_iter(nodes.difference(&reached).filter(|_| nodes.len() > 1));
    let unreached = (!unreached.is_empty()).then(|| {
        text!(
            "the paths to {}, for want of a pod to dial",
            list(unreached)
        )
    });
    report.not_tested.extend(said(unreached));
    report.not_tested.extend([
        Coverage::OutsideNames,
        Coverage::Application,
        Coverage::OtherPods,
    ]);
    report.not_tested.extend(said([text!("rare loss")]));

    let judged = || sweep.trials.iter().zip(&faults.verdicts);
    // Where one endpoint of several is dead, a second try may just have had luck.
    let broken = sorted_set(faults.findings.iter().flat_map(|it| &it.services));
    let recovered = judged()
        .filter(|(trial, _)| !trial.services.iter().any(|it| broken.contains(it)))
        .filter(|(trial, verdict)| {
            trial.result == TrialResult::Recovered
                || (trial.result.is_failure() && !verdict.has_failed)
        });
    let recovered = sorted_set(
        recovered.filter_map(|(trial, _)| Some(text!("{} from {}", trial.server?, trial.from))),
    );
    let isolated = sent(sweep).filter(|trial| trial.result == TrialResult::PassedFromAnother);
    let isolated = sorted_set(isolated.map(Trial::client));
    let local = report
        .checks
        .iter()
        .filter(|check| check.kind == CheckKind::Service && sweep.services.len() > 1);
    let local = local.filter_map(|it| {
        Some(text!(
            "{} on {}",
            it.name,
            list(it.served_on.as_ref().filter(|nodes| !nodes.is_empty())?)
        ))
    });
    let local = Vec::from_iter(local);
    let notes = [
        (!recovered.is_empty()).then(|| text!("Failed once and then worked: {}.", list(recovered))),
        (!isolated.is_empty()).then(|| {
            text!(
                "Some probes fail from {}, perhaps on purpose, and work from another pod there.",
                list(isolated)
            )
        }),
        (!local.is_empty()).then(|| {
            text!(
                "With externalTrafficPolicy Local, only these nodes serve from outside: {}.",
                list(local)
            )
        }),
    ];
    report
        .notes
        .extend(notes.into_iter().flatten().map(Into::into));
}

fn sent(sweep: &Sweep) -> impl Iterator<Item = &Trial> {
    sweep
        .trials
        .iter()
        .filter(|trial| trial.result != TrialResult::Unsent)
}
