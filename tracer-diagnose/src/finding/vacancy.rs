//! Puts the reason for an empty Service into words.

use tracer_model::record::{EmptyService, Labels, Vacancy, Workload};
use tracer_model::text::{Text, joined, list, nearest, text};

use super::advice;

pub struct Worded {
    /// It follows a colon.
    pub reason: Text,
    /// A sentence.
    pub detail: Option<Text>,
    pub fix: Text,
}

pub fn selector(labels: &Labels) -> Text {
    joined(
        labels.iter().map(|(key, value)| text!("{key}={value}")),
        ",",
    )
}

pub fn word(
    EmptyService {
        service, vacancy, ..
    }: &EmptyService,
) -> Worded {
    let (reason, detail, fix) = match vacancy {
        Vacancy::NoSelector => (
            text!("it has no selector, and no EndpointSlice lists a ready address"),
            None,
            text!(
                "Give it a selector, or mend whatever writes its EndpointSlices. Next: {}",
                advice::endpoint_slices(Some(service))
            ),
        ),
        Vacancy::NoPodMatches {
            selector: wanted,
            nearest,
            is_far,
        } => {
            let next = advice::labelled_pods(service);
            (
                text!("its selector, {}, matches no pod", selector(wanted)),
                (nearest.as_ref()).map(|(pod, labels)| {
                    text!("The nearest labels are {}, on {pod}.", selector(labels))
                }),
                match nearest.as_ref().filter(|_| !is_far) {
                    Some((pod, labels)) => text!(
                        "If {pod} is meant, change the selector to {}. If not, its own pods are missing \
                         from this namespace. Next: {next}",
                        selector(labels)
                    ),
                    None => text!(
                        "No pod in its namespace has labels like those. Deploy its pods \
                         there, or correct the selector. Next: {next}"
                    ),
                },
            )
        }
        Vacancy::ScaledToZero(workload) if workload.kind == "DaemonSet" => (
            text!("{} has no node to run on", named(workload)),
            None,
            text!(
                "If it should run, correct its node selection. Next: {}",
                advice::describe_workload(workload)
            ),
        ),
        Vacancy::ScaledToZero(workload) => (
            text!("{} is scaled to zero", named(workload)),
            None,
            text!(
                "If it should run, scale it up, or see why its autoscaler does not. Next: {}",
                advice::describe_workload(workload)
            ),
        ),
        Vacancy::NoPodsMade(workload, failure) => (
            text!("{} has no running pod", named(workload)),
            failure
                .as_ref()
                .map(|why| text!("Its controller says: {why}")),
            text!(
                "Find out why its pods are not made. Next: {}",
                advice::describe_workload(workload)
            ),
        ),
        Vacancy::NamedPortMissing {
            name,
            pod,
            declared,
        } => {
            let spelled = declared.iter().map(|(number, name)| match name {
                Some(name) => text!("{name} ({number})"),
                None => text!("{number}"),
            });
            let targets = Vec::from_iter(
                declared
                    .iter()
                    .map(|(number, name)| name.as_ref().map_or(text!("{number}"), Text::from)),
            );
            let meant = nearest(name, &targets, ToString::to_string).or(match &targets[..] {
                [only] => Some(only),
                _ => None,
            });
            let change = match (meant, targets.is_empty()) {
                (Some(meant), _) => text!("Set the targetPort to {meant}"),
                (None, false) => text!(
                    "Set the targetPort to the one that is meant of {}",
                    list(&targets)
                ),
                (None, true) => {
                    text!("Set the targetPort to the number that the server listens on")
                }
            };
            (
                text!("its targetPort, {name}, names no port of its pods"),
                Some(match declared.is_empty() {
                    true => text!("{pod} declares no port."),
                    false => text!("{pod} has {}.", list(spelled)),
                }),
                text!("{change}, or name the container's port {name}."),
            )
        }
        Vacancy::ProbeFails {
            pod,
            kind,
            probe,
            failure,
        } => (
            text!("{pod} fails its {kind} probe"),
            Some(text!(
                "That is {probe}{}.",
                failure
                    .as_ref()
                    .map(|why| text!(", and kubelet says: {why}"))
            )),
            text!(
                "Mend the server, or correct the {kind} probe. Next: {}",
                advice::describe_pod(pod)
            ),
        ),
        Vacancy::PodIs(pod, state) => (
            text!("{pod} is {state}"),
            None,
            text!("Get that pod running. Next: {}", advice::describe_pod(pod)),
        ),
        Vacancy::Starting(pod) => (
            text!("its pods, such as {pod}, are starting or being replaced"),
            None,
            text!(
                "Wait for it to be ready. Next: {}",
                advice::describe_pod(pod)
            ),
        ),
        Vacancy::Finished(pod) => (
            text!("its pods, such as {pod}, have run to their end"),
            None,
            text!(
                "If it should still serve, run them again. Next: {}",
                advice::describe_pod(pod)
            ),
        ),
        Vacancy::Unlisted(pod) => (
            text!("{pod} is ready, yet no EndpointSlice lists it"),
            None,
            text!(
                "See that the pod has an address in the Service's IP family, and that \
                 kube-controller-manager runs. Next: {}",
                advice::endpoint_slices(Some(service))
            ),
        ),
        Vacancy::Unknown(why) => (
            text!("the API lists none, and its pods could not be read"),
            Some(text!("{why}.")),
            text!("Look at its pods. Next: {}", advice::labelled_pods(service)),
        ),
    };
    Worded {
        reason,
        detail,
        fix,
    }
}

fn named(workload: &Workload) -> Text {
    text!("{} {}", workload.kind, workload.name)
}
