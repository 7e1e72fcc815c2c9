//! Sends what makes a proxy dial, and follows the connection that it then makes.

use anyhow::Result;
use tracer_diagnose::journey::Exchange;
use tracer_model::record::{Effort, ProbeKind, Role};
use tracer_model::text::sorted_set;
use tracer_node::probe::ProbePlan;

use super::prober::Pace;
use super::session::Session;

/// How many of the identities that a pod's rules single out are tried as its proxy's.
const MAX_IDENTITIES: usize = 4;

impl Session {
    /// Opens one connection in full. `handshakes` show which proxies it will meet. Returns the
    /// connections that those made for it.
    pub(super) async fn converse(
        &mut self,
        plan: ProbePlan,
        handshakes: &mut Vec<Exchange>,
    ) -> Result<Vec<Exchange>> {
        let node = self.survey.node.clone();
        let met = handshakes
            .iter()
            .filter_map(|handshake| handshake.proxy(&node));
        // The client's proxy hides which backend it will take.
        let backends = node
            .endpoints(plan.protocol(), plan.server)
            .iter()
            .chain([&plan.server]);
        let backends = backends.filter_map(|backend| node.pod_at(backend.ip()));
        let proxies = met.chain(backends.filter(|pod| pod.rules.redirects().is_some()));
        self.follow_proxies(proxies.map(|pod| pod.id).collect())?;
        self.budget.open_the_reserve();
        let sent = self.send(vec![plan], Pace::Together).await?;
        self.follow_proxies(Vec::new())?;
        let legs = Vec::from_iter(sent.iter().flat_map(|probe| self.analysis.legs_of(probe)));
        let is_served = sent
            .iter()
            .any(|probe| probe.dialogue().is_some_and(|it| it.is_served()));
        if !is_served && legs.iter().any(|leg| !leg.fate(&node).outcome.is_success()) {
            self.survey_again()?;
        }
        handshakes.extend(sent);
        Ok(legs)
    }

    /// Has a connection followed to each backend whose pod here has a proxy.
    pub(super) async fn hold_behind_the_servers_proxies(
        &mut self,
        main: &ProbePlan,
        seen: &mut Vec<Exchange>,
    ) -> Result<()> {
        let node = self.survey.node.clone();
        let endpoints = node.endpoints(main.protocol(), main.server);
        let is_its = |one: &&Exchange| one.server == main.server || endpoints.contains(&one.server);
        let proxied = seen
            .iter()
            .filter(is_its)
            .filter(|one| one.proxy_by_the_server(&node).is_some());
        for server in sorted_set(proxied.map(Exchange::backend)) {
            // Through a Service with several, it could come to any.
            let (role, server) = match endpoints.len() {
                0 | 1 => (Role::Main, main.server),
                _ => (Role::Endpoint, server),
            };
            let kind = ProbeKind::HeldConnection;
            self.converse(
                ProbePlan {
                    role,
                    kind,
                    server,
                    ..main.clone()
                },
                seen,
            )
            .await?;
        }
        Ok(())
    }

    /// Gives the way that `leg` took the same rounds as any other. A proxy would make a full
    /// connection for each, which the application would hear of. So they are handshakes that get
    /// past the redirect as its own do, by its user, group or mark.
    pub(super) async fn be_thorough_as_the_proxy(
        &mut self,
        main: &ProbePlan,
        leg: &Exchange,
        effort: Effort,
    ) -> Result<Vec<Exchange>> {
        let node = self.survey.node.clone();
        let Some(pod) = node
            .pod(main.source.netns.id)
            .filter(|pod| leg.origin == Some(pod.id))
        else {
            return Ok(Vec::new());
        };
        for proxy in main
            .source
            .application()
            .as_its_proxy(pod)
            .into_iter()
            .take(MAX_IDENTITIES)
        {
            let plan = ProbePlan {
                source: main.source.running(|| proxy),
                server: leg.server,
                ..main.clone()
            };
            let trial = ProbePlan {
                role: Role::PastTheProxy,
                timeout: plan.timeout / 2,
                ..plan.clone()
            };
            let tried = self.send(vec![trial], Pace::Together).await?;
            let has_left = |one: &Exchange| {
                let mut events = one
                    .request()
                    .into_iter()
                    .flat_map(|request| request.events());
                events.any(|event| event.netns != pod.id)
                    && one.proxy_by_the_client(&node).is_none()
            };
            if tried.iter().any(has_left) {
                let mut seen = self.send(vec![plan.clone()], Pace::UntilFailure).await?;
                self.be_thorough(std::slice::from_ref(&plan), effort, &mut seen)
                    .await?;
                if self.first_failure(&seen).is_none() {
                    self.test_sizes(&plan.source, &seen).await?;
                }
                return Ok(seen);
            }
        }
        Ok(Vec::new())
    }
}
