//! A finding, as labelled parts. A new field is one more entry in [`parts`].

use tracer_diagnose::finding::Finding;
use tracer_diagnose::report::Report;
use tracer_model::text::{Text, count, list};

use super::{optional, strings};

pub struct FindingView {
    pub cause: String,
    pub confidence: String,
    pub summary: String,
    /// All that is said of it where it is not told in full.
    pub line: String,
    pub is_decisive: bool,
    pub is_prominent: bool,
    /// Where the fault is, in a report of several nodes.
    pub node: Option<String>,
    /// "3 times", if it was met more than once.
    pub times: Option<String>,
    /// Its pod, node, interface, hook and direction, as far as they are known.
    pub place: Vec<String>,
    pub parts: Vec<Part>,
    pub(super) journey: Option<usize>,
}

pub struct Part {
    /// Short enough for a terminal's margin.
    pub label: &'static str,
    /// The label, where there is room for more.
    pub heading: String,
    pub topic: Topic,
    pub body: Body,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Topic {
    Proof,
    Remedy,
}

pub enum Body {
    Sentence(String),
    /// To be read before acting.
    Caution(String),
    Lines {
        lines: Vec<String>,
        /// A last line that the table of nodes mostly implies, so only the web page has it.
        aside: Option<String>,
    },
    /// Quoted from the node, with where it was found.
    Code {
        text: String,
        origin: String,
    },
    Commands(Vec<String>),
    /// Not to be run with the others.
    CommandsForLater(Vec<String>),
}

impl FindingView {
    pub(super) fn of(finding: &Finding, report: &Report, is_prominent: bool) -> Self {
        let place = &finding.place;
        let node = Some(place.node.to_string()).filter(|node| !node.is_empty());
        let known = [
            optional(&place.pod),
            node.clone(),
            optional(&place.interface),
            place.hook.map(|hook| format!("{hook} hook")),
            place.direction.map(|direction| format!("the {direction}")),
        ];
        Self {
            cause: finding.cause.to_string(),
            confidence: finding.confidence.to_string(),
            summary: finding.summary.to_string(),
            line: one_line(finding),
            is_decisive: finding.is_decisive(),
            is_prominent,
            node: node.filter(|_| !report.nodes.is_empty()),
            times: (finding.count > 1).then(|| count(finding.count, "time").to_string()),
            place: known.into_iter().flatten().collect(),
            parts: parts(finding),
            journey: finding.exchange,
        }
    }
}

pub fn one_line(finding: &Finding) -> String {
    let affected = (!finding.affected.is_empty()).then(|| format!("{}: ", list(&finding.affected)));
    format!(
        "{}{} ({}): {}",
        affected.unwrap_or_default(),
        finding.cause,
        finding.confidence,
        finding.summary
    )
}

fn parts(finding: &Finding) -> Vec<Part> {
    use Topic::{Proof, Remedy};

    let Finding {
        fix,
        place,
        clients_on,
        ..
    } = finding;
    let rule = finding.rule.as_ref().map(|rule| Body::Code {
        text: rule.text.to_string(),
        origin: rule.whereabouts().to_string(),
    });
    let evidence = Body::Lines {
        lines: strings(&finding.evidence),
        aside: (!clients_on.is_empty()).then(|| format!("Met by clients on {}.", list(clients_on))),
    };
    let risk = optional(&fix.risk).map(Body::Caution);
    let run = Part::new(Remedy, "Run", Body::Commands(strings(&fix.commands)));
    let parts = [
        Some(Part::new(
            Proof,
            "Hurts",
            Body::Lines {
                lines: hurt(finding),
                aside: None,
            },
        )),
        rule.map(|rule| Part::new(Proof, "Rule", rule).headed("Deciding rule")),
        Some(Part::new(Proof, "Evidence", evidence)),
        Some(Part::new(
            Remedy,
            "Fix",
            Body::Sentence(fix.text.to_string()),
        )),
        risk.map(|risk| Part::new(Remedy, "Risk", risk)),
        Some(run.headed(format!("Run on {}", place.node))),
        Some(Part::new(
            Remedy,
            "Undo",
            Body::CommandsForLater(strings(&fix.undo)),
        )),
    ];
    let parts = parts.into_iter().flatten();
    parts.filter(|part| !part.body.is_empty()).collect()
}

fn hurt(finding: &Finding) -> Vec<String> {
    const MAX_LINES: usize = 6;
    let mut all = Vec::from_iter(&finding.affected);
    all.sort_by_key(|one| std::cmp::Reverse(one.count));
    let more = all.len().checked_sub(MAX_LINES).filter(|more| *more > 0);
    let lines = all
        .into_iter()
        .take(MAX_LINES)
        .map(|one| format!("{}, {}", Text::from(one), count(one.count, "failure")));
    lines
        .chain(more.map(|more| format!("and {more} more, which --json has")))
        .collect()
}

impl Part {
    fn new(topic: Topic, label: &'static str, body: Body) -> Self {
        Self {
            label,
            heading: label.to_owned(),
            topic,
            body,
        }
    }

    fn headed(self, heading: impl Into<String>) -> Self {
        Self {
            heading: heading.into(),
            ..self
        }
    }
}

impl Body {
    fn is_empty(&self) -> bool {
        match self {
            Self::Lines { lines, aside } => lines.is_empty() && aside.is_none(),
            Self::Commands(commands) | Self::CommandsForLater(commands) => commands.is_empty(),
            Self::Sentence(_) | Self::Caution(_) | Self::Code { .. } => false,
        }
    }
}
