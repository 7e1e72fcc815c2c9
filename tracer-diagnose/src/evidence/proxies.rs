//! What a connection shows of the proxy that took it.

use tracer_model::record::{Dialogue, ProbeKind, Role};

use super::case::Case;
use crate::journey::Exchange;

impl<'a> Case<'a> {
    /// The connection that its proxy made for it.
    pub(crate) fn onward(&self) -> Option<&'a Exchange> {
        let index = self.index()?;
        (self.others.iter()).find(|other| other.onward.is_some() && other.parent == Some(index))
    }

    /// The application's own reply came, whatever carried it.
    pub(crate) fn has_its_answer(&self) -> bool {
        let exchange = self.exchange;
        exchange.dialogue().is_some_and(Dialogue::is_served)
            || (exchange.is_dns() && exchange.response_code().is_some())
    }

    /// A handshake, after which a connection that could be followed further was made.
    pub(crate) fn was_followed_up(&self) -> bool {
        let exchange = self.exchange;
        let goes_further = |other: &Exchange| {
            (other.probe.as_ref()).is_some_and(|probe| probe.kind.is_a_dialogue())
                && matches!(other.role(), Some(Role::Main | Role::Endpoint))
                && other.origin == exchange.origin
                && (other.server == exchange.server || other.backend() == exchange.backend())
        };
        self.is_a_handshake() && self.others.iter().any(goes_further)
    }

    pub(crate) fn is_a_handshake(&self) -> bool {
        (self.exchange.probe.as_ref()).is_some_and(|probe| probe.kind == ProbeKind::Connection)
    }
}
