//! A packet came in on another interface than its reply would leave by.

use tracer_model::text::text;

use crate::evidence::Case;
use crate::finding::shell::{Change, sysctl_name};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Trait};

pub static CAUSE: Cause = Cause {
    id: "rp-filter-drop",
    manual: Manual {
        section: Section::Routes,
        symptom: "Traffic fails in one direction on a node with several interfaces.",
        evidence: "The reverse-path filter dropped the packet. The finding gives the interface \
            that it came in on and the one that was expected. The larger of `all` and the \
            interface's own value applies.",
        fix: "Make the routes symmetric, or set rp_filter to 2 on that interface.",
    },
    rank: Rank::Routing,
    traits: &[Trait::MayBeAstray],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let (back, loss) = (case.reverse_path()?, case.loss()?);
    let (here, source) = (back.here, back.destination());
    let link = here.routing_link(case.last()?.input_device)?;
    let own = here.sysctls.of_link(&link.name, "rp_filter")?;
    let mode = here.sysctls.in_effect(&link.name, "rp_filter")?;
    let way_back = back.link();
    let why = match way_back {
        Some(other) if other.index != link.index => {
            text!("the route back to {source} is through {}", other.name)
        }
        Some(_) => text!("policy routing sends {source} another way"),
        None => text!("there is no route back to {source}"),
    };
    let summary = text!(
        "The reverse-path filter dropped the {}: it came in on {}, but {why}.",
        case.direction(),
        link.name
    );
    let evidence =
        text!("rp_filter is {mode} there: the larger of the interface's value and that of `all`.");
    let finding = case
        .finding(&CAUSE, summary)
        .likely_unless(loss.reason.is_some())
        .on_interface(&link.name)
        .evidence([evidence])
        .evidence(
            back.choice
                .rule
                .map(|_| text!("The way back is by {}.", back.account())),
        );
    if mode != 1 || way_back.is_none() || !case.is_on_the_node() {
        return Some(finding.fix(text!("Add a route to {source} through {}.", link.name)));
    }
    let path = format!("net/ipv4/conf/{}/rp_filter", link.name);
    let fix = text!(
        "Make the routes symmetric, or loosen the filter on that interface and keep `{} = 2` in /etc/sysctl.d.",
        sysctl_name(&path)
    );
    let risk = "A loose filter accepts any routable source address on that interface.";
    Some(
        finding
            .fix(fix)
            .changes([Change::sysctl(&path, 2, own)])
            .risk(Some(risk)),
    )
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn with_a_filter(mode: i64) -> TestNode {
        let mut node = TestNode::a().tunnelled().watching(WEB);
        node.sysctl("net/ipv4/conf/eth0/rp_filter", mode);
        node
    }

    #[test]
    fn the_kernels_reason_proves_it() {
        let mut node = with_a_filter(1);
        node.connect(API, WEB).dropped("IP_RPFILTER");
        node.verdict().assert_cause(&CAUSE, Proven);
    }

    #[test]
    fn a_drop_in_routing_that_a_strict_filter_explains_makes_it_likely() {
        let mut node = with_a_filter(1);
        node.connect(API, WEB).dropped_in("ip_rcv_finish_core");
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn a_loose_filter_does_not_explain_it() {
        let mut node = with_a_filter(2);
        node.connect(API, WEB).dropped_in("ip_rcv_finish_core");
        node.verdict().assert_cause(&packet_dropped::CAUSE, Proven);
    }
}
