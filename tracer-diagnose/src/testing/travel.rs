//! Moves a request's packets, with the events that a kernel's tracepoints give on the way.
//!
//! Each step first takes the packet as far as it needs to, so a test names only those that matter.

use std::net::{IpAddr, SocketAddr};

use tracer_model::net::{Direction, Hook, Tuple};
use tracer_model::netfilter::ConntrackState;
use tracer_model::node::{Namespace, NetnsId, RouteQuery, Way};
use tracer_model::record::{
    Content, DropNote, Event, Headers, IcmpError, Loss, Point, Record, Tracking,
};

use super::cluster::port_of;
use super::node::UPLINK;
use super::request::{Request, segment};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// In the namespace that made it.
    Unsent(NetnsId),
    /// Beyond the node.
    Wire,
    /// Received on the uplink, and perhaps still wrapped.
    Uplink,
    /// In the node's own stack.
    Node,
    Delivered(NetnsId),
}

pub(super) struct Traveller {
    pub direction: Direction,
    pub headers: Headers,
    pub place: Place,
    pub tunnel: Option<Tuple>,
    /// The device that it came in on, in the namespace where it is.
    pub input: u32,
    /// The request before and after NAT on this node.
    pub translation: Option<(Tuple, Tuple)>,
    pub is_tracked: bool,
}

impl Traveller {
    pub fn new(direction: Direction, headers: Headers, place: Place) -> Self {
        Self {
            direction,
            headers,
            place,
            tunnel: None,
            input: 0,
            translation: None,
            is_tracked: true,
        }
    }

    fn addressee(&self) -> IpAddr {
        match self.headers.content {
            Content::Error { .. } => self.headers.tuple.source.ip(),
            _ => self.headers.tuple.destination.ip(),
        }
    }
}

