//! Pairs each node with a few others, so that all are covered and the pairs grow only as the
//! nodes do.

use std::collections::HashMap;

use tracer_model::text::HostName;

use crate::fleet::api::ClusterNode;

pub struct Ring<'a> {
    pub nodes: Vec<&'a ClusterNode>,
    positions: HashMap<&'a HostName, usize>,
}

impl<'a> Ring<'a> {
    /// Neighbours are in different zones where they can be.
    pub fn new(mut nodes: Vec<&'a ClusterNode>) -> Self {
        let mut placed = HashMap::<_, usize>::new();
        nodes.sort_by_cached_key(|node| {
            let earlier = placed.entry(&node.zone).or_default();
            *earlier += 1;
            (*earlier, &node.zone)
        });
        let positions = nodes
            .iter()
            .enumerate()
            .map(|(at, node)| (&node.name, at))
            .collect();
        Self { nodes, positions }
    }

    pub fn get(&self, name: &HostName) -> Option<&'a ClusterNode> {
        Some(self.nodes[*self.positions.get(name)?])
    }

    /// Its neighbours and the node opposite. In a cluster of four, that is every other.
    pub fn peers(&self, of: &HostName) -> Vec<&'a ClusterNode> {
        let (Some(at), size) = (self.positions.get(of), self.nodes.len()) else {
            return Vec::new();
        };
        let mut offsets = vec![1 % size, size / 2, size - 1];
        offsets.dedup();
        offsets.retain(|offset| *offset != 0);
        offsets
            .iter()
            .map(|offset| self.nodes[(at + offset) % size])
            .collect()
    }

    /// One of its peers if it has any, or else any node. Each `turn` gives the next.
    pub fn sender_to(&self, node: Option<&HostName>, turn: usize) -> &'a ClusterNode {
        let peers = node.map(|node| self.peers(node)).unwrap_or_default();
        let among = if peers.is_empty() {
            &self.nodes
        } else {
            &peers
        };
        among[turn % among.len()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_has_other_nodes_for_peers_and_is_one_itself() {
        for size in 1..=9 {
            let nodes = Vec::from_iter((0..size).map(|number| ClusterNode {
                name: format!("node-{number}").into(),
                zone: Some((number * 2 / size).to_string()),
                ..ClusterNode::default()
            }));
            let ring = Ring::new(nodes.iter().collect());
            let mut senders = HashMap::<_, usize>::new();
            for node in &nodes {
                let peers = ring.peers(&node.name);
                assert!(peers.iter().all(|peer| peer.name != node.name));
                assert_eq!(peers.iter().any(|peer| peer.zone != node.zone), size > 1);
                peers
                    .iter()
                    .for_each(|peer| *senders.entry(&peer.name).or_default() += 1);
            }
            assert_eq!(senders.len(), if size > 1 { size } else { 0 });
            assert!(senders.values().all(|times| *times == (size - 1).min(3)));
        }
    }
}
