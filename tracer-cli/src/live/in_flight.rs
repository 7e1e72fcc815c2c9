//! A probe is waited on until its reply comes, its fate is seen, or its time is up.

use std::time::Duration;

use tokio::task::AbortHandle;
use tracer_diagnose::journey::{Exchange, Outcome};
use tracer_model::node::Node;
use tracer_model::record::{ProbeId, Response};

/// A drop may be of a mere copy, so the socket gets a moment more to prove it wrong.
const GRACE: Duration = Duration::from_millis(20);
/// A neighbour look-up fails after three seconds and some slack in the kernel's timers, and only
/// then is the packet dropped.
const NEIGHBOUR_WAIT: Duration = Duration::from_millis(4500);

pub struct InFlight {
    pub id: ProbeId,
    pub task: AbortHandle,
    pub launched_ns: u64,
    pub timeout: Duration,
    /// It is worth [`NEIGHBOUR_WAIT`] to learn what became of a packet that is out of sight.
    pub is_patient: bool,
    pub fate_seen_ns: Option<u64>,
    /// Kept back while events may still explain it.
    pub response: Option<Response>,
}

impl InFlight {
    /// `exchange` must hold every event from before `now_ns`.
    pub fn is_over(&mut self, exchange: &Exchange, node: &Node, now_ns: u64) -> bool {
        let since = |time_ns| Duration::from_nanos(now_ns.saturating_sub(time_ns));
        let sent_ns = exchange
            .request()
            .map_or(self.launched_ns, |request| request.first().time_ns);
        // What a retransmission meets, perhaps at another backend, says nothing of the first try.
        let first_try = exchange.failed_first_try(node);
        if first_try.is_some_and(|packet| packet.loss().is_none())
            && since(sent_ns) < NEIGHBOUR_WAIT
        {
            return false;
        }
        // The kernel sends its error before it reports the drop.
        let is_refused = matches!(self.response, Some(Response::Failed { .. }));
        if self.response.is_some() && !is_refused {
            return true;
        }
        let outcome = exchange.fate(node).outcome;
        let is_seen = is_refused
            || outcome.is_final()
            || outcome == Outcome::Delivered
            || (outcome == Outcome::Unanswered && met_a_full_queue(exchange, node) == Some(true));
        self.fate_seen_ns = is_seen.then(|| {
            self.fate_seen_ns
                .unwrap_or_else(tracer_node::kernel::now_ns)
        });
        // A packet that waits for its own pod's look-up has not been seen at all.
        let timeout = match outcome {
            Outcome::Vanished | Outcome::Unseen if self.is_patient => {
                self.timeout.max(NEIGHBOUR_WAIT)
            }
            _ => self.timeout,
        };
        // A datagram may still draw a reply, though it needs none.
        let grace = match outcome {
            Outcome::Delivered => GRACE * 10,
            _ => GRACE,
        };
        self.fate_seen_ns.is_some_and(|seen| since(seen) >= grace) || since(sent_ns) >= timeout
    }
}

/// No drop is reported for a SYN that meets a full accept queue.
fn met_a_full_queue(exchange: &Exchange, node: &Node) -> Option<bool> {
    let socket = node
        .namespace(exchange.request()?.last().netns)?
        .socket_for(exchange.protocol, exchange.backend())?;
    Some(exchange.packets.len() == 1 && socket.queued > socket.capacity)
}
