use std::process::ExitCode;

use anyhow::{Context, Result};
use tracer_diagnose::causes;
use tracer_report::manual_entry;

use super::output::{Output, print};

/// Describe a cause: its symptom, evidence and fix
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nettrace explain
  nettrace explain bridge-netfilter-off")]
pub struct Explain {
    /// A cause's id, such as bridge-netfilter-off; with none, list them
    id: Option<String>,
}

impl Explain {
    pub fn run(self, output: &Output) -> Result<ExitCode> {
        output.refuse_report_options()?;
        let ids = || causes::ALL.iter().map(|cause| cause.id);
        let text = match &self.id {
            None => ids().collect::<Vec<_>>().join("\n"),
            Some(id) => causes::with_id(id).map(manual_entry).with_context(|| {
                format!("there is no cause '{id}'; `nettrace explain` lists them")
            })?,
        };
        let json = serde_json::json!({ "cause": self.id, "text": text });
        print(&format!(
            "{}\n",
            if output.json { json.to_string() } else { text }
        ))?;
        Ok(ExitCode::SUCCESS)
    }
}
