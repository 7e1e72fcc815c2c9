//! All that there is to say about a cause. Each file in `causes/` fills this in once.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, Serializer};
use tracer_model::net::Tuple;
use tracer_model::node::Node;
use tracer_model::record::{AbsentNode, Role};
use tracer_model::text::{Phrase, Redact, StandIns, Text};

use super::Finding;
use crate::evidence::{
    AddressOwners, Api, Asked, Case, History, LookUpCase, NodeSummary, ProbeRun, Transit,
};

pub struct Cause {
    /// Part of the JSON contract.
    pub id: &'static str,
    pub manual: Manual,
    pub rank: Rank,
    pub traits: &'static [Trait],
    /// The causes that can be no more than its consequences.
    pub explains: &'static [&'static Cause],
    pub checks: Checks,
}

/// Its entry in `docs/causes.md`, which `nettrace explain` prints too.
pub struct Manual {
    pub section: Section,
    pub symptom: &'static str,
    pub evidence: &'static str,
    pub fix: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    OneNode,
    Routes,
    Dns,
    Application,
    AcrossNodes,
    NothingElseFits,
}

/// Where two causes fit the same evidence, the earlier rank wins. Within a rank, the one that is
/// registered first does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// The client asked for the wrong thing.
    Client,
    Kubelet,
    /// kube-proxy or the DNS server cannot run.
    Component,
    /// The packets show a pattern that nothing else makes.
    Signature,
    /// Two networks share addresses.
    Addressing,
    /// A link, an address or a route led the packet astray, and all that it met then follows.
    Wiring,
    /// A flow follows rules that have since changed.
    OldFlow,
    Service,
    Policy,
    Firewall,
    Conntrack,
    Program,
    Socket,
    Routing,
    Neighbour,
    /// Nothing dropped the packet in sight, and a comparison or the server's state tells why.
    Inference,
    /// Only where it ended is known.
    LastSighting,
}

/// What other causes and the ranker have to know about a cause.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trait {
    /// It says where sight was lost, not that anything is broken.
    Inconclusive,
    /// Almost any other fault can lead to it, so it comes after those.
    Symptom,
    /// It gives a place and no reason.
    Unexplained,
    /// Asking the wrong address looks like this.
    NobodyThere,
    /// A packet that went to the wrong node can end like this.
    MayBeAstray,
    /// Cutting a pod off on purpose can look like this.
    MayBeDeliberate,
    /// Tracing the rules would name the one that decided.
    ByARule,
    /// It rests on a sysctl, which may have been put right by the time the node is read.
    BySetting,
    /// No pod can start on the node.
    StopsPods,
}

/// How strongly a failure suggests that somebody cut this one pod off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// By a policy engine, or inside the pod itself.
    Declared,
    /// By a rule that tells pods apart.
    SingledOut,
    Conceivable,
}

type OfExchange = fn(&Case) -> Option<Finding>;
type OfFinding<T> = fn(&Case, &Finding) -> Option<T>;
type OfLookUp = fn(&LookUpCase, &[Finding]) -> Option<Finding>;
type OfAddress = fn(&Finding, &NodeSummary, IpAddr, &AddressOwners) -> Option<Finding>;
type OfApi = fn(&Finding, &Asked) -> Option<Finding>;

/// Each is asked about one kind of evidence, and gives a finding if the cause fits it.
#[derive(Clone, Copy)]
pub struct Checks {
    /// An exchange that failed.
    pub failure: Option<OfExchange>,
    /// A reset or an ICMP error from beyond the node, for which no `failure` fits.
    pub refusal: Option<OfExchange>,
    /// A probe that failed unseen, with the addresses that its request may have had.
    pub untraced: Option<fn(&Case, Tuple) -> Option<Finding>>,
    /// An exchange that got its reply.
    pub reply: Option<OfExchange>,
    /// Segments of a connection that was open already.
    pub open_connection: Option<OfExchange>,
    /// A connection that opened, and whose data then did not arrive.
    pub stall: Option<OfExchange>,
    /// A look-up that fails or is slow, with the findings for those of its queries that failed. It
    /// gives one to use instead of them.
    pub look_up: Option<OfLookUp>,
    /// A watched query, in the light of earlier ones. It gives a finding to use instead of a symptom.
    pub history: Option<fn(&Case, &History) -> Option<Finding>>,
    /// A probe that was sent to test for this cause, by its role.
    pub control: Option<(Role, OfExchange)>,
    /// Any probe's failure, where this cause makes all of its pod's probes meaningless.
    pub source: Option<OfExchange>,
    /// Another finding, which this cause may lie behind.
    pub behind: Option<OfFinding<Finding>>,
    /// A finding of its own, to learn whether it was meant.
    pub isolation: Option<OfFinding<Isolation>>,
    /// All the probes of a run.
    pub run: Option<fn(&ProbeRun) -> Option<Finding>>,
    /// The node's state, with no packet.
    pub node: Option<fn(&Node) -> Option<Finding>>,
    /// The same, for a state that has hurt nobody yet.
    pub node_note: Option<fn(&Node) -> Option<Text>>,
    pub transit: Option<fn(&Transit) -> Option<Finding>>,
    /// The state of several nodes, with no packet.
    pub nodes: Option<fn(&AddressOwners) -> Vec<Finding>>,
    /// Another finding, with the node on which its packet ended and an address in it.
    pub behind_on_another_node: Option<OfAddress>,
    /// Any finding of a fleet run, with what the API says. It gives one to use instead.
    pub api: Option<OfApi>,
    /// What the API says, and the nodes' state against it, with no packet.
    pub cluster: Option<fn(&Api) -> Vec<Finding>>,
    /// A node that did not report.
    pub absent_node: Option<fn(&AbsentNode) -> Option<Finding>>,
}

impl Checks {
    pub const NONE: Self = Self {
        failure: None,
        refusal: None,
        untraced: None,
        reply: None,
        open_connection: None,
        stall: None,
        look_up: None,
        history: None,
        control: None,
        source: None,
        behind: None,
        isolation: None,
        run: None,
        node: None,
        node_note: None,
        transit: None,
        nodes: None,
        behind_on_another_node: None,
        api: None,
        cluster: None,
        absent_node: None,
    };
}

impl Cause {
    pub fn is(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    pub fn is_any(&self, wanted: &[Trait]) -> bool {
        wanted.iter().any(|one| self.is(*one))
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Cause {}

impl Hash for Cause {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.id)
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.id)
    }
}

impl Phrase for Cause {
    fn add_to(&self, text: &mut Text) {
        self.id.add_to(text);
    }
}

impl Redact for &'static Cause {
    fn redacted(&self, _: &mut dyn StandIns) -> Self {
        self
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.id)
    }
}

/// Whoever writes the schema adds the ids from the registry.
impl JsonSchema for Cause {
    fn schema_name() -> Cow<'static, str> {
        "Cause".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = String::json_schema(generator);
        let meaning =
            "The ids are part of the JSON contract, and each has a section in `docs/causes.md`.";
        schema.insert("description".to_owned(), meaning.into());
        schema
    }
}
