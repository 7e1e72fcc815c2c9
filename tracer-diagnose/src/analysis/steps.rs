//! Tells one client's probes as the steps that its application would take.

use std::time::Duration;

use tracer_model::node::Node;
use tracer_model::record::{Dialogue, Ending, Page, Question, Role, Stage};
use tracer_model::text::{Text, count, list, text};

use crate::causes::tls_failed;
use crate::evidence::{Case, LookUpCase};
use crate::finding::Finding;
use crate::journey::Exchange;
use crate::report::{Step, StepName, StepStatus};

struct Teller<'a> {
    exchanges: &'a [Exchange],
    node: &'a Node,
    /// Each with its exchange, surest first.
    findings: Vec<(&'a Finding, &'a Exchange)>,
    steps: Vec<Step>,
}

/// The client is the one that met the first finding. `judged` are the exchanges that count.
pub fn of(
    question: &Question,
    findings: &[Finding],
    (exchanges, judged): (&[Exchange], &[&Exchange]),
    look_ups: &[&LookUpCase],
    node: &Node,
) -> Vec<Step> {
    let root_of = |exchange| {
        let line =
            std::iter::successors(Some(exchange), |one: &&Exchange| exchanges.get(one.parent?));
        line.last().unwrap_or(exchange)
    };
    let shown = findings
        .iter()
        .filter_map(|one| Some((one, exchanges.get(one.exchange?)?)));
    let first = shown
        .clone()
        .map(|(_, exchange)| root_of(exchange))
        .chain(judged.iter().copied())
        .next();
    let client = first.and_then(|exchange| exchange.origin);
    let mut teller = Teller {
        exchanges,
        node,
        findings: shown
            .filter(|(_, exchange)| root_of(exchange).origin == client)
            .collect(),
        steps: Vec::new(),
    };
    let look_up = look_ups
        .iter()
        .find(|one| client.is_none_or(|id| id == one.record.netns));
    if let Some(look_up) = look_up {
        let is_its =
            |exchange: &Exchange| question.is_about_dns() || root_of_is_dns(exchange, exchanges);
        teller.look_up(look_up, &is_its);
    }
    let is_a_connection = |one: &&&Exchange| {
        one.role() == Some(Role::Main)
            && one.origin == client
            && (look_up.is_none() || !one.is_dns())
    };
    let connection = (judged.iter().rev().filter(is_a_connection)).max_by_key(|one| {
        (
            one.dialogue().is_some(),
            one.fate(node).outcome.is_success(),
        )
    });
    let has_legs = exchanges.iter().any(|one| one.onward.is_some());
    if !question.is_about_dns() && (question.dialled().is_some() || has_legs) {
        let page = question.dialled().and_then(|dialled| dialled.page.as_ref());
        teller
            .findings
            .retain(|(_, exchange)| look_up.is_none() || !root_of_is_dns(exchange, exchanges));
        teller.connection(connection.copied(), page);
    }
    teller.steps
}

fn root_of_is_dns(exchange: &Exchange, exchanges: &[Exchange]) -> bool {
    std::iter::successors(Some(exchange), |one| exchanges.get(one.parent?)).any(Exchange::is_dns)
}

impl<'a> Teller<'a> {
    fn add(
        &mut self,
        name: StepName,
        text: Text,
        took: Option<Duration>,
        exchange: Option<&Exchange>,
    ) -> &mut Step {
        let is_it = |one: &Exchange| exchange.is_some_and(|shown| std::ptr::eq(shown, one));
        self.steps.push_mut(Step {
            name,
            status: StepStatus::Ok,
            text,
            time_us: took.map(|took| took.as_micros().try_into().unwrap_or(u64::MAX)),
            exchange: self.exchanges.iter().position(is_it),
        })
    }

    fn skip(&mut self, name: StepName) {
        self.add(name, Text::default(), None, None).status = StepStatus::NotReached;
    }

