//! What kube-proxy needs and a kernel lacks.

use crate::text::{Redact, Term, Text};

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct MissingFeature {
    pub name: Term,
    pub module: Term,
    /// The kernel's build option.
    pub config: Term,
    pub evidence: Text,
}
