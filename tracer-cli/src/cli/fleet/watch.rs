//! `fleet watch`.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::mpsc::Receiver;
use tracer_diagnose::report::DestinationReport;
use tracer_model::text::HostName;

use super::ClusterOptions;
use super::ask::AskOptions;
use super::question::StartOptions;
use crate::cli::board::Board;
use crate::cli::output::Output;
use crate::cli::trace::Manner;
use crate::cli::tracing::TracingOptions;
use crate::cli::watch::FilterWords;
use crate::fleet::{Bulletin, Request};

const REDRAW: Duration = Duration::from_millis(500);

/// Follow every connection and UDP exchange on every node, and report those that fail
#[derive(clap::Args)]
pub struct Watch {
    #[command(flatten)]
    filter: FilterWords,
    #[command(flatten)]
    start: StartOptions,
    #[command(flatten)]
    tracing: TracingOptions,
    #[command(flatten)]
    ask: AskOptions,
}

impl Watch {
    pub(super) async fn run(self, cluster: &ClusterOptions, output: &Output) -> Result<ExitCode> {
        let manner = Manner {
            watch: true,
            timeout: self.tracing.timeout,
            ..Manner::default()
        };
        let question = manner.question(self.filter.topic()?, self.start.origin());
        let request: Request = self.tracing.request(question);
        self.ask.ask(request, cluster, output).await
    }
}

/// Returns when the watches have ended. A bulletin is past redacting, so `--redact` shows none.
pub async fn show(mut bulletins: Receiver<(HostName, Bulletin)>, output: &Output) {
    let (mut board, mut tables, mut drawn) = (Board::new(output), BTreeMap::new(), Instant::now());
    while let Some((node, bulletin)) = bulletins.recv().await {
        match bulletin {
            _ if output.redact => {}
            Bulletin::Met(mut met) => {
                met.line = format!("{node}: {}", met.line);
                board.announce(&met);
            }
            Bulletin::Table(rows) => {
                tables.insert(
                    node,
                    Vec::from_iter(rows.into_iter().map(DestinationReport::from)),
                );
                if drawn.elapsed() >= REDRAW {
                    drawn = Instant::now();
                    board.show(DestinationReport::merged(tables.values().flatten()));
                }
            }
        }
    }
}
