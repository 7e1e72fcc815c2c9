//! A node on which Cilium serves the Services and enforces the policies.

use std::net::SocketAddr;

use tracer_model::netfilter::{Policy, Refusal};
use tracer_model::node::{Attachment, Decree, EbpfDatapath, Flow, Identity, ProgramOwner, Ruling};
use tracer_model::record::DropNote;

use super::node::protocol_of;
use super::{CLIENT, Proxy, Request, TestNode};

const IDENTITIES: [u32; 2] = [1001, 1002];

impl TestNode {
    /// It takes over the Services as they are now.
    pub fn with_cilium(mut self) -> Self {
        let ports = self.read(0).services().ports.clone();
        self.use_proxy(Proxy::Nothing);
        self.state.kubernetes.kube_proxy = None;
        self.state.ebpf_datapath = Some(EbpfDatapath {
            name: "Cilium".into(),
            ports: Some(ports),
            drops: Some(Default::default()),
            ..EbpfDatapath::default()
        });
        self.attach_program(CLIENT, Attachment::TcIngress);
        self.veth(CLIENT).programs[0].owner = Some(ProgramOwner::Cilium);
        self.routed()
    }

    pub fn cilium(&mut self) -> &mut EbpfDatapath {
        self.state.ebpf_datapath.as_mut().expect("no Cilium")
    }

    pub fn empty_in_cilium(&mut self, service: SocketAddr) {
        let mut ports = self.cilium().ports.iter_mut().flatten();
        let port = ports
            .find(|port| port.address == service)
            .expect("no such Service");
        (port.endpoints, port.refusal) = (Vec::new(), Some(Refusal::NoEndpoints));
    }

    pub fn count_cilium_drop(&mut self, code: u8) {
        *self
            .cilium()
            .drops
            .get_or_insert_default()
            .entry(code)
            .or_default() += 1;
    }

    /// What the policy `shop/egress` of [`CLIENT`] does with its requests to `server`.
    pub fn rule_on_egress(&mut self, server: SocketAddr, decree: Decree) -> &mut Ruling {
        let [source, destination] = IDENTITIES.map(|number| Identity {
            number,
            labels: Vec::new(),
        });
        self.cilium().rulings.push_mut(Ruling {
            flow: Flow {
                protocol: protocol_of(server),
                source: CLIENT.ip(),
                destination: server,
            },
            is_egress: true,
            decree,
            source,
            destination,
            policies: vec![Policy::new("CiliumNetworkPolicy", "shop/egress")],
            dns_proxy: None,
        })
    }
}

impl Request<'_> {
    /// By the sender's program, with this code in the packet.
    pub fn dropped_by_cilium(self, code: Option<u8>) {
        let note = code.map(|code| DropNote {
            code,
            source_identity: IDENTITIES[0],
            destination_identity: IDENTITIES[1],
            at_ingress: false,
        });
        self.lost(Some("TC_INGRESS"), None, 0, note);
    }
}
