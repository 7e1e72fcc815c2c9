//! The one reason why a Service has no endpoints.

use std::collections::BTreeMap;

use strsim::normalized_damerau_levenshtein as likeness;
use tracer_model::record::{EmptyService, Labels, Vacancy};
use tracer_model::text::{HostName, Quote, Text, list, text};

use super::directory::Directory;
use super::resident::{Resident, Standing};
use super::workloads::PodMaker;
use crate::fleet::intent::{Port, Service};

impl Directory<'_> {
    /// With a sentence for each state that its pods are in, if they differ.
    pub async fn explain_emptiness(
        &mut self,
        service: &Service,
        port: &Port,
    ) -> (EmptyService, Vec<Text>) {
        let namespace = service.namespace();
        let (mut vacancy, states) = match self.pods(namespace).await {
            _ if service.selector.is_empty() => (Vacancy::NoSelector, Vec::new()),
            Err(error) => (Vacancy::Unknown(Quote::of(error)), Vec::new()),
            Ok(pods) => {
                let vacancy = match by_its_pods(service, port, &pods) {
                    Some(vacancy) => vacancy,
                    None => without_pods(service, &pods, &self.makers(namespace).await),
                };
                (vacancy, states(service, &pods))
            }
        };
        if let Vacancy::ProbeFails {
            pod, kind, failure, ..
        } = &mut vacancy
        {
            *failure = self.probe_failure(pod, kind).await;
        }
        let is_the_only_one = service.empty_ports().count() < service.ports.len();
        let port = is_the_only_one.then_some((port.protocol, port.number));
        (
            EmptyService {
                service: service.name.clone(),
                port,
                vacancy,
            },
            states,
        )
    }
}

fn selects(service: &Service, labels: &BTreeMap<String, String>) -> bool {
    service
        .selector
        .iter()
        .all(|(key, value)| labels.get(key) == Some(value))
}

/// `None` if it has no pod that lives.
fn by_its_pods(service: &Service, port: &Port, pods: &[Resident]) -> Option<Vacancy> {
    let own = pods
        .iter()
        .filter(|pod| selects(service, &pod.labels) && pod.is_alive());
    let has_the_port = |pod: &&Resident| {
        port.target_name
            .as_ref()
            .is_none_or(|name| pod.port_named(port.protocol, name).is_some())
    };
    let Some(pod) = own
        .clone()
        .filter(has_the_port)
        .min_by_key(|pod| &pod.standing)
    else {
        let pod = own.min_by_key(|pod| &pod.standing)?;
        let declared = pod
            .ports
            .iter()
            .filter(|(protocol, ..)| *protocol == port.protocol);
        return Some(Vacancy::NamedPortMissing {
            name: port.target_name.clone()?,
            pod: pod.name.clone(),
            declared: declared
                .map(|(_, number, name)| (*number, name.clone()))
                .collect(),
        });
    };
    let name = pod.name.clone();
    Some(match &pod.standing {
        Standing::Ready => Vacancy::Unlisted(name),
        Standing::FailingAProbe(kind, probe) => Vacancy::ProbeFails {
            pod: name,
            kind: (*kind).into(),
            probe: probe.clone(),
            failure: None,
        },
        Standing::Starting => Vacancy::Starting(name),
        other => Vacancy::PodIs(name, other.describe()),
    })
}

fn without_pods(service: &Service, pods: &[Resident], makers: &[PodMaker]) -> Vacancy {
    let makers = makers
        .iter()
        .filter(|maker| selects(service, &maker.labels));
    let last = pods
        .iter()
        .filter(|pod| selects(service, &pod.labels))
        .min_by_key(|pod| &pod.standing);
    match (makers.max_by_key(|maker| maker.wanted), last) {
        (Some(maker), _) if maker.wanted == 0 => Vacancy::ScaledToZero(maker.workload.clone()),
        // The Recreate strategy waits for the old pods to go.
        (Some(PodMaker { failure: None, .. }), Some(pod)) if pod.standing == Standing::Leaving => {
            Vacancy::Starting(pod.name.clone())
        }
        (Some(maker), _) => Vacancy::NoPodsMade(maker.workload.clone(), maker.failure.clone()),
        (None, Some(pod)) if pod.standing == Standing::Finished => {
            Vacancy::Finished(pod.name.clone())
        }
        (None, Some(pod)) => Vacancy::PodIs(pod.name.clone(), pod.standing.describe()),
        (None, None) => {
            let (nearest, is_far) = nearest(service, pods).unzip();
            Vacancy::NoPodMatches {
                selector: typed(service.selector.iter().map(|(key, value)| (key, value))),
                nearest,
                is_far: is_far.unwrap_or(true),
            }
        }
    }
}

/// For each of the selector's terms, a pod's best label has its key or its value, and is as like
/// it in the other as can be. Also says whether even the best pod is too unlike to be the one meant.
fn nearest(service: &Service, pods: &[Resident]) -> Option<((HostName, Labels), bool)> {
    let own_name = service.name.rsplit('/').next().unwrap_or_default();
    let scored = pods.iter().filter(|pod| pod.is_alive()).filter_map(|pod| {
        let best = service.selector.iter().filter_map(|(key, value)| {
            let labels = pod
                .labels
                .iter()
                .filter(|(its_key, its)| *its_key == key || *its == value);
            let scored = labels.map(|it| (likeness(it.0, key) + 2.0 * likeness(it.1, value), it));
            scored.max_by(|one, other| one.0.total_cmp(&other.0))
        });
        let (scores, labels): (Vec<f64>, Vec<_>) = best.unzip();
        let is_a_namesake = pod
            .name
            .rsplit('/')
            .next()
            .is_some_and(|it| it.starts_with(own_name));
        let score = scores.iter().sum::<f64>() + f64::from(u8::from(is_a_namesake));
        (!labels.is_empty()).then_some((score, pod, labels))
    });
    let (score, pod, mut labels) = scored
        .rev()
        .max_by(|one, other| one.0.total_cmp(&other.0))?;
    labels.dedup();
    let is_far = score <= 2.0 * service.selector.len() as f64;
    Some(((pod.name.clone(), typed(labels.into_iter())), is_far))
}

