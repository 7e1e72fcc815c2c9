//! The kernel has no local port left to give the client.

use tracer_model::net::Protocol;
use tracer_model::record::{PortHolder, Response};
use tracer_model::text::{Text, count, text};

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "source-ports-exhausted",
    manual: Manual {
        section: Section::Application,
        symptom: "Connections fail at once with \"cannot assign requested address\".",
        evidence: "The kernel had no port in the pod's range for this destination. The finding \
            says which sockets hold them. Ports that are used for other destinations do not count.",
        fix: "Make the application reuse or close its connections. A wider ip_local_port_range buys time.",
    },
    rank: Rank::Client,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let Some(Response::NoPort(shortage)) = &case.exchange.response else {
        return None;
    };
    let (first, last) = shortage.range;
    let purpose = match case.exchange.protocol {
        Protocol::Tcp => text!("a connection to {}", case.describe(case.exchange.server)),
        _ => text!("a UDP socket"),
    };
    let summary = text!(
        "{} has no local port left for {purpose}: all from {first} to {last} are taken.",
        case.client_name()
    );
    let unlisted = shortage.holders.is_empty().then(|| {
        text!("No listed socket has them, so they are bound and not connected, or are in ip_local_reserved_ports.")
    });
    let remedy = match shortage.holders.first().map(|holder| holder.state.as_str()) {
        Some("TIME-WAIT") => {
            "The application opens a connection for each request: make it keep them open and reuse \
             them. net.ipv4.tcp_tw_reuse=1 in the pod also frees such ports."
        }
        Some("CLOSE-WAIT") => {
            "The application does not close connections that the server has closed. Restarting it frees them for now."
        }
        _ => {
            "Find why the application keeps so many sockets open. Restarting it frees them for now."
        }
    };
    let finding = (case.finding(&CAUSE, summary).in_pod(case.client_pod()))
        .about(Subject::Host(case.client_name()))
        .evidence(shortage.holders.iter().map(describe))
        .evidence(unlisted);
    Some(finding.fix(text!(
        "{remedy} A wider net.ipv4.ip_local_port_range, among the sysctls of the pod's securityContext, buys time."
    )))
}

fn describe(holder: &PortHolder) -> Text {
    text!(
        "{} in {}{}{}.",
        count(holder.sockets, "socket"),
        holder.state,
        holder.peer.map(|peer| text!(" to {peer}")),
        holder
            .program
            .as_ref()
            .map(|program| text!(", held by {program}"))
    )
}

#[cfg(test)]
mod tests {
    use tracer_model::record::{PortHolder, PortShortage, Response};

    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn the_fix_goes_by_what_holds_the_ports() {
        let holder = PortHolder {
            sockets: 64,
            state: "CLOSE-WAIT".into(),
            peer: Some(WEB_SERVICE),
            program: Some("java".into()),
        };
        let shortage = PortShortage {
            range: (21000, 21063),
            holders: vec![holder],
        };
        let mut node = TestNode::a();
        node.connect(CLIENT, WEB_SERVICE)
            .gets(Response::NoPort(shortage.into()));
        let verdict = node.verdict();
        let finding = verdict.assert_cause(&CAUSE, Proven).first();
        assert_eq!(
            finding.evidence[0].to_string(),
            "64 sockets in CLOSE-WAIT to 10.96.0.20:80, held by java."
        );
        assert!(
            finding
                .fix
                .text
                .to_string()
                .starts_with("The application does not close")
        );
    }

    #[test]
    fn an_address_that_has_gone_gives_the_same_error_and_is_not_this() {
        let mut node = TestNode::a();
        node.connect(CLIENT, WEB).fails_with(99);
        node.verdict().assert_cause(&packet_dropped::CAUSE, Likely);
    }
}
