//! The command line: a file per command.

mod agent;
mod dns;
mod doctor;
mod explain;
mod fleet;
mod output;
mod replay;
mod service;
mod trace;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use output::Output;

const EXIT_STATUS: &str = "Exit status: 0 healthy, 1 broken, 2 could not run, 3 inconclusive.";

/// Follows a pod's DNS and Service packets through this node, and says where they died and why.
#[derive(Parser)]
#[command(name = "nettrace", version, after_help = EXIT_STATUS, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Command {
    Dns(dns::Dns),
    Service(service::Service),
    Doctor(doctor::Doctor),
    Replay(replay::Replay),
    Fleet(fleet::Fleet),
    Explain(explain::Explain),
    #[command(subcommand, hide = true)]
    Agent(agent::Agent),
}

/// Runs the command line of this process.
pub fn run() -> ExitCode {
    let Arguments { command, output } = match fleet::Plugin::is_how_we_were_called() {
        true => {
            let fleet::Plugin { fleet, output } = fleet::Plugin::parse();
            Arguments {
                command: Command::Fleet(fleet),
                output,
            }
        }
        false => Arguments::parse(),
    };
    if output.verbose > 1 {
        env_logger::Builder::new()
            .filter_level(log::LevelFilter::Debug)
            .init();
    }
    execute(command, &output).unwrap_or_else(|error| output::fail(&error))
}

fn execute(command: Command, output: &Output) -> Result<ExitCode> {
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
    };
    match command {
        Command::Dns(command) => runtime()?.block_on(command.run(output)),
        Command::Service(command) => runtime()?.block_on(command.run(output)),
        Command::Doctor(command) => runtime()?.block_on(command.run(output)),
        Command::Fleet(command) => runtime()?.block_on(command.run(output)),
        Command::Agent(command) => runtime()?.block_on(command.run()),
        Command::Replay(command) => command.run(output),
        Command::Explain(command) => command.run(output),
    }
}
