use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracer_model::net::{Direction, Family, Hook};
use tracer_model::netfilter::{Backend, Rule};
use tracer_model::node::Node;

use super::cause::Cause;
use super::shell::Change;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub cause: Cause,
    pub confidence: Confidence,
    pub summary: String,
    pub place: Place,
    pub rule: Option<DecidingRule>,
    pub evidence: Vec<String>,
    pub fix: Fix,
    /// How many exchanges showed it.
    pub count: u64,
    /// The nodes whose clients met it, when several took part.
    pub clients_on: Vec<String>,
    /// The index of an exchange that shows it.
    pub exchange: Option<usize>,
    /// What sets this fault apart from another with the same cause and place.
    #[serde(skip)]
    pub subject: Option<String>,
}

/// From the surest down.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    /// The packet was seen doing it.
    Proven,
    Likely,
    Possible,
}

tracer_model::net::display_as_serialized!(Confidence);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    pub node: String,
    pub pod: Option<String>,
    pub interface: Option<String>,
    pub hook: Option<Hook>,
    pub direction: Option<Direction>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DecidingRule {
    pub backend: Backend,
    pub family: Family,
    pub table: String,
    pub chain: String,
    pub handle: Option<u64>,
    pub position: Option<usize>,
    pub text: String,
    /// Found by matching the packet against the rules, not by tracing them.
    pub inferred: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Fix {
    pub text: String,
    pub commands: Vec<String>,
    pub undo: Vec<String>,
    pub risk: Option<String>,
}

impl DecidingRule {
    pub fn whereabouts(&self) -> String {
        let number = self
            .handle
            .map(|handle| format!(", handle {handle}"))
            .or(self.position.map(|position| format!(", rule {position}")));
        let inferred = if self.inferred {
            " (inferred by matching, not traced)"
        } else {
            ""
        };
        format!(
            "{}: table {} {}, chain {}{}{inferred}",
            self.backend,
            self.family,
            self.table,
            self.chain,
            number.unwrap_or_default()
        )
    }

    pub fn new(rule: &Rule, inferred: bool) -> Self {
        let Rule {
            backend,
            family,
            table,
            chain,
            handle,
            position,
            text,
            ..
        } = rule.clone();
        Self {
            backend,
            family,
            table,
            chain,
            handle,
            position,
            text,
            inferred,
        }
    }
}

impl Finding {
    /// A finding that rests on the node's state alone.
    pub fn on_node(node: &Node, cause: Cause, summary: String) -> Self {
        Self::at(node.name(), cause, summary)
    }

    pub fn at(node: &str, cause: Cause, summary: String) -> Self {
        Self {
            cause,
            confidence: Confidence::Likely,
            summary,
            place: Place {
                node: node.to_owned(),
                ..Place::default()
            },
            rule: None,
            evidence: Vec::new(),
            fix: Fix::default(),
            count: 0,
            clients_on: Vec::new(),
            exchange: None,
            subject: None,
        }
    }

    pub fn is_decisive(&self) -> bool {
        self.confidence != Confidence::Possible && !self.cause.is_inconclusive()
    }

    pub fn at_most(mut self, confidence: Confidence) -> Self {
        self.confidence = self.confidence.max(confidence);
        self
    }

    pub fn likely_unless(self, is_proven: bool) -> Self {
        if is_proven {
            self
        } else {
            self.at_most(Confidence::Likely)
        }
    }

    pub fn about(mut self, subject: impl ToString) -> Self {
        self.subject = Some(subject.to_string());
        self
    }

    pub fn on_interface(mut self, name: &str) -> Self {
        self.place.interface = Some(name.to_owned());
        self
    }

    /// Places it on the node itself, wherever the packet was last seen.
    pub fn outside_pods(mut self) -> Self {
        self.place.pod = None;
        self
    }

    pub fn evidence(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(lines);
        self
    }

    pub fn fix(mut self, text: impl Into<String>) -> Self {
        self.fix.text = text.into();
        self
    }

    /// Offers all of the changes, or none if one cannot be written safely.
    pub fn changes(mut self, changes: impl IntoIterator<Item = Option<Change>>) -> Self {
        let changes: Vec<_> = changes
            .into_iter()
            .collect::<Option<_>>()
            .unwrap_or_default();
        self.fix.undo = changes
            .iter()
            .rev()
            .filter_map(|change| change.undo.clone())
            .collect();
        self.fix.commands = changes.into_iter().map(|change| change.apply).collect();
        self
    }

    pub fn risk(mut self, risk: Option<String>) -> Self {
        self.fix.risk = risk;
        self
    }

    /// Makes `self` the root cause, with what it led to as its first evidence.
    pub fn behind(mut self, consequence: Self) -> Self {
        self.evidence.insert(0, consequence.summary);
        Self {
            count: consequence.count,
            exchange: self.exchange.or(consequence.exchange),
            ..self
        }
    }
}