    /// Puts the first finding that `fits` on the last step. Returns whether there was one.
    fn blame(&mut self, fits: impl Fn(&Exchange) -> bool) -> bool {
        let found = self.findings.iter().find(|(_, exchange)| fits(exchange));
        let Some(((finding, _), step)) = found.zip(self.steps.last_mut()) else {
            return false;
        };
        step.exchange = finding.exchange;
        step.status = match finding.is_decisive() {
            true => StepStatus::Failed,
            false => StepStatus::Inconclusive,
        };
        true
    }

    fn look_up(&mut self, case: &LookUpCase, is_its: &dyn Fn(&Exchange) -> bool) {
        let (name, addresses) = (case.record.name.bare(), list(case.addresses()));
        let run = case
            .failing_runs()
            .next()
            .or(case.slow_run())
            .or(case.runs.first());
        let deciding = run.and_then(|run| case.deciding(run));
        let alias = deciding.and_then(|query| query.answer()?.alias.as_ref());
        let alias = alias.map(|alias| text!("an alias of {}, ", alias.bare()));
        let (text, took, shown) = match run {
            _ if !case.record.from_hosts.is_empty() => (
                text!("{name} is {addresses}, by the pod's hosts file"),
                None,
                None,
            ),
            Some(run) if run.attempt.resolves() => {
                let misses = match run.misses() {
                    0 => None,
                    1 => Some(text!(", after 1 miss")),
                    many => Some(text!(", after {many} misses")),
                };
                let at = alias.is_some().then_some("at ");
                (
                    text!("{name} is {alias}{at}{addresses}{misses}"),
                    Some(run.attempt.took),
                    deciding,
                )
            }
            Some(run) if case.resolving_run().is_some() => (
                text!(
                    "{name} is {addresses}, but not always with {}",
                    run.resolver
                ),
                None,
                deciding,
            ),
            // How long a resolver would go on trying is the model's word, and no measurement.
            _ => (text!("{name} does not resolve"), None, deciding),
        };
        let step = self.add(StepName::Dns, text, took, shown);
        if !case.works() {
            step.status = StepStatus::Inconclusive;
        }
        if self.blame(is_its)
            && case.works()
            && let Some(step) = self.steps.last_mut()
        {
            step.text = text!("{}, but other queries for it fare worse", step.text);
        }
    }

    fn connection(&mut self, first: Option<&'a Exchange>, page: Option<&Page>) {
        let dialogue = first
            .and_then(Exchange::dialogue)
            .filter(|it| it.stage > Stage::Open);
        let is_connected = match first {
            Some(first) => self.legs(first, dialogue.is_some()),
            None => {
                self.skip(StepName::Connect);
                false
            }
        };
        let Some(page) = page else { return };
        let dialogue = dialogue.filter(|_| is_connected);
        let mut is_reached = dialogue.is_some();
        if page.is_tls {
            match dialogue {
                Some(dialogue) => is_reached = self.tls(dialogue, first),
                None => self.skip(StepName::Tls),
            }
        }
        match dialogue.filter(|_| is_reached) {
            Some(dialogue) => self.http(dialogue, page, first),
            None => self.skip(StepName::Http),
        }
    }

