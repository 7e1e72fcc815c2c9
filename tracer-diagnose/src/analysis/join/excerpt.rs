//! One node's part of an exchange, kept after the node's snapshot is gone.

use tracer_model::record::Headers;

use crate::evidence::Case;
use crate::finding::Finding;
use crate::journey::Visit;
use crate::report::ExchangeReport;

const MAX_HEALTHY: usize = 8;

pub struct Excerpt {
    pub visit: Visit,
    pub finding: Option<Finding>,
    pub report: ExchangeReport,
    /// Of each packet in the report, as first seen.
    pub headers: Vec<Headers>,
}

impl Excerpt {
    pub fn of(case: &Case, finding: Option<Finding>) -> Option<Self> {
        let packets = case.exchange.packets.iter();
        Some(Self {
            visit: case.exchange.visit(case.node)?,
            finding,
            report: ExchangeReport::new(case),
            headers: packets
                .map(|packet| packet.first().headers.clone())
                .collect(),
        })
    }
}

/// An exchange that worked for each of a few backends, and a bounded number that failed. Those are spread over the whole
/// capture, since another node's may cover only a part of it.
pub struct Sample {
    healthy: Vec<Excerpt>,
    failed: Vec<Excerpt>,
    limit: usize,
    offered: u64,
    stride: u64,
    /// For a sweep's trace: a failure of each client and address that never left the node.
    local: Option<Vec<LocalFailure>>,
}

pub struct LocalFailure {
    pub finding: Finding,
    pub journey: ExchangeReport,
}

impl Sample {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            healthy: Vec::new(),
            failed: Vec::new(),
            limit,
            offered: 0,
            stride: 1,
            local: None,
        }
    }

    /// Each of its addresses needs a journey of its own, to be put down to its fault.
    pub(super) fn of_a_sweep(limit: usize) -> Self {
        Self {
            local: Some(Vec::new()),
            ..Self::new(limit)
        }
    }

    pub fn offer(&mut self, case: &Case, finding: Option<&Finding>) {
        let Some(finding) = finding else {
            let backend = case.exchange.backend();
            // Only behind a connection can the far node know of a fault that its client does not.
            let is_another = case.is_a_handshake()
                && !case.was_followed_up()
                && self.healthy.len() < MAX_HEALTHY
                && self.healthy.iter().all(|one| one.visit.backend != backend);
            if self.healthy.is_empty() || is_another {
                self.healthy
                    .extend(Excerpt::of(case, None).filter(|one| one.visit.request_out.is_some()));
            }
            return;
        };
        let exchange = case.exchange;
        if let Some(local) = self
            .local
            .as_mut()
            .filter(|_| exchange.visit(case.node).is_none())
        {
            let is_known = |it: &LocalFailure| {
                (it.journey.client.ip(), it.journey.server)
                    == (exchange.client.ip(), exchange.server)
            };
            if !local.iter().any(is_known) {
                local.push(LocalFailure {
                    finding: finding.clone(),
                    journey: ExchangeReport::new(case),
                });
            }
            return;
        }
        if self.offered.is_multiple_of(self.stride) {
            self.failed.extend(Excerpt::of(case, Some(finding.clone())));
        }
        self.offered += 1;
        if self.failed.len() > self.limit {
            self.failed = std::mem::take(&mut self.failed)
                .into_iter()
                .step_by(2)
                .collect();
            self.stride *= 2;
        }
    }

    pub(super) fn finish(mut self) -> (Vec<Excerpt>, Vec<LocalFailure>) {
        self.failed.extend(self.healthy);
        (self.failed, self.local.unwrap_or_default())
    }
}
