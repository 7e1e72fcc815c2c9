//! The second reading of a watch: its part of the exchanges that other nodes ask about.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use tracer_model::capture::Recording;
use tracer_model::node::Node;

use super::excerpt::Excerpt;
use crate::analysis::Analysis;
use crate::evidence::Case;
use crate::journey::{Exchange, RequestId};

/// Past this, the rest count as lost. Only datagrams with no id of their own come near it.
const MAX_EXCERPTS: usize = 50_000;

pub struct Arrivals {
    wanted: Arc<HashSet<RequestId>>,
    pub excerpts: Vec<Excerpt>,
    pub is_incomplete: bool,
}

impl Arrivals {
    pub(super) fn read(capture: &impl Recording, wanted: Arc<HashSet<RequestId>>) -> Result<Self> {
        let mut analysis = Analysis {
            arrivals: Some(Self {
                wanted,
                excerpts: Vec::new(),
                is_incomplete: false,
            }),
            ..Analysis::default()
        };
        capture.play(|record| drop(analysis.feed(record)))?;
        let (node, baseline) = (analysis.node.clone(), analysis.baseline());
        let mut arrivals = analysis
            .arrivals
            .context("the capture changed while it was read")?;
        // A request still open at the end was seen all the same, though its fate is not known.
        let mut has_more = true;
        while has_more {
            has_more = analysis.assembler.wake_those_due(u64::MAX);
            let mut open = analysis.assembler.close(|_| true);
            open.iter_mut().for_each(|exchange| exchange.tidy(&node));
            arrivals.take(open, &node, &baseline, analysis.clock_ns);
        }
        Ok(arrivals)
    }

    pub fn take(&mut self, exchanges: Vec<Exchange>, node: &Node, baseline: &Node, now_ns: u64) {
        let (arrived, mut upstream): (Vec<_>, Vec<_>) =
            exchanges.into_iter().partition(|one| one.origin.is_none());
        // A DNS server's own failed queries explain its silence.
        let servers: Vec<_> = node.dns_pods().map(|pod| Some(pod.id)).collect();
        upstream.retain(|one| servers.contains(&one.origin));
        for exchange in arrived
            .iter()
            .filter(|one| one.ids().any(|id| self.wanted.contains(&id)) && !one.is_overheard(node))
        {
            self.is_incomplete |= self.excerpts.len() >= MAX_EXCERPTS;
            let case = Case::new(exchange, node, baseline, &upstream);
            let is_judged = case.fate.outcome.is_final() || Analysis::has_waited(exchange, now_ns);
            let finding = case.diagnose().filter(|_| is_judged);
            self.excerpts
                .extend(Excerpt::of(&case, finding).filter(|_| !self.is_incomplete));
        }
    }
}
