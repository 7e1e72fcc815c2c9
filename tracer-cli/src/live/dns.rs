//! `nettrace dns`: resolves a name as the pod would, then tries the same over TCP and on each
//! endpoint.

use anyhow::Result;
use tracer_model::node::Node;
use tracer_model::record::Question;
use tracer_model::text::DnsName;
use tracer_node::survey::{Focus, Survey};

use super::dns_clients::dns_clients;
use super::look_up::{Purpose, Resolving};
use super::session::Session;
use super::source::Sources;

pub struct DnsCheck {
    resolving: Resolving,
    sources: Sources,
}

impl DnsCheck {
    pub fn new(
        name: Option<&DnsName>,
        question: &Question,
        survey: &Survey,
        focus: &Focus,
    ) -> Result<Self> {
        let name = name.map_or_else(|| survey.node.default_dns_name(), DnsName::clone);
        Ok(Self {
            resolving: Resolving::new(name, Purpose::TestingDns, question),
            sources: dns_clients(question, survey, focus, &[])?,
        })
    }

    pub fn dry_run(&self, node: &Node) -> Vec<String> {
        let chosen = self.sources.chosen.iter();
        chosen
            .flat_map(|source| self.resolving.dry_run(node, source))
            .collect()
    }

    pub async fn run(&self, session: &mut Session) -> Result<()> {
        let baseline = session.survey.node.clone();
        let check = async |session: &mut Session, source: &_| {
            Ok(self.resolving.run(session, source).await?.seen)
        };
        session.with_each_source(&self.sources, check).await?;
        let chosen = self.sources.chosen.iter();
        let services: Vec<_> = chosen
            .filter_map(|source| self.resolving.first_nameserver(source))
            .collect();
        session.test_former_endpoints(&baseline, &services).await
    }
}
