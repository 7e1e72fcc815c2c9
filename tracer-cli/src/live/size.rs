//! Tests that full-size packets reach the endpoints, and if not, finds the size that does.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use tracer_diagnose::journey::Exchange;
use tracer_model::node::Namespace;
use tracer_model::record::{ProbeKind, Response, Role};
use tracer_node::probe::{ProbePlan, SMALL_ECHO, Source};

use super::prober::Pace;
use super::session::Session;

/// Sizes tried at once while narrowing down, so that three or four rounds find the exact one.
const STEPS: u32 = 12;

impl Session {
    /// Only Service endpoints are echoed: outside hosts treat large pings as they please. Returns
    /// whether some packets are too large.
    pub(super) async fn test_sizes(&mut self, source: &Source, seen: &[Exchange]) -> Result<bool> {
        let sizes = self.full_sizes(source, seen);
        let timeout = self.timeout / 8;
        let echo = |address: IpAddr, size| {
            ProbePlan::new(
                Role::Size,
                source,
                ProbeKind::Echo { size },
                SocketAddr::new(address, 0),
                timeout,
            )
        };
        let pairs = sizes
            .iter()
            .flat_map(|(address, full)| [echo(*address, SMALL_ECHO), echo(*address, *full)]);
        let echoes = self.send(pairs.collect(), Pace::Together).await?;
        let is_silent_at_full_size = |(address, full): &(&IpAddr, &u32)| {
            response(&echoes, **address, SMALL_ECHO) == Some(&Response::Replied)
                && response(&echoes, **address, **full) == Some(&Response::Silence)
        };
        let Some((&address, &full)) = sizes.iter().find(is_silent_at_full_size) else {
            return Ok(false);
        };

        // One lost echo is no black hole, so the first round tries the full size again.
        let (mut passes, mut fails) = (SMALL_ECHO, full + 1);
        while fails - passes > 1 {
            let step = (fails - passes).div_ceil(STEPS) as usize;
            let tried: Vec<_> = (passes + 1..fails).rev().step_by(step).collect();
            let echoes = self
                .send(
                    tried.iter().map(|size| echo(address, *size)).collect(),
                    Pace::Together,
                )
                .await?;
            passes = tried
                .iter()
                .copied()
                .find(|size| response(&echoes, address, *size) == Some(&Response::Replied))
                .unwrap_or(passes);
            fails = tried
                .iter()
                .copied()
                .rfind(|size| *size > passes)
                .unwrap_or(fails);
        }
        Ok(passes < full)
    }

    /// For each endpoint that answered, the largest packet that a connection to it would send.
    fn full_sizes(&self, source: &Source, seen: &[Exchange]) -> BTreeMap<IpAddr, u32> {
        let node = &self.survey.node;
        let mut sizes = BTreeMap::new();
        let Some(here) = node.namespace(source.netns.id) else {
            return sizes;
        };
        let to_endpoints = seen.iter().filter(|exchange| {
            exchange.role() == Some(Role::Endpoint)
                || (exchange.is_translated() && node.services().mode.is_none())
        });
        for exchange in to_endpoints.filter(|exchange| !here.owns(exchange.backend().ip())) {
            let address = exchange.backend().ip();
            let size = exchange
                .response
                .as_ref()
                .and_then(|it| full_size(here, address, it));
            sizes.extend(size.map(|size| (address, size)));
        }
        sizes
    }
}

/// TCP never sends more than the far end asked for, whatever the links would carry.
pub fn full_size(here: &Namespace, address: IpAddr, connected: &Response) -> Option<u32> {
    let agreed = connected.largest_packet()?;
    let link = here
        .route_to(address)
        .and_then(|route| here.link(*route.devices.first()?));
    let size = link.map_or(agreed, |link| link.mtu.min(agreed));
    (SMALL_ECHO + 1..=u32::from(u16::MAX))
        .contains(&size)
        .then_some(size)
}

fn response(echoes: &[Exchange], address: IpAddr, size: u32) -> Option<&Response> {
    let is_it = |echo: &&Exchange| {
        echo.server.ip() == address
            && echo
                .probe
                .as_ref()
                .is_some_and(|probe| probe.kind.echo_size() == Some(size))
    };
    echoes.iter().find(is_it)?.response.as_ref()
}
