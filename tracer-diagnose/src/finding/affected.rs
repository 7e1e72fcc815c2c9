//! The failures of one fault, by who was hurt on the way to what.

use schemars::JsonSchema;
use serde::Serialize;
use tracer_model::text::{Phrase, Redact, Text, text};

use super::Finding;

const MAX_LISTED: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Redact)]
pub struct Affected {
    /// A workload, a pod, a node, or the address of a client elsewhere.
    pub client: Text,
    /// As in the report's `destinations`.
    pub destination: Text,
    pub count: u64,
}

impl Affected {
    pub fn is(&self, other: &Self) -> bool {
        (&self.client, &self.destination) == (&other.client, &other.destination)
    }
}

impl Phrase for Affected {
    fn add_to(&self, text: &mut Text) {
        text!("{} → {}", self.client, self.destination).add_to(text);
    }
}

impl Finding {
    /// Returns whether any was not listed before, and is now.
    pub fn add_affected(&mut self, more: &[Affected]) -> bool {
        let before = self.affected.len();
        for one in more {
            match self.affected.iter().position(|known| known.is(one)) {
                Some(at) => self.affected[at].count += one.count,
                None if self.affected.len() < MAX_LISTED => self.affected.push(one.clone()),
                None => {}
            }
        }
        self.affected.len() > before
    }

    /// Leaves out a failure that is reported by itself.
    pub fn take_out(&mut self, one: &Self) {
        self.count = self.count.saturating_sub(1);
        self.affected.retain_mut(|known| {
            known.count -= u64::from(one.affected.iter().any(|it| it.is(known)));
            known.count > 0
        });
    }
}