    /// A step for each connection and proxy on the way. Returns whether all of them opened.
    fn legs(&mut self, first: &'a Exchange, has_a_request: bool) -> bool {
        let (node, exchanges) = (self.node, self.exchanges);
        let case = |exchange| Case::new(exchange, node, node, exchanges);
        let legs: Vec<_> = std::iter::successors(Some(first), |leg| case(leg).onward()).collect();
        let is_a_leg = |exchange: &Exchange| legs.iter().any(|leg| std::ptr::eq(*leg, exchange));
        // What goes wrong once data flows belongs to the step that sent it.
        let is_in_opening = |exchange: &Exchange| {
            !has_a_request || (exchange.dialogue().is_none() && exchange.stall(node).is_none())
        };
        let mut has_met_others = false;
        for (position, &leg) in legs.iter().enumerate() {
            let (took, is_last) = (leg.took(node), position + 1 == legs.len());
            let taken = |pod: &Text, port| text!("{pod} took it on port {port}");
            let by_the_client = leg.proxy_by_the_client(node);
            match by_the_client {
                Some(pod) => self.add(
                    StepName::Sidecar,
                    taken(&Text::from(&pod.name), leg.backend().port()),
                    took,
                    Some(leg),
                ),
                None => self.add(StepName::Connect, route(&case(leg)), took, Some(leg)),
            };
            if self.blame(|exchange| std::ptr::eq(exchange, leg) && is_in_opening(exchange)) {
                return false;
            }
            // The other probes took the same way as the first leg that crosses the network.
            if (by_the_client.is_none() || is_last) && !std::mem::replace(&mut has_met_others, true)
            {
                let is_another = |exchange: &Exchange| !is_a_leg(exchange);
                if let Some(&(_, failed)) = self.findings.iter().find(|(_, one)| is_another(one)) {
                    self.blame(is_another);
                    if let Some(step) = self
                        .steps
                        .last_mut()
                        .filter(|_| failed.echo_size().is_none())
                    {
                        (step.text, step.time_us) = (route(&case(failed)), None);
                    }
                    self.findings.retain(|(_, one)| is_a_leg(one));
                }
            }
            if let Some((pod, port)) = leg.proxy_by_the_server(node).filter(|_| !is_last) {
                self.add(
                    StepName::Sidecar,
                    taken(&Text::from(&pod.name), port),
                    None,
                    Some(leg),
                );
            }
        }
        true
    }

    /// Returns whether the request was then sent.
    fn tls(&mut self, dialogue: &Dialogue, exchange: Option<&Exchange>) -> bool {
        let is_at_fault = dialogue.stage == Stage::Tls
            || self
                .findings
                .iter()
                .any(|(finding, _)| finding.cause == &tls_failed::CAUSE);
        let text = match &dialogue.certificate {
            Some(flaw) if flaw.is_fatal() => {
                text!("the certificate {}", tls_failed::describe(flaw))
            }
            _ if is_at_fault => text!("the handshake did not finish"),
            Some(_) => text!("the handshake finished; see the note on its certificate"),
            None => text!("the certificate is valid for this name"),
        };
        self.add(StepName::Tls, text, dialogue.tls_took, exchange);
        if is_at_fault {
            self.blame(|_| true);
        }
        !is_at_fault
    }

    fn http(&mut self, dialogue: &Dialogue, page: &Page, exchange: Option<&Exchange>) {
        let result = match (dialogue.status, &dialogue.ending) {
            (Some(status), Ending::Done) => {
                text!("{status}, {} read", count(dialogue.body_bytes, "byte"))
            }
            (Some(status), _) => text!(
                "{status}, and nothing after {}",
                count(dialogue.body_bytes, "byte")
            ),
            (None, _) => text!("no response"),
        };
        self.add(
            StepName::Http,
            text!("GET {}: {result}", page.path),
            dialogue.status_took,
            exchange,
        );
        self.blame(|_| true);
    }
}

fn route(case: &Case) -> Text {
    let exchange = case.exchange;
    let owner = exchange
        .server_namespace(case.node)
        .map(|here| text!(" ({})", here.name));
    match exchange.is_translated() {
        true => text!("{} → {}{owner}", exchange.server, exchange.backend()),
        false => text!("{}{owner}", exchange.server),
    }
}

/// What an answer that is no fault still deserves to have said of it.
pub fn notes(exchange: &Exchange) -> impl Iterator<Item = Text> {
    let dialogue = exchange.dialogue();
    let flaw = dialogue
        .and_then(|it| it.certificate.as_ref())
        .filter(|flaw| !flaw.is_fatal());
    let status = dialogue.and_then(|it| it.status).and_then(|status| match status {
        300..400 => Some(text!("The server answered {status}, a redirect, which was not followed.")),
        400..500 => Some(text!("The server answered {status}. That is the application's answer, and no fault of the path.")),
        _ => None,
    });
    let certificate = flaw.map(|flaw| text!("The certificate {}.", tls_failed::describe(flaw)));
    certificate.into_iter().chain(status)
}
