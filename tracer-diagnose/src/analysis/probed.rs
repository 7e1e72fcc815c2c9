//! The report of a run that sent probes. They are judged together, at the end.

use tracer_model::record::{Note, Role};

use super::{Analysis, coverage, headline, steps};
use crate::evidence::{Case, LookUpCase};
use crate::journey::{Exchange, link_to_parents, tie_onward_connections};
use crate::ranking::conclude;
use crate::report::{ExchangeReport, Report};

impl Analysis {
    pub(super) fn finish_probes(&mut self, report: &mut Report) {
        let (baseline, node) = (self.baseline(), self.node.clone());
        let mut exchanges = self.assembler.close(|_| true);
        // A probe with no response was abandoned, because another had already shown the fault.
        exchanges.retain(|exchange| exchange.probe.is_none() || exchange.response.is_some());
        let names: Vec<_> = exchanges
            .iter()
            .filter(|one| one.probe.is_some())
            .filter_map(asked_name)
            .collect();
        // Of the DNS server's own traffic, only what our queries caused belongs here.
        exchanges.retain(|one| {
            one.probe.is_some()
                || one.onward.is_some()
                || asked_name(one).is_some_and(|name| names.contains(&name))
        });
        exchanges
            .iter_mut()
            .for_each(|exchange| exchange.tidy(&node));
        // Of the connections beside a proxy, only those that it made for ours do.
        tie_onward_connections(&mut exchanges, &node);
        exchanges.retain(|one| one.onward.is_none() || one.parent.is_some());
        link_to_parents(&mut exchanges, &node);
        let records = std::mem::take(&mut self.look_ups);
        let look_ups: Vec<_> = (records.iter())
            .map(|record| LookUpCase::new(record, &exchanges, &node, &baseline))
            .collect();
        let conclusion = conclude(&self.question, &exchanges, &look_ups, &node, &baseline);
        report.findings = conclusion.findings;
        report
            .notes
            .extend(conclusion.notes.into_iter().map(Note::from));
        let counts = |one: &&Exchange| !conclusion.set_aside.contains(&one.source_name(&node));
        for exchange in &exchanges {
            let case = Case::new(exchange, &node, &baseline, &exchanges);
            // A name's look-up is on the way to its backends, and a proxy stands before them.
            let is_the_subject =
                (look_ups.is_empty() || self.question.is_about_dns() || !exchange.is_dns())
                    && exchange.proxy_by_the_client(&node).is_none();
            let is_main = exchange.role() == Some(Role::Main)
                || (exchange.onward.is_some()
                    && exchange
                        .server_namespace(&node)
                        .is_none_or(|it| Some(it.id) != exchange.origin));
            if is_main && is_the_subject && counts(&exchange) {
                report.count_for_backend(exchange.backend(), case.is_served());
            }
            let is_asked_for =
                (is_main || exchange.role() == Some(Role::Endpoint)) && counts(&exchange);
            if let Some(sample) = self.sample.as_mut().filter(|_| is_asked_for) {
                let finding = case.diagnose();
                // Another node can take up only the leg that went there.
                let shown = finding.as_ref().and_then(|it| exchanges.get(it.exchange?));
                match shown.filter(|leg| leg.parent.is_some() && !std::ptr::eq(*leg, exchange)) {
                    Some(leg) if leg.onward.is_some() => {}
                    Some(leg) => sample.offer(&case.of(leg), finding.as_ref()),
                    None => sample.offer(&case, finding.as_ref()),
                }
            }
            report.notes.extend(steps::notes(exchange).map(Note::from));
            report.exchanges.push(ExchangeReport {
                parent: exchange.parent,
                ..ExchangeReport::new(&case)
            });
        }
        let judged: Vec<_> = exchanges.iter().filter(counts).collect();
        let look_ups: Vec<_> = (look_ups.iter())
            .filter(|one| !conclusion.set_aside.contains(&one.record.source))
            .collect();
        report.steps = steps::of(
            &self.question,
            &report.findings,
            (&exchanges, &judged),
            &look_ups,
            &node,
        );
        coverage::of_probes(report, &self.question, &judged, &look_ups, &node);
        headline::of_probes(report, &self.question, &judged, &look_ups, &node);
    }
}

fn asked_name(exchange: &Exchange) -> Option<String> {
    exchange
        .question()
        .map(|(name, _)| name.to_ascii_lowercase())
}
