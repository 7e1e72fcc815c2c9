//! The command line: a file per command.

mod agent;
mod board;
mod dns;
mod doctor;
mod explain;
mod fleet;
mod functions;
mod generate;
mod output;
mod paths;
mod replay;
mod service;
mod trace;
mod tracing;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use nix::sys::resource::Resource;
use output::Output;

const EXAMPLES: &str = "Examples:
  sudo nettrace service https://cart.shop/items --pod deploy/front
  sudo nettrace dns
  sudo nettrace watch --pod deploy/front
  sudo nettrace dns --redact --html report.html";
const EXIT_STATUS: &str = "Exit status: 0 healthy, 1 broken, 2 could not run, 3 inconclusive.";

/// Follows a pod's DNS and Service packets through this node, and says where they died and why.
#[derive(Parser)]
#[command(name = "nettrace", version, after_help = format!("{EXAMPLES}\n\n{EXIT_STATUS}"), max_term_width = 100)]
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
    Watch(watch::Watch),
    Doctor(doctor::Doctor),
    Replay(replay::Replay),
    Fleet(fleet::Fleet),
    Explain(explain::Explain),
    Generate(generate::Generate),
    #[command(subcommand, hide = true)]
    Agent(agent::Agent),
}

/// Runs the command line of this process.
pub fn run() -> ExitCode {
    let Arguments { command, output } = match fleet::Plugin::is_how_we_were_called() {
        true => {
            let fleet::Plugin { fleet, output } = parse();
            Arguments {
                command: Command::Fleet(fleet),
                output,
            }
        }
        false => parse(),
    };
    if output.verbose > 1 {
        env_logger::Builder::new()
            .filter_level(log::LevelFilter::Debug)
            .init();
    }
    tracer_node::platform::raise_to_the_hard_limit(Resource::RLIMIT_NOFILE);
    execute(command, &output).unwrap_or_else(|error| output::fail(&error))
}

/// Like [`Parser::parse`], which ends the process on a mistake, and checks the files named too.
fn parse<T: Parser>() -> T {
    if let Err(error) = paths::check(&T::command().get_matches()) {
        output::say_on_stderr(&format!("nettrace: {error:#}"));
        std::process::exit(2);
    }
    T::parse()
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
        Command::Watch(command) => runtime()?.block_on(command.run(output)),
        Command::Doctor(command) => runtime()?.block_on(command.run(output)),
        Command::Fleet(command) => runtime()?.block_on(command.run(output)),
        Command::Agent(command) => runtime()?.block_on(command.run()),
        Command::Replay(command) => command.run(output),
        Command::Explain(command) => command.run(output),
        Command::Generate(command) => command.run(output),
    }
}