pub(super) fn typed<'a>(labels: impl Iterator<Item = (&'a String, &'a String)>) -> Labels {
    labels
        .map(|(key, value)| (key.as_str().into(), value.as_str().into()))
        .collect()
}

fn states(service: &Service, pods: &[Resident]) -> Vec<Text> {
    let mut by_state = BTreeMap::<_, Vec<_>>::new();
    for pod in pods.iter().filter(|pod| selects(service, &pod.labels)) {
        by_state
            .entry(pod.standing.describe())
            .or_default()
            .push(&pod.name);
    }
    let sentence = |(state, names): (&Text, &Vec<&HostName>)| match &names[..] {
        [name] => text!("Its pod {name} is {state}."),
        _ => text!("Its pods {} are {state}.", list(names)),
    };
    by_state
        .iter()
        .filter(|_| by_state.len() > 1)
        .map(sentence)
        .collect()
}

#[cfg(test)]
mod tests {
    use tracer_model::net::Protocol;
    use tracer_model::record::Workload;

    use super::*;
    use crate::fleet::intent::fixture::service;

    fn labels(terms: &str) -> BTreeMap<String, String> {
        let pairs = terms.split(',').filter_map(|term| term.split_once('='));
        pairs
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect()
    }

    fn pod(name: &str, terms: &str, standing: Standing) -> Resident {
        Resident {
            name: format!("shop/{name}").into(),
            labels: labels(terms),
            ports: vec![(Protocol::Tcp, 8080, Some("http".into()))],
            standing,
            ..Resident::default()
        }
    }

    fn deployment(wanted: i32) -> PodMaker {
        let workload = Workload {
            kind: "Deployment".into(),
            name: "shop/cart".into(),
        };
        PodMaker {
            workload,
            labels: labels("app=cart"),
            wanted,
            failure: None,
        }
    }

    fn vacancy(selector: &str, target: &str, pods: &[Resident], makers: &[PodMaker]) -> Vacancy {
        let mut service = service("front", 1, &[]);
        service.selector = labels(selector).into_iter().collect();
        service.ports[0].target_name = Some(target.into());
        by_its_pods(&service, &service.ports[0], pods)
            .unwrap_or_else(|| without_pods(&service, pods, makers))
    }

    #[test]
    fn the_nearest_labels_may_differ_in_a_value_or_in_a_key() {
        let pods = [
            pod("db", "app=db,tier=back", Standing::Ready),
            pod("cart", "app=cart,tier=back", Standing::Ready),
            pod("mail", "app.kubernetes.io/name=mail", Standing::Ready),
        ];
        let nearest = |selector| match vacancy(selector, "http", &pods, &[]) {
            Vacancy::NoPodMatches { nearest, .. } => nearest.map(|(_, labels)| labels),
            other => panic!("{other:?}"),
        };
        assert_eq!(
            nearest("app=crat,tier=back"),
            Some(typed(labels("app=cart,tier=back").iter()))
        );
        assert_eq!(nearest("app=mail"), Some(typed(pods[2].labels.iter())));
        assert_eq!(nearest("role=cache"), None);
        let is_far = |selector| {
            matches!(
                vacancy(selector, "http", &pods[..1], &[]),
                Vacancy::NoPodMatches { is_far: true, .. }
            )
        };
        assert_eq!(
            ["app=dbs", "name=db", "app=search", "app=search,tier=back"].map(is_far),
            [false, false, true, true]
        );
    }

    #[test]
    fn a_port_that_no_pod_names_comes_before_their_state() {
        let pods = [pod("cart", "app=cart", Standing::Starting)];
        assert!(matches!(
            vacancy("app=cart", "web", &pods, &[]),
            Vacancy::NamedPortMissing { .. }
        ));
        assert_eq!(
            vacancy("app=cart", "http", &pods, &[]),
            Vacancy::Starting("shop/cart".into())
        );
    }

    #[test]
    fn a_crash_is_not_excused_by_a_pod_that_is_starting() {
        let crashing = Standing::Crashing(text!("crashing"));
        let pods = [
            pod("new", "app=cart", Standing::Starting),
            pod("old", "app=cart", crashing),
        ];
        assert!(!vacancy("app=cart", "http", &pods, &[]).is_ordinary());
    }

    #[test]
    fn a_workload_at_zero_counts_only_if_the_selector_means_it() {
        let leaving = [pod("cart", "app=cart", Standing::Leaving)];
        let zero = Vacancy::ScaledToZero(deployment(0).workload);
        assert_eq!(
            vacancy("app=cart", "http", &leaving, &[deployment(0)]),
            zero
        );
        assert!(!vacancy("app=crat", "http", &[], &[deployment(0)]).is_ordinary());
        assert!(!vacancy("app=cart", "http", &[], &[deployment(0), deployment(2)]).is_ordinary());
        assert!(vacancy("app=cart", "http", &leaving, &[deployment(2)]).is_ordinary());
    }
}
