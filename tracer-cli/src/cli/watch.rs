use std::process::ExitCode;

use anyhow::Result;
use tracer_model::record::{Filter, Topic};
use tracer_node::kernel::require_root;

use super::output::Output;
use super::trace::{Manner, NodeOptions};
use crate::live::{NodeRun, focus_on};

/// Follow every connection and UDP exchange on this node, and report those that fail
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nettrace watch
  nettrace watch --pod deploy/front --duration 5m
  nettrace watch dst net 10.0.0.0/8 and not port 10250")]
pub struct Watch {
    #[command(flatten)]
    filter: FilterWords,
    #[command(flatten)]
    options: NodeOptions,
}

#[derive(clap::Args)]
pub struct FilterWords {
    /// Only these connections, in tcpdump's words: [src|dst] host, net and port, with tcp, udp,
    /// and, or, not and parentheses. src is the client
    #[arg(value_name = "FILTER")]
    words: Vec<String>,
}

impl FilterWords {
    pub fn topic(&self) -> Result<Topic> {
        Ok(Topic::Traffic {
            filter: Filter::parse(&self.words.join(" "))?,
        })
    }
}

impl Watch {
    pub async fn run(self, output: &Output) -> Result<ExitCode> {
        let topic = self.filter.topic()?;
        require_root()?;
        let question = self.options.question(
            topic,
            Manner {
                watch: true,
                ..Manner::default()
            },
        );
        let focus = focus_on(&question.origin)?;
        self.options
            .watch(NodeRun::new(question, focus)?, output)
            .await
    }
}
