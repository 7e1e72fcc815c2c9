//! `nettrace fleet` as an operator runs it, from a machine that is not a node.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use lab::nettrace::Run;
use lab::report::Report;
use lab::sandbox::NETTRACE;
use serde_json::{Value, json};

use crate::ask::{ask_with, remember};
use crate::cluster::Cluster;
use crate::setup::control_plane::{ADDRESS, API_PORT, PKI, kubeconfig};
use crate::setup::node::Node;
use crate::setup::tools::cache;

pub const IMAGE: &str = "localhost/nettrace:dev";
/// Those of the latest [`Cluster::fleet`].
pub const CAPTURES: &str = "/run/lab/fleet-captures";
const ARCHIVE: &str = "/run/lab/nettrace-image.tar";

impl Cluster {
    /// `arguments` are plain words.
    pub fn fleet_command(&self, arguments: &str) -> Command {
        let mut command = self.control.machine.command();
        command.env("KUBECONFIG", format!("{PKI}/admin.conf"));
        // A cluster of this size must need no temporary directory.
        command.env("TMPDIR", "/nowhere");
        command.args([NETTRACE, "fleet"]).args(arguments.split(' '));
        command
    }

    /// Fails unless a replay of the run's captures gives the very same report.
    pub fn fleet(&self, arguments: &str) -> Result<Report> {
        let _ = fs::remove_dir_all(CAPTURES);
        let command = self.fleet_command(&format!("{arguments} --json --write {CAPTURES}"));
        let live = ask_with(command, &format!("$ nettrace fleet {arguments}"))?;
        let mut replay = Command::new(NETTRACE);
        let replayed = finished(replay.args(["replay", "--json", CAPTURES]).output()?)?;
        let replayed = Report::of(&replayed)?;
        // Stand-ins sort in another order than the names did.
        let is_the_same = match arguments.contains("--redact") {
            true => replayed.get("findings.0.cause") == live.get("findings.0.cause"),
            false => replayed == live,
        };
        ensure!(is_the_same, "its captures replay as {replayed:?}");
        Ok(live)
    }

    pub fn fleet_exits(&self, code: i32, arguments: &str) -> Result<String> {
        exits(code, self.fleet_command(arguments), arguments)
    }

    /// Runs a script in which `nettrace`, `kubectl` and `helm` are the administrator's.
    pub fn administer(&self, script: &str) -> Result<String> {
        self.control.machine.shell(&format!(
            "export KUBECONFIG={PKI}/admin.conf; nettrace() {{ {NETTRACE} \"$@\"; }}\n{script}"
        ))
    }

    pub fn start_fleet(&self, arguments: &str) -> Result<Child> {
        let mut command = self.fleet_command(arguments);
        Ok(command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?)
    }

    /// A child is only the launcher. The client is found among that machine's own processes.
    pub fn signal_fleet(&self, signal: &str, last_arguments: &str) -> Result<()> {
        let machine = &self.control.machine;
        let pid = machine.shell(&format!("pgrep -f '^{NETTRACE} fleet .*{last_arguments}$'"))?;
        machine.shell(&format!("kill -{signal} {pid}")).map(drop)
    }

    /// Takes little time if they are there already, with these options.
    pub fn install_agents(&self, options: &str) -> Result<String> {
        self.nodes.iter().try_for_each(import_image)?;
        let install = format!("install --deadline 120s {options}");
        let said = self.fleet_exits(0, install.trim_end())?;
        expect_words(&said, &["Agents run on"]).map(|()| said)
    }

    /// Returns the kubeconfig of a new service account in `default`, which has only these rights.
    pub fn user(&self, name: &str, verbs: &str, resources: &str) -> Result<String> {
        let create = |what: String| self.control.kubectl(&format!("create {what}"));
        create(format!(
            "clusterrole {name} --verb={verbs} --resource={resources}"
        ))?;
        create(format!(
            "clusterrolebinding {name} --clusterrole={name} --serviceaccount=default:{name}"
        ))?;
        self.account(name)
    }

    /// The same for one that has only what is bound to it elsewhere.
    pub fn account(&self, name: &str) -> Result<String> {
        let create = |what: String| self.control.kubectl(&format!("create {what}"));
        create(format!("serviceaccount {name}"))?;
        let user = json!({"token": create(format!("token {name}"))?.trim()});
        let server = format!("https://{ADDRESS}:{API_PORT}");
        let config = kubeconfig(&server, &format!("{PKI}/ca.crt"), user);
        let path = format!("/run/{name}.conf");
        self.control.machine.write(&path, &config).map(|()| path)
    }
}

/// Returns all that it printed, on one line.
pub fn exits(code: i32, mut command: Command, arguments: &str) -> Result<String> {
    let run = finished(command.output()?)?;
    remember(&format!("$ nettrace fleet {arguments}"), &run);
    let found = run.code;
    ensure!(found == Some(code), "exit status {found:?}, not {code}");
    let words = run.stderr.split_whitespace();
    let words: Vec<_> = words.chain(run.stdout.split_whitespace()).collect();
    Ok(words.join(" "))
}

/// Returns the first line in which the client says this.
pub fn await_line(client: &mut Child, start: &str) -> Result<String> {
    let mut said = BufReader::new(client.stderr.as_mut().context("no stderr")?).lines();
    let ready = said.find(|line| line.as_ref().is_ok_and(|it| it.starts_with(start)));
    Ok(ready.with_context(|| format!("it never said {start:?}"))??)
}

pub fn finished(output: Output) -> Result<Run> {
    Ok(Run {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout)?,
        stderr: String::from_utf8(output.stderr)?,
    })
}

pub fn import_image(node: &Node) -> Result<()> {
    if !fs::exists(ARCHIVE)? {
        let built = cache().with_file_name("dist/nettrace-image.tar");
        fs::copy(built, ARCHIVE).context("there is no image: run `cargo xtask dist`")?;
    }
    node.shell(&format!(
        "[ ! -e /run/has-image ] || exit 0
         ctr -n k8s.io images import {ARCHIVE}
         touch /run/has-image"
    ))
    .map(drop)
}

/// The ids of the node's processes that run `nettrace agent ROLE`.
pub fn agents(node: &Node, role: &str) -> Result<Vec<String>> {
    let found = node.shell(&format!("pgrep -f '^nettrace agent {role}' || true"))?;
    Ok(found.lines().map(str::to_owned).collect())
}

pub fn expect_words(text: &str, wanted: &[&str]) -> Result<()> {
    let missing = wanted.iter().find(|words| !text.contains(**words));
    ensure!(missing.is_none(), "{missing:?} is not in: {text}");
    Ok(())
}

/// Each node's name and status, as in `node-1 healthy`.
pub fn expect_rows(report: &Report, wanted: &[&str]) -> Result<()> {
    let spelled = |row: &Value| format!("{} {}", row["name"], row["status"]).replace('"', "");
    let rows: Vec<_> = report.list("nodes").iter().map(spelled).collect();
    ensure!(rows == wanted, "the nodes are {rows:?}");
    Ok(())
}
