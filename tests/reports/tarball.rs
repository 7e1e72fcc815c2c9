//! The release's tarball, on a node that has nothing else.

use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use lab::cluster::Lab;
use lab::nettrace::Run;
use lab::report::Report;
use lab::scenario::Scenario;
use nix::unistd::chdir;

use crate::run::stdout;

const UNPACKED: &str = "/run/lab/unpacked";

pub fn scenarios() -> Vec<Scenario> {
    vec![Scenario::custom(diagnoses_with_an_empty_path).once()]
}

fn diagnoses_with_an_empty_path(lab: &mut Lab) -> Result<()> {
    let tarball = env::var_os("NETTRACE_TARBALL")
        .context("name a tarball from `cargo xtask dist` in NETTRACE_TARBALL")?;
    fs::create_dir(UNPACKED)?;
    stdout(
        Command::new("tar")
            .args(["-C", UNPACKED, "-xzf"])
            .arg(tarball),
    )?;
    let binary = format!("{UNPACKED}/nettrace");
    let size = fs::metadata(&binary)?.len();
    ensure!(size < 20_000_000, "the binary has {size} bytes");
    let deploy = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
    stdout(Command::new("diff").args(["-r", deploy, &format!("{UNPACKED}/deploy")]))?;

    lab.disable_bridge_netfilter()?;
    let arguments = lab.dns().with("--json").arguments();
    let output = lab.node.enter(|| {
        chdir(UNPACKED)?;
        Ok(Command::new(&binary)
            .args(arguments.split_whitespace())
            .env_clear()
            .env("PATH", "")
            .output()?)
    })?;
    let run = Run {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout)?,
        stderr: String::from_utf8(output.stderr)?,
    };
    Report::of(&run)?
        .finding_has(&[("cause", "bridge-netfilter-off"), ("confidence", "proven")])?;

    let complete = "source completions/nettrace.bash; COMP_WORDS=(nettrace dns --ht); COMP_CWORD=2; \
                    _nettrace nettrace --ht dns; echo ${COMPREPLY[@]}";
    let offered = stdout(
        Command::new("bash")
            .args(["-c", complete])
            .current_dir(UNPACKED),
    )?;
    ensure!(offered.trim() == "--html", "bash offers {offered:?}");
    stdout(
        Command::new("mandoc")
            .args(["-Tlint", "-Werror", "nettrace.1"])
            .current_dir(UNPACKED),
    )
    .map(drop)
}
