//! A server fails when what it needs does: for DNS the API server or its own resolver, and for a
//! proxy its onward connection. The cause is then that of the server's own exchange.

use tracer_model::record::Role;
use tracer_model::text::text;

use crate::causes::{intercepted_by_proxy, no_endpoints};
use crate::evidence::Case;
use crate::finding::{Confidence, Finding, Trait};

pub fn at_fault(case: &Case, consequence: &Finding) -> Option<Finding> {
    if consequence.cause == &no_endpoints::CAUSE {
        return case.is_for_cluster_dns().then(|| way_to_the_api(case))?;
    }
    if !consequence.cause.is(Trait::Symptom) || !case.reached_its_server() {
        return None;
    }
    match case.needs_an_upstream()? {
        true => way_upstream(case),
        false => way_to_the_api(case),
    }
}

/// `own` is what the proxy's reply comes to by itself.
pub fn past_the_proxy(case: &Case, own: Option<&Finding>) -> Option<Finding> {
    // A proxy may try another endpoint, and the application is none the wiser.
    let leg = case.onward().filter(|_| !case.has_its_answer())?;
    let finding = case.of(leg).diagnose()?;
    if own.is_some() && finding.cause == &intercepted_by_proxy::CAUSE {
        return None;
    }
    let is_in_doubt = leg.onward.is_some_and(|onward| onward.is_in_doubt);
    let tie = text!(
        "A proxy in {} took the connection to {}, and made its own to {}{}.",
        leg.source_name(case.node),
        case.describe(case.exchange.server),
        leg.server,
        is_in_doubt.then_some(", to judge by its time alone")
    );
    let consequence = own.map(|own| own.summary.clone());
    Some((finding.likely_unless(!is_in_doubt).evidence([tie])).evidence(consequence))
}

fn way_upstream(case: &Case) -> Option<Finding> {
    // With several resolvers, one that answers is enough.
    if case.upstream_queries().any(|query| case.succeeded(query)) {
        return None;
    }
    case.of(case.upstream_queries().next()?).diagnose()
}

fn way_to_the_api(case: &Case) -> Option<Finding> {
    if case
        .with_role(Role::ApiServer)
        .any(|probe| case.succeeded(probe))
    {
        return None;
    }
    let probe = case.of(case.with_role(Role::ApiServer).next()?);
    let server = probe
        .client_pod()
        .and_then(|pod| case.node.dns_server_in(pod));
    let line = server.and_then(|server| server.api_line.as_ref());
    let mut finding = probe.diagnose()?;
    finding.summary = text!(
        "{} cannot reach the API server. {}",
        probe.client_name(),
        finding.summary
    );
    // DNS is known to be down, even where this only shows the packet leaving the node.
    finding.confidence = finding.confidence.min(Confidence::Likely);
    Some(finding.evidence(line.map(|line| text!("Its log: {line}")))).filter(Finding::is_decisive)
}
