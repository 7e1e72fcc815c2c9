use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::ValueEnum;
use tracer_diagnose::diagnose::Cause;

use super::output::{Output, print};

const MANUAL: &str = include_str!("../../../docs/causes.md");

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
        let ids = || Cause::value_variants().iter().map(Cause::to_string);
        let text = match &self.id {
            None => ids().collect::<Vec<_>>().join("\n"),
            Some(id) => section(id).with_context(|| {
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

fn section(id: &str) -> Option<String> {
    let (_, rest) = MANUAL.split_once(&format!("\n### {id}\n"))?;
    Some(format!("{id}\n{}", rest.split("\n#").next()?.trim_end()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cause_has_its_three_parts_in_the_manual() {
        for cause in Cause::value_variants() {
            let text = section(&cause.to_string()).unwrap_or_default();
            assert!(
                ["Symptom:", "Evidence:", "Fix:"]
                    .iter()
                    .all(|part| text.contains(part)),
                "{cause}"
            );
        }
    }
}
