//! `replay` as it is typed at a shell, in a directory with the captures of two nodes.

use std::process::Command;

use anyhow::{Result, ensure};
use lab::sandbox::binary_under_test;
use libtest_mimic::Trial;
use tempfile::TempDir;

use crate::recorded::FORMAT_1;

pub fn tests() -> Vec<Trial> {
    let test = |name: &str, check: fn(&Shell) -> Result<()>| {
        Trial::test(format!("replaying::{name}"), move || {
            let outcome = Shell::new().and_then(|shell| check(&shell));
            Ok(outcome.map_err(|error| format!("{error:#}"))?)
        })
    };
    vec![
        test("no_output_replaces_a_capture", outputs),
        test("every_form_of_input_gives_the_same_report", inputs),
        test("what_cannot_be_read_is_refused_with_the_reason", refusals),
    ]
}

struct Shell(TempDir);

impl Shell {
    fn new() -> Result<Self> {
        let shell = Self(TempDir::new()?);
        shell.prints(&format!(
            "zcat '{FORMAT_1}/firewall-drop_joined.capture.gz' >a.capture
             zcat '{FORMAT_1}/firewall-drop_joined.peer-capture.gz' >b.capture
             gzip -k a.capture b.capture"
        ))?;
        Ok(shell)
    }

    /// The exit status, stdout and stderr.
    fn run(&self, script: &str) -> Result<(Option<i32>, String, String)> {
        let output = Command::new("bash")
            .args(["-ec", &format!("nettrace() {{ \"$0\" \"$@\"; }}\n{script}")])
            .arg(binary_under_test())
            .current_dir(&self.0)
            .output()?;
        let [stdout, stderr] = [output.stdout, output.stderr].map(String::from_utf8);
        Ok((output.status.code(), stdout?, stderr?))
    }

    fn prints(&self, script: &str) -> Result<String> {
        let (code, stdout, stderr) = self.run(script)?;
        ensure!(code == Some(0) || !stdout.is_empty(), "{script}: {stderr}");
        ensure!(code != Some(2), "{script}: {stderr}");
        Ok(stdout)
    }

    fn refuses(&self, script: &str, reason: &str) -> Result<()> {
        let (code, stdout, stderr) = self.run(script)?;
        ensure!(
            code == Some(2) && stdout.is_empty() && stderr.contains(reason),
            "{script}: exit status {code:?}\n{stdout}{stderr}"
        );
        Ok(())
    }
}

fn outputs(shell: &Shell) -> Result<()> {
    let before = shell.prints("ln -s a.capture link; cksum *")?;
    for arguments in [
        "replay --html *.capture",
        "replay --pcapng *.gz",
        "replay --redact --write *.capture",
        "replay b.capture --html new.html --pcapng link",
        "replay . --html a.capture",
        "replay - --redact --write a.capture <a.capture",
        "fleet dns --kubeconfig absent --html a.*.gz",
    ] {
        shell.refuses(&format!("nettrace {arguments}"), "holds a capture")?;
    }
    shell.refuses("nettrace replay --html a.*.gz", "<FILE>")?;
    ensure!(shell.prints("cksum *")? == before, "a file was written");
    Ok(())
}

fn inputs(shell: &Shell) -> Result<()> {
    let alone = [
        "nettrace replay a.capture.gz",
        "nettrace replay - <a.capture",
        "cat a.capture.gz | nettrace replay -",
        "(echo; cat a.capture) | nettrace replay -",
        "mkdir one; cp a.capture.gz one; nettrace replay one",
    ];
    let joined = [
        "nettrace replay *.gz",
        "cat b.capture.gz | TMPDIR=/nowhere nettrace replay a.capture -",
        "nettrace replay <(cat a.capture) <(cat b.capture)",
        "nettrace replay . --html report.html",
        "mkfifo idle; nettrace replay . --html report.html",
    ];
    for (files, forms) in [("a.capture", alone), ("a.capture b.capture", joined)] {
        let wanted = shell.prints(&format!("nettrace replay {files}"))?;
        for form in forms {
            ensure!(shell.prints(form)? == wanted, "`{form}` differs");
        }
    }
    shell
        .prints("cat b.capture | nettrace replay a.capture - --redact --write x.gz --write y.gz")?;
    let redacted = shell.prints("gzip -t x.gz y.gz; nettrace replay x.gz y.gz")?;
    ensure!(redacted.contains("firewall-drop"), "{redacted}");
    Ok(())
}

fn refusals(shell: &Shell) -> Result<()> {
    shell.refuses("mkdir empty; nettrace replay empty", "no capture")?;
    shell.refuses("nettrace replay - - <a.capture", "only once")?;
    shell.refuses("yes | nettrace replay a.capture -", "not a nettrace")?;
    let bomb = "head -c 64M /dev/zero | gzip -1 >zeros
        head -n 1 a.capture | gzip >bomb
        for _ in {1..17}; do cat zeros; done >>bomb";
    shell.refuses(&format!("{bomb}; nettrace replay bomb"), "over 1 GiB")?;
    shell.refuses("nettrace replay zeros", "not a nettrace")
}
