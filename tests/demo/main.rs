//! Shows nettrace on a small cluster: healthy, broken by missing bridge netfilter, and mended.

use std::process::{ExitCode, Stdio};

use anyhow::{Result, ensure};
use lab::cluster::{Lab, Shape};
use lab::dns::API_NAME;
use lab::dns::client::resolve;
use lab::judge::CAPTURE;
use lab::nettrace::Nettrace;
use lab::plan::Family;
use lab::proxy::{Mode, Protocol};
use lab::report::Report;
use lab::{machine, sandbox};

fn main() -> Result<ExitCode> {
    if sandbox::task().is_none() {
        let ended_well = sandbox::run("demo", Stdio::inherit)?.status.success();
        return Ok(if ended_well {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        });
    }
    sandbox::furnish()?;
    let lab = Lab::build(0, Mode::IptablesNft, Family::V4, Shape::default())?;
    let (client, server) = (&lab.client.name, &lab.local.name);
    println!(
        "\n== 1. {client} and {server} share bridge {}",
        lab.plan.bridge
    );
    show(&lab, "healthy")?;

    lab.disable_bridge_netfilter()?;
    if machine::has_bridge_netfilter() {
        println!(
            "\n== 2. {} is now 0 on the node",
            lab.bridge_netfilter_sysctl()
        );
        println!(
            "The br_netfilter module stays loaded, because this kernel is yours. Packets fare"
        );
        println!("just as they would without it; `cargo xtask demo --guest` really unloads it.");
    } else {
        println!("\n== 2. The br_netfilter module is now unloaded");
    }
    let report = show(&lab, "broken")?;
    report.finding_has(&[("cause", "bridge-netfilter-off")])?;

    println!("\n== 3. The printed fix is applied");
    for command in report.strings("findings.0.fix.commands") {
        println!("{}# {command}", lab.node.hostname);
        print!("{}", lab.node.shell(command)?);
    }
    show(&lab, "healthy")?;
    Ok(ExitCode::SUCCESS)
}

/// Shows what the pod's own lookup does and what nettrace says, and checks that both are `status`.
fn show(lab: &Lab, status: &str) -> Result<Report> {
    let answer = resolve(&lab.client, API_NAME, Protocol::Udp);
    match &answer {
        Ok(address) => println!("The pod resolves {API_NAME} to {address}.\n"),
        Err(_) => println!("The pod gets no answer for {API_NAME}.\n"),
    }
    ensure!(
        answer.is_ok() == (status == "healthy"),
        "the lab is not {status}"
    );
    let arguments = format!(
        "{} --write {CAPTURE}",
        lab.dns().starting_at("").arguments()
    );
    let nettrace = Nettrace::on(&lab.node, &arguments);
    let on_this_terminal = nettrace.adjusted(|command| {
        command
            .envs(std::env::vars_os())
            .stdout(Stdio::inherit())
            .stderr(Stdio::inherit())
    });
    on_this_terminal.run()?;
    let replay = Nettrace::quietly_on(&lab.node, &format!("replay {CAPTURE} --json"));
    let report = Report::of(&replay.run()?)?;
    report.has("status", status)?;
    Ok(report)
}
