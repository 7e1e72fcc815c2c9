//! nettrace's JSON report, and checks on it. Paths are dotted, as in `findings.0.place.hook`.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::nettrace::Run;

#[derive(Debug, PartialEq)]
pub struct Report(Value);

impl Report {
    /// Parses a `--json` run, and checks what the contract promises of every report.
    pub fn of(run: &Run) -> Result<Self> {
        let lines = run.stdout.lines().map(serde_json::from_str);
        let mut lines: Vec<Value> = lines
            .collect::<Result<_, _>>()
            .context("stdout is not JSON Lines")?;
        let Some(report) = lines.pop().map(Self) else {
            bail!("no report; exit status {:?}: {}", run.code, run.stderr);
        };
        ensure!(report.get("schema") == 1, "unknown schema");
        let code = match report.text("status") {
            "healthy" => 0,
            "broken" => 1,
            "inconclusive" => 3,
            other => bail!("unknown status {other:?}"),
        };
        ensure!(
            run.code == Some(code),
            "exit status {:?} for {}",
            run.code,
            report.get("status")
        );
        Ok(report)
    }

    pub fn get(&self, path: &str) -> &Value {
        let pointer = format!("/{}", path.replace('.', "/"));
        self.0.pointer(&pointer).unwrap_or(&Value::Null)
    }

    pub fn text(&self, path: &str) -> &str {
        self.get(path).as_str().unwrap_or_default()
    }

    pub fn list(&self, path: &str) -> &[Value] {
        self.get(path).as_array().map_or(&[], Vec::as_slice)
    }

    pub fn strings(&self, path: &str) -> Vec<&str> {
        self.list(path).iter().filter_map(Value::as_str).collect()
    }

    /// The text under `key` in each item of the list at `path`.
    pub fn column(&self, path: &str, key: &str) -> Vec<&str> {
        self.list(path)
            .iter()
            .filter_map(|item| item[key].as_str())
            .collect()
    }

    /// Every hop of every packet that travelled in `direction`.
    pub fn hops(&self, direction: &str) -> Vec<&Value> {
        let exchanges = self.list("exchanges").iter();
        let packets = exchanges.flat_map(|exchange| items(&exchange["packets"]));
        let packets = packets.filter(|packet| packet["direction"] == direction);
        packets.flat_map(|packet| items(&packet["hops"])).collect()
    }

    pub fn has(&self, path: &str, wanted: impl Into<Value>) -> Result<&Self> {
        let (found, wanted) = (self.get(path), wanted.into());
        ensure!(*found == wanted, "{path} is {found}, not {wanted}");
        Ok(self)
    }

    /// Checks fields of the first finding.
    pub fn finding_has(&self, fields: &[(&str, &str)]) -> Result<()> {
        let check = |&(path, wanted)| self.has(&format!("findings.0.{path}"), wanted).map(drop);
        fields.iter().try_for_each(check)
    }

    /// Checks that `words` occur somewhere under `path`.
    pub fn mentions(&self, path: &str, words: impl ToString) -> Result<&Self> {
        let (found, words) = (self.get(path).to_string(), words.to_string());
        ensure!(
            found.contains(&words),
            "{path} does not mention {words:?}: {found}"
        );
        Ok(self)
    }

    pub fn finding_mentions(&self, words: impl ToString) -> Result<()> {
        self.mentions("findings.0", words).map(drop)
    }

    /// Checks that a packet travelling in `direction` made a hop with these fields.
    pub fn has_hop(&self, direction: &str, fields: &[(&str, &str)]) -> Result<()> {
        let matches = |hop: &&Value| fields.iter().all(|&(key, wanted)| hop[key] == wanted);
        ensure!(
            self.hops(direction).iter().any(matches),
            "no {direction} hop has {fields:?}"
        );
        Ok(())
    }

    /// Checks the steps, each given as its name and its status.
    pub fn has_steps(&self, wanted: &str) -> Result<&Self> {
        let steps = self
            .column("steps", "name")
            .into_iter()
            .zip(self.column("steps", "status"));
        let found =
            Vec::from_iter(steps.map(|(name, status)| format!("{name} {status}"))).join(", ");
        ensure!(found == wanted, "the steps are `{found}`, not `{wanted}`");
        Ok(self)
    }

    /// The judge runs whatever commands there are; this checks that there were some.
    pub fn offers_a_fix(&self) -> Result<()> {
        ensure!(
            !self.list("findings.0.fix.commands").is_empty(),
            "the fix has no commands"
        );
        Ok(())
    }

    pub fn offers_no_command(&self) -> Result<()> {
        let commands = self.list("findings.0.fix.commands");
        ensure!(commands.is_empty(), "the fix has commands: {commands:?}");
        Ok(())
    }

    pub fn proves_nothing(&self) -> Result<()> {
        let confidences = self.column("findings", "confidence");
        ensure!(
            !confidences.contains(&"proven"),
            "a finding is proven, but no packet was seen"
        );
        Ok(())
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
