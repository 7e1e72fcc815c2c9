//! A probe is waited on until its reply comes, its fate is seen, or its time is up.

use std::rc::Rc;
use std::time::Duration;

use tokio::task::AbortHandle;
use tracer_diagnose::analysis::Analysis;
use tracer_diagnose::journey::{Exchange, Outcome};
use tracer_model::node::Node;
use tracer_model::record::{ProbeId, ProbeKind, Record, Response, Stage};
use tracer_node::kernel::now_ns;
use tracer_node::probe::{News, ProbePlan};

/// A drop may be of a mere copy, so the socket gets a moment more to prove it wrong.
const GRACE: Duration = Duration::from_millis(20);
/// A neighbour look-up fails after three seconds and some slack in the kernel's timers, and only
/// then is the packet dropped.
const NEIGHBOUR_WAIT: Duration = Duration::from_millis(4500);

/// By then TCP has sent a dropped segment again twice, and a proxy has tried another endpoint.
const RECOVERY: Duration = Duration::from_secs(1);
/// For a proxy further on to hang up, if it finds nobody behind it.
const HOLD: Duration = Duration::from_millis(150);
/// For a proxy to dial, if it does so with no request to pass on.
const DIAL_WAIT: Duration = Duration::from_millis(600);

/// The task that has a socket. It ends with the last of that socket's probes.
pub struct Sender(pub Option<AbortHandle>);

pub struct InFlight {
    pub id: ProbeId,
    /// Kept back while events may still explain it.
    pub news: Option<News>,
    plan: ProbePlan,
    _sender: Rc<Sender>,
    launched_ns: u64,
    /// It is worth [`NEIGHBOUR_WAIT`] to learn what became of a packet that is out of sight.
    is_patient: bool,
    /// Since when nothing but this wait has stood between it and its end.
    waiting: Option<(Duration, u64)>,
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.0.iter().for_each(AbortHandle::abort);
    }
}

impl InFlight {
    pub fn new(id: ProbeId, plan: ProbePlan, sender: Rc<Sender>, is_patient: bool) -> Self {
        Self {
            id,
            news: None,
            plan,
            _sender: sender,
            launched_ns: now_ns(),
            is_patient,
            waiting: None,
        }
    }

    pub fn into_record(self) -> Record {
        let time_ns = self
            .news
            .as_ref()
            .filter(|news| news.is_final)
            .map_or_else(now_ns, |news| news.time_ns);
        Record::Response {
            probe: self.id,
            response: self.news.map_or(Response::Silence, |news| news.response),
            time_ns,
        }
    }

    /// For a terminal to show.
    pub fn awaited(&self) -> String {
        let (server, dialogue) = (
            self.plan.server,
            self.response().and_then(Response::dialogue),
        );
        match (&self.plan.kind, dialogue.map(|dialogue| dialogue.stage)) {
            (ProbeKind::Query(query), _) => {
                format!(
                    "waiting for {} to answer {} {}",
                    server.ip(),
                    query.record_type.name(),
                    query.name.bare()
                )
            }
            (ProbeKind::Echo { size }, _) => {
                format!("waiting for {} to echo {size} bytes", server.ip())
            }
            (_, Some(Stage::Open)) => format!("waiting for the proxy's own connection to {server}"),
            (_, Some(Stage::Tls)) => format!("waiting for the TLS handshake with {server}"),
            (_, Some(Stage::Request)) => format!("waiting for {server} to answer the GET"),
            (_, Some(Stage::Body)) => format!("waiting for the rest of the response from {server}"),
            (_, None) => format!("waiting for {server} to answer"),
        }
    }

    /// `analysis` must hold every event from before `now_ns`.
    pub fn is_over(&mut self, analysis: &Analysis, node: &Node, now_ns: u64) -> bool {
        let Some(mut exchange) = analysis.probe(self.id) else {
            return true;
        };
        let Some(so_far) = self.news.as_ref().filter(|news| !news.is_final) else {
            return self.has_its_end(&exchange, node, now_ns);
        };
        exchange.response = Some(so_far.response.clone());
        let legs = analysis.legs_of(&exchange);
        let last = legs.last().unwrap_or(&exchange);
        let outcome = last.fate(node).outcome;
        let has_failed = outcome.is_final() && !outcome.is_success();
        // A GET's sender has time-outs of its own.
        let wait = match self.plan.kind {
            ProbeKind::Get(_) => has_failed.then_some(RECOVERY),
            _ if has_failed => Some(HOLD),
            _ if outcome == Outcome::Vanished => Some(NEIGHBOUR_WAIT),
            _ if !outcome.is_success() => Some(self.plan.timeout),
            _ if last.proxy(node).is_some() => Some(DIAL_WAIT.max(self.plan.timeout / 4)),
            _ => Some(HOLD),
        };
        self.has_waited(wait, now_ns)
    }

    fn response(&self) -> Option<&Response> {
        self.news.as_ref().map(|news| &news.response)
    }

    /// Starts afresh whenever the wait is another than the last time.
    fn has_waited(&mut self, wait: Option<Duration>, until_ns: u64) -> bool {
        let ongoing = self.waiting.filter(|(known, _)| Some(*known) == wait);
        self.waiting = ongoing.or(wait.map(|wait| (wait, now_ns())));
        (self.waiting).is_some_and(|(wait, since_ns)| {
            Duration::from_nanos(until_ns.saturating_sub(since_ns)) >= wait
        })
    }

    fn has_its_end(&mut self, exchange: &Exchange, node: &Node, now_ns: u64) -> bool {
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
        let is_refused = matches!(self.response(), Some(Response::Failed { .. }));
        // A proxy's kernel, too, hangs up on it before it reports why.
        if self.plan.kind.is_a_dialogue()
            && self
                .response()
                .and_then(Response::dialogue)
                .is_some_and(|it| !it.is_served())
        {
            return self.has_waited(Some(GRACE), now_ns);
        }
        if self.news.is_some() && !is_refused {
            return true;
        }
        let outcome = exchange.fate(node).outcome;
        let is_seen = is_refused
            || outcome.is_final()
            || outcome == Outcome::Delivered
            || (outcome == Outcome::Unanswered && met_a_full_queue(exchange, node) == Some(true));

        // A packet that waits for its own pod's look-up has not been seen at all.
        let timeout = match outcome {
            Outcome::Vanished | Outcome::Unseen if self.is_patient => {
                self.plan.timeout.max(NEIGHBOUR_WAIT)
            }
            _ => self.plan.timeout,
        };
        // A datagram may still draw a reply, though it needs none.
        let grace = match outcome {
            Outcome::Delivered => GRACE * 10,
            _ => GRACE,
        };
        self.has_waited(is_seen.then_some(grace), now_ns) || since(sent_ns) >= timeout
    }
}

/// No drop is reported for a SYN that meets a full accept queue.
fn met_a_full_queue(exchange: &Exchange, node: &Node) -> Option<bool> {
    let socket = node
        .namespace(exchange.request()?.last().netns)?
        .socket_for(exchange.protocol, exchange.backend())?;
    Some(exchange.packets.len() == 1 && socket.queued > socket.capacity)
}