impl Request<'_> {
    pub fn translated_to(self, backend: SocketAddr) -> Self {
        self.translated(|tuple| tuple.destination = backend)
    }

    pub fn masqueraded(self) -> Self {
        let own = self.node.address;
        self.translated(|tuple| tuple.source = port_of(own, tuple.source.port()))
    }

    /// Conntrack has no entry for this packet, so a reply is not translated back.
    pub fn untracked(mut self) -> Self {
        self.packet.is_tracked = false;
        self
    }

    /// A rule in its own pod hands it to a proxy there.
    pub fn redirected_to(mut self, proxy: SocketAddr) -> Self {
        let sent = self.packet.headers.tuple;
        self.packet.headers.tuple.destination = proxy;
        self.packet.translation = Some((sent, self.packet.headers.tuple));
        self.packet.place = Place::Delivered(self.probe.netns);
        self.emit(Point::Socket, 0, self.tracking(true));
        self
    }

    /// It has come in on the uplink, and has not been unwrapped.
    pub(super) fn comes_in(mut self) -> Self {
        self.packet.place = Place::Uplink;
        self.receive(UPLINK);
        self
    }

    pub fn enters_the_node(mut self) -> Self {
        match self.packet.place {
            Place::Wire => return self.comes_in().enters_the_node(),
            Place::Uplink => {
                self.packet.place = Place::Node;
                if self.packet.tunnel.take().is_some() {
                    let mut links = self.host().links.iter();
                    self.receive(
                        links
                            .find(|link| link.is_tunnel())
                            .expect("no tunnel")
                            .index,
                    );
                }
            }
            Place::Unsent(pod) if pod != self.host().id => {
                self.emit(Point::Transmit, UPLINK, None);
                let veth = self.node.state.port_of(pod).unwrap().index;
                self.packet.place = Place::Node;
                self.receive(veth);
                // A bridge passes up what is not for a neighbour.
                let destination = self.packet.addressee();
                let bridge = self.host().bridge_of(veth);
                if let Some(bridge) =
                    bridge.filter(|bridge| bridge.subnet_of(destination).is_none())
                {
                    self.receive(bridge.index);
                }
            }
            Place::Unsent(_) => self.packet.place = Place::Node,
            Place::Node | Place::Delivered(_) => {}
        }
        self
    }

    /// It reaches the pod that has its destination, or else the node itself.
    pub fn delivered(self) -> Self {
        let mut this = self.enters_the_node().translated_back();
        if this.packet.place != Place::Node {
            return this;
        }
        let (state, destination) = (&this.node.state, this.packet.addressee());
        let Some(pod) = state.pod_at(destination).map(|pod| pod.id) else {
            assert!(
                state.host.owns(destination),
                "{destination} is not on this node"
            );
            this.packet.place = Place::Delivered(state.host.id);
            return this;
        };
        this.transmit(state.port_of(pod).unwrap().index);
        (this.packet.place, this.packet.input) = (Place::Delivered(pod), 0);
        this.receive(UPLINK);
        this
    }

    /// It takes the node's route, and is wrapped if that leads into the tunnel.
    pub fn leaves(self) -> Self {
        let mut this = self.enters_the_node().translated_back();
        let link = this.host().link(this.route_device()).expect("no route");
        let exit = if link.tunnel.is_some() {
            UPLINK
        } else {
            link.index
        };
        if let Some(tunnel) = link.tunnel {
            this.transmit(link.index);
            this.packet.input = 0;
            this.packet.tunnel = Some(Tuple {
                source: port_of(this.node.address, 50000),
                destination: port_of(this.node.tunnel_peer, tunnel.port),
            });
        }
        this.transmit(exit);
        this.packet.place = Place::Wire;
        this
    }

    /// It leaves, and an ICMP error comes back from `sender`.
    pub fn refused_by(self, sender: SocketAddr, error: IcmpError) {
        self.leaves()
            .turned_around(Content::Error {
                from: sender.ip(),
                error,
            })
            .delivered();
    }

    /// Whoever gets it answers with a reset.
    pub fn reset(self) {
        self.forwarded()
            .turned_around(segment(Content::RST, 0))
            .forwarded();
    }

    /// A function probe sees it at this point of the node.
    pub fn passes(self, point: Point) -> Self {
        let mut this = self.enters_the_node();
        this.emit(point, this.packet.input, this.tracking(false));
        this
    }

    /// Where it is now, or else as it enters the node, for this reason of the kernel's.
    pub fn dropped(self, reason: &str) {
        self.lost(Some(reason), None, 0, None);
    }

    /// The same, on a kernel that names only the function.
    pub fn dropped_in(self, function: &str) {
        self.lost(None, Some(function), 0, None);
    }

    /// On the node, once it has its route.
    pub fn dropped_after_routing(self, reason: &str) {
        let this = self.enters_the_node();
        let route_device = this.route_device();
        this.lost(Some(reason), None, route_device, None);
    }

    /// In its own pod, as nothing answers for its next hop.
    pub fn finds_no_neighbour(mut self) {
        let loss = Loss {
            reason: Some("NEIGH_FAILED".into()),
            function: None,
            route_device: UPLINK,
            mark: 0,
            note: None,
        };
        self.emit(Point::Drop(loss), UPLINK, None);
    }

    /// By netfilter on the node, with no rule counting it.
    pub fn dropped_at(self, hook: Hook) {
        let this = self.enters_the_node();
        let route_device = if hook == Hook::Prerouting {
            0
        } else {
            this.route_device()
        };
        this.lost(
            Some("NETFILTER_DROP"),
            Some("nf_hook_slow"),
            route_device,
            None,
        );
    }

    /// After routing, by this chain of the node's filter table, whose drops count it.
    pub fn dropped_by(self, chain: &str) {
        self.node.count_a_drop(chain);
        self.dropped_at(Hook::Forward);
    }

    /// It is delivered or it leaves, as its destination demands.
    pub(super) fn forwarded(self) -> Self {
        let this = self.enters_the_node().translated_back();
        let destination = this.packet.addressee();
        let is_for_here = this
            .node
            .state
            .namespaces()
            .any(|here| here.owns(destination));
        if is_for_here {
            this.delivered()
        } else {
            this.leaves()
        }
    }

    /// Whoever has the packet sends this back.
    pub(super) fn turned_around(mut self, content: Content) -> Self {
        let packet = &mut self.packet;
        // An error quotes the packet that it is about.
        if !matches!(content, Content::Error { .. }) {
            packet.headers.tuple = packet.headers.tuple.reversed();
        }
        if let Place::Delivered(netns) = packet.place {
            packet.place = Place::Unsent(netns);
        }
        (packet.direction, packet.headers.content) = (Direction::Reply, content);
        (packet.tunnel, packet.input) = (packet.tunnel.map(Tuple::reversed), 0);
        self
    }

    fn translated(self, change: impl FnOnce(&mut Tuple)) -> Self {
        let mut this = self.enters_the_node();
        let packet = &mut this.packet;
        let original = packet
            .translation
            .map_or(packet.headers.tuple, |(original, _)| original);
        change(&mut packet.headers.tuple);
        packet.translation = Some((original, packet.headers.tuple));
        this
    }

    fn translated_back(mut self) -> Self {
        let packet = &mut self.packet;
        if let Some((original, _)) = packet.translation
            && packet.direction == Direction::Reply
            && packet.is_tracked
        {
            let is_quoted = matches!(packet.headers.content, Content::Error { .. });
            packet.headers.tuple = if is_quoted {
                original
            } else {
                original.reversed()
            };
        }
        self
    }

    pub(super) fn lost(
        self,
        reason: Option<&str>,
        function: Option<&str>,
        route_device: u32,
        note: Option<DropNote>,
    ) {
        let mut this = if self.packet.place == Place::Uplink {
            self
        } else {
            self.enters_the_node()
        };
        let loss = Loss {
            reason: reason.map(Into::into),
            function: function.map(Into::into),
            route_device,
            mark: 0,
            note,
        };
        let tracking = this
            .tracking(false)
            .filter(|_| this.packet.place == Place::Node);
        this.emit(Point::Drop(loss), this.packet.input, tracking);
    }

    fn receive(&mut self, device: u32) {
        self.emit(Point::Receive, device, None);
        self.packet.input = device;
    }

    fn transmit(&mut self, device: u32) {
        self.emit(Point::Transmit, device, self.tracking(true));
    }

    fn tracking(&self, confirmed: bool) -> Option<Box<Tracking>> {
        let packet = &self.packet;
        let is_new = packet.direction == Direction::Request
            && !packet.headers.content.has_flag(Content::ACK);
        let tracking = Tracking {
            state: if is_new {
                ConntrackState::New
            } else {
                ConntrackState::Established
            },
            confirmed: confirmed || !is_new,
            original: packet.translation.map(|(original, _)| original),
            reply: packet
                .translation
                .map(|(_, translated)| translated.reversed()),
        };
        packet.is_tracked.then(|| tracking.into())
    }

    fn emit(&mut self, point: Point, device: u32, conntrack: Option<Box<Tracking>>) {
        let netns = match self.packet.place {
            Place::Unsent(netns) | Place::Delivered(netns) => netns,
            _ => self.host().id,
        };
        self.now_ns += 1000;
        let event = Event {
            time_ns: self.now_ns,
            netns,
            direction: self.packet.direction,
            point,
            device,
            input_device: self.packet.input,
            mark: 0,
            headers: self.packet.headers.clone(),
            tunnel: self.packet.tunnel,
            tunnel_protocol: None,
            conntrack,
            is_under_way: false,
        };
        if !self.node.run.is_untraced {
            self.node
                .run
                .records
                .push((self.now_ns, Record::Event(event)));
        }
    }

    fn route_device(&self) -> u32 {
        let mut tuple = self.packet.headers.tuple;
        tuple.destination.set_ip(self.packet.addressee());
        let protocol = self.packet.headers.protocol;
        let query = RouteQuery {
            protocol,
            tuple,
            input: None,
            mark: 0,
            user: 0,
        };
        let by_main = || {
            self.host()
                .route_to(tuple.destination.ip())?
                .devices
                .first()
                .copied()
        };
        match self.host().choose_route(&query) {
            choice if choice.way == Way::In => by_main(),
            choice => choice.device(),
        }
        .unwrap_or(0)
    }

    fn host(&self) -> &Namespace {
        &self.node.state.host
    }
}
