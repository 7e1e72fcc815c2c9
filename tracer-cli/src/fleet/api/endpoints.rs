//! Which of a Service's endpoints kube-proxy sends traffic to.

use k8s_openapi::api::discovery::v1::EndpointConditions;
use tracer_model::record::Endpoint;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Ready,
    /// Terminating, but still serving.
    Draining,
}

impl State {
    /// `None` if it gets no traffic in any case.
    pub fn of(conditions: Option<&EndpointConditions>) -> Option<Self> {
        let conditions = conditions.cloned().unwrap_or_default();
        if conditions.ready != Some(false) {
            return Some(Self::Ready);
        }
        let is_draining = conditions.serving != Some(false) && conditions.terminating == Some(true);
        is_draining.then_some(Self::Draining)
    }
}

/// Draining ones are the last resort: of the cluster, or under a Local policy of their own node.
pub fn in_use(all: &[(Endpoint, State)], is_local: bool) -> Vec<Endpoint> {
    let ready = all.iter().filter(|(_, state)| *state == State::Ready);
    let is_needed = |draining: &Endpoint| {
        let mut rivals = ready.clone();
        !rivals.any(|(one, _)| !is_local || one.node == draining.node)
    };
    let used = all.iter();
    let used = used.filter(|(one, state)| *state == State::Ready || is_needed(one));
    used.map(|(one, _)| one.clone()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tracer_model::net::Protocol;
    use tracer_model::text::HostName;

    use super::*;

    fn nodes_in_use(listed: &[(&str, &Value)], is_local: bool) -> Vec<HostName> {
        let endpoint = |(node, conditions): &(&str, &Value)| {
            let endpoint = Endpoint {
                protocol: Protocol::Tcp,
                address: ([10, 244, 0, 2], 80).into(),
                pod: None,
                node: Some((*node).into()),
            };
            let conditions = serde_json::from_value((*conditions).clone()).unwrap();
            Some((endpoint, State::of(Some(&conditions))?))
        };
        let all: Vec<_> = listed.iter().filter_map(endpoint).collect();
        let used = in_use(&all, is_local).into_iter();
        used.filter_map(|one| one.node).collect()
    }

    #[test]
    fn a_terminating_endpoint_serves_only_where_none_is_ready() {
        let ready = &json!({});
        let draining = &json!({"ready": false, "serving": true, "terminating": true});
        let stopped = &json!({"ready": false, "serving": false, "terminating": true});
        let starting = &json!({"ready": false});

        let none_ready = [("a", draining), ("b", stopped), ("c", starting)];
        assert_eq!(nodes_in_use(&none_ready, false), ["a"]);
        let one_ready = [("a", draining), ("b", draining), ("b", ready)];
        assert_eq!(nodes_in_use(&one_ready, false), ["b"]);
        assert_eq!(nodes_in_use(&one_ready, true), ["a", "b"]);
    }
}
