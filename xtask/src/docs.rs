//! Writes the pages that nettrace generates. A test checks that the committed ones are current.

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::cargo;

const PAGES: [(&str, &str); 2] = [
    ("causes", "docs/causes.md"),
    ("schema", "docs/report.schema.json"),
];
const CAUSES_LINK: &str = " causes](docs/causes.md)";

pub fn write(sh: &Shell) -> Result<()> {
    let nettrace = cargo::executable(sh, &["build", "--bin", "nettrace"])?;
    for (what, path) in PAGES {
        sh.write_file(
            path,
            cmd!(sh, "{nettrace} generate {what}").output()?.stdout,
        )?;
    }
    let causes = cmd!(sh, "{nettrace} explain").read()?.lines().count();
    let readme = sh.read_file("README.md")?;
    let (before, after) = readme
        .split_once(CAUSES_LINK)
        .context("README.md gives no count of causes")?;
    let before = before.trim_end_matches(char::is_numeric);
    Ok(sh.write_file("README.md", format!("{before}{causes}{CAUSES_LINK}{after}"))?)
}
