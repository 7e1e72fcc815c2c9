//! What kube-proxy needs and a kernel lacks.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MissingFeature {
    pub name: String,
    pub module: String,
    /// The kernel's build option.
    pub config: String,
    pub evidence: String,
}
