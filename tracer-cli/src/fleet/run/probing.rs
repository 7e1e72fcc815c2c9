//! Has some nodes probe while others watch. The order of the steps is what lets a watch's silence
//! count as loss.

use tracer_model::text::text;

use super::dispatcher::{Assignment, Dispatcher, Outcomes};
use crate::fleet::absence::Absence;
use crate::fleet::api::Agents;
use crate::fleet::protocol::Order;
use crate::fleet::transport::Transport;

/// What came back from the nodes.
#[derive(Default)]
pub struct Replies {
    pub answers: Outcomes,
    /// From the nodes that only watched the others' probes arrive.
    pub watches: Outcomes,
}

pub async fn probe(
    dispatcher: &Dispatcher<'_, impl Transport>,
    agents: &mut Agents,
    receivers: impl Iterator<Item = Order>,
    clients: impl Iterator<Item = Order>,
) -> Replies {
    let watchers = dispatcher.arm(&assignments(agents, receivers)).await;
    for (node, outcome) in &watchers.ended {
        // Without eBPF a node cannot watch but can still probe. Other failures would only recur.
        if let Err(absence) = outcome
            && !matches!(absence, Absence::Failed(_))
        {
            agents.insert(node.clone(), Err(absence.clone()));
        }
    }
    let clients = assignments(agents, clients);
    let answers = dispatcher.ask("probing from", &clients, &watchers).await;
    let mut watches = dispatcher.disarm(watchers).await;
    for outcome in watches.values_mut() {
        if outcome.as_ref().is_ok_and(|reply| reply.is_full) {
            *outcome = Err(Absence::Failed(text!(
                "it saw too much traffic to watch to the end"
            )));
        }
    }
    Replies { answers, watches }
}

pub fn assignments(agents: &Agents, orders: impl Iterator<Item = Order>) -> Vec<Assignment> {
    let assignment = |order: Order| Assignment {
        agent: agents
            .get(&order.node)
            .cloned()
            .unwrap_or(Err(Absence::NoAgent)),
        order,
    };
    orders.map(assignment).collect()
}
