//! Tells UDP flows that are stuck on an old backend from those that still work, or soon will.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use tracer_diagnose::evidence::flows::{flows_in_doubt, has_stuck_flows};
use tracer_model::net::DNS_PORT;
use tracer_model::netfilter::Pin;
use tracer_model::node::{Namespace, Node};
use tracer_model::record::{ProbeKind, Query, Role};
use tracer_node::probe::ProbePlan;

use super::prober::Pace;
use super::session::Session;
use super::source;

/// The time that kube-proxy gets to delete the flows of a backend that has just stopped.
pub const CLEAN_UP: Duration = Duration::from_secs(1);
const MAX_FORMER_ENDPOINTS: usize = 8;

impl Session {
    /// kube-proxy keeps a flow to a backend for as long as that serves, so the rules alone cannot
    /// say that the flow is stuck. `baseline` is the node as the run began.
    pub(super) async fn test_former_endpoints(
        &mut self,
        baseline: &Node,
        services: &[IpAddr],
    ) -> Result<()> {
        let plan = |(pin, user): (Pin, &Namespace)| {
            let query = Query::any_answer_will_do(baseline.default_dns_name());
            let kind = match pin.service.port() {
                DNS_PORT => ProbeKind::Query(query),
                _ => ProbeKind::Datagram,
            };
            let source = source::of_pod(&self.survey, user, false)?;
            Some(ProbePlan::new(
                Role::FormerEndpoint,
                &source,
                kind,
                pin.backend,
                self.timeout / 2,
            ))
        };
        let in_doubt = flows_in_doubt(baseline, services).into_iter();
        let plans = in_doubt.filter_map(plan).take(MAX_FORMER_ENDPOINTS);
        // Twice, so that one lost datagram condemns nothing.
        let plans = plans.flat_map(|plan| [plan.clone(), plan]).collect();
        let probes = self.send(plans, Pace::Together).await?;
        if has_stuck_flows(baseline, services, &probes) {
            tokio::time::sleep(CLEAN_UP).await;
            self.survey_again()?;
        }
        Ok(())
    }
}
