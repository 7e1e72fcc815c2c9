//! Small packets pass and full-size ones vanish.

use tracer_model::record::{LossKind, Role};

use crate::diagnose::case::Case;
use crate::diagnose::{Cause, Finding};
use crate::journey::Exchange;

fn size_of(echo: &Exchange) -> u32 {
    echo.probe
        .as_ref()
        .and_then(|probe| probe.size)
        .unwrap_or(0)
}

/// `case` is an echo. It counts if a smaller one passed, and none as large did.
pub fn blackhole(case: &Case) -> Option<Finding> {
    let (exchange, size) = (case.exchange, size_of(case.exchange));
    let is_same_path =
        |echo: &&Exchange| (echo.origin, echo.server) == (exchange.origin, exchange.server);
    let echoes: Vec<_> = case.with_role(Role::Size).filter(is_same_path).collect();
    let passes = echoes
        .iter()
        .filter(|echo| case.succeeded(echo))
        .map(|echo| size_of(echo))
        .max()?;
    // Told "too big", a sender adapts: that is path MTU discovery working.
    let was_told = echoes
        .iter()
        .any(|echo| case.of(echo).errno() == Some(tracer_model::errno::EMSGSIZE));
    let was_repeated = echoes.iter().filter(|echo| size_of(echo) == size).count() > 1;
    // A rule about pings says nothing about other large packets.
    let met_a_rule = case.lost_to(LossKind::Netfilter);
    if passes >= size
        || was_told
        || !was_repeated
        || met_a_rule
        || echoes.iter().any(|echo| size_of(echo) > size)
    {
        return None;
    }
    let summary = format!(
        "Packets between {} and {} pass up to {passes} bytes and vanish at full size ({size}), with no ICMP error.",
        case.client_name(),
        exchange.server.ip()
    );
    let place = match (case.loss(), case.link()) {
        (Some(loss), Some(link)) => Some(format!(
            "The large {} was dropped on {}, whose MTU is {} ({loss}).",
            case.direction(),
            link.name,
            link.mtu
        )),
        (None, Some(link)) => Some(format!(
            "The large {} was last seen on {}.",
            case.direction(),
            link.name
        )),
        _ => None,
    };
    let finding = case
        .finding(Cause::MtuBlackhole, summary)
        .likely_unless(case.loss().is_some())
        .about(exchange.server.ip());
    Some(finding.evidence(place).fix(format!(
        "Connections open and then stall. Raise the MTU of the narrow link, or set the CNI's pod MTU to {passes} or less and recreate the pods."
    )))
}
