//! The report of a run that sent probes. They are judged together, at the end.

use tracer_model::record::{Note, Role};

use super::{Analysis, coverage, headline};
use crate::evidence::Case;
use crate::journey::{Exchange, link_to_parents};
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
            one.probe.is_some() || asked_name(one).is_some_and(|name| names.contains(&name))
        });
        exchanges
            .iter_mut()
            .for_each(|exchange| exchange.drop_copies(&node));
        link_to_parents(&mut exchanges, &node);

        let conclusion = conclude(&self.question, &exchanges, &node, &baseline);
        report.findings = conclusion.findings;
        report
            .notes
            .extend(conclusion.notes.into_iter().map(Note::from));
        let counts = |one: &&Exchange| !conclusion.set_aside.contains(&one.source_name(&node));
        for exchange in &exchanges {
            let case = Case::new(exchange, &node, &baseline, &exchanges);
            if exchange.role() == Some(Role::Main) && counts(&exchange) {
                report.count_for_backend(exchange.backend(), case.is_served());
            }
            let is_asked_for =
                matches!(exchange.role(), Some(Role::Main | Role::Endpoint)) && counts(&exchange);
            if let Some(sample) = self.sample.as_mut().filter(|_| is_asked_for) {
                sample.offer(&case, case.diagnose().as_ref());
            }
            report.exchanges.push(ExchangeReport {
                parent: exchange.parent,
                ..ExchangeReport::new(&case)
            });
        }
        let judged: Vec<_> = exchanges.iter().filter(counts).collect();
        coverage::of_probes(report, &self.question, &judged, &node);
        headline::of_probes(report, &self.question, &judged, &node);
    }
}

fn asked_name(exchange: &Exchange) -> Option<String> {
    exchange
        .question()
        .map(|(name, _)| name.to_ascii_lowercase())
}
