//! DNS fails although packets between the client and its server arrive.

use std::net::IpAddr;

use anyhow::Result;
use lab::cluster::{Lab, NODE};
use lab::dns::server::{Action, Zones};
use lab::dns::{Code, OUTSIDE_NAME};
use lab::kubelet::SEARCH;
use lab::proxy::Mode;
use lab::question::Question;
use lab::scenario::Scenario;

const WRONG_SERVER: &str = "dns-wrong-nameserver";
const UPSTREAM: &str = "dns-upstream-unreachable";
const SERVER_ERROR: &str = "dns-server-error";
const HIJACK: &str = "dns-search-hijack";
const OVERLAP: &str = "cidr-overlap";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken(WRONG_SERVER, pod_was_given_another_address)
            .resembles("service-rules-missing"),
        Scenario::healthy(pod_uses_the_upstream_on_purpose).resembles(WRONG_SERVER),
        Scenario::healthy(node_local_cache_answers)
            .resembles(WRONG_SERVER)
            .resembles("service-rules-missing"),
        Scenario::suspected(UPSTREAM, upstream_is_silent).resembles(SERVER_ERROR),
        Scenario::broken("firewall-drop", node_blocks_the_upstream_leg),
        Scenario::healthy(cluster_names_need_no_upstream).resembles(UPSTREAM),
        Scenario::broken(SERVER_ERROR, server_refuses),
        Scenario::broken(SERVER_ERROR, server_fails_at_once),
        Scenario::broken(HIJACK, search_domain_has_a_wildcard),
        Scenario::healthy(search_domain_has_no_wildcard).resembles(HIJACK),
        Scenario::healthy(short_name_needs_the_search_list).resembles(HIJACK),
        Scenario::broken(OVERLAP, upstream_lies_in_the_pod_range),
        // Only nftables mode records the Service range.
        Scenario::broken(OVERLAP, upstream_lies_in_the_service_range).modes(&[Mode::Nftables]),
        Scenario::healthy(upstream_lies_just_past_the_pod_range).resembles(OVERLAP),
    ]
}

fn pod_was_given_another_address(lab: &mut Lab) -> Result<()> {
    let wrong = lab.plan.service(lab.family(), 11);
    lab.client.use_nameserver(wrong, SEARCH)?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_mentions(wrong)?;
    report.finding_mentions(lab.dns_ip())
}

/// `dnsPolicy: Default`.
fn pod_uses_the_upstream_on_purpose(lab: &mut Lab) -> Result<()> {
    lab.client
        .write("/etc/resolv.conf", &lab.node.read("/etc/resolv.conf")?)?;
    lab.diagnose(&lab.outside_dns()).map(drop)
}

/// NodeLocal DNSCache: queries end on the node, untracked and untranslated.
fn node_local_cache_answers(lab: &mut Lab) -> Result<()> {
    let cache: IpAddr = lab.family().pick("169.254.20.10", "fd00::20:10").parse()?;
    // A bridge without ports stands in for a dummy device, which not every kernel has.
    lab.node.configure(&format!(
        "link add nodelocaldns up type bridge\naddress add {cache} dev nodelocaldns nodad"
    ))?;
    let untrack = |protocol| {
        format!(
            "-A PREROUTING -d {cache} -p {protocol} --dport 53 -j CT --notrack
             -A OUTPUT -s {cache} -p {protocol} --sport 53 -j CT --notrack\n"
        )
    };
    lab.add_iptables(lab.proxy.mode, "raw", &["udp", "tcp"].map(untrack).concat())?;
    let _cache = Zones(vec![("", Action::Forward(lab.dns_ip()))]).serve(&lab.node, cache)?;
    lab.client.use_nameserver(cache, SEARCH)?;
    lab.diagnose(&lab.dns())?
        .mentions("exchanges.0.server", cache)
        .map(drop)
}

fn silence_upstream(lab: &Lab) -> Result<()> {
    lab.outside_dns().wait_until_it_works()?;
    lab.add_rule(&lab.outside, "input", "th dport 53 drop")
        .map(drop)
}

fn upstream_is_silent(lab: &mut Lab) -> Result<()> {
    silence_upstream(lab)?;
    lab.diagnose(&lab.outside_dns())?
        .finding_mentions(lab.outside.ip())
}

fn node_blocks_the_upstream_leg(lab: &mut Lab) -> Result<()> {
    let chain = lab.add_rule(&lab.node, "forward", "oifname eth0 udp dport 53 drop")?;
    lab.diagnose(&lab.outside_dns())?
        .finding_has(&[("rule.chain", &chain)])
}

fn cluster_names_need_no_upstream(lab: &mut Lab) -> Result<()> {
    silence_upstream(lab)?;
    lab.diagnose(&lab.dns()).map(drop)
}

fn check_server_error(lab: &mut Lab, code: Code, name: &str) -> Result<()> {
    lab.reconfigure_dns(&Zones(vec![("", Action::Fail(code))]))?;
    lab.diagnose(&lab.dns())?.finding_mentions(name)
}

fn server_refuses(lab: &mut Lab) -> Result<()> {
    check_server_error(lab, Code::Refused, "REFUSED")
}

fn server_fails_at_once(lab: &mut Lab) -> Result<()> {
    check_server_error(lab, Code::ServerFailure, "SERVFAIL")
}

fn search_one_more_domain(lab: &mut Lab, answer: Action) -> Result<()> {
    let mut zones = lab.upstream_zones();
    zones.0.push((".corp.test", answer));
    lab.servers.upstream.clear();
    lab.servers
        .upstream
        .extend(zones.serve(&lab.outside, lab.family().any())?);
    lab.client
        .use_nameserver(lab.dns_ip(), &format!("{SEARCH} corp.test"))
}

fn search_domain_has_a_wildcard(lab: &mut Lab) -> Result<()> {
    search_one_more_domain(lab, Action::Answer(lab.peer.addresses.clone()))?;
    lab.diagnose(&lab.outside_dns())?
        .finding_mentions(format!("{OUTSIDE_NAME}.corp.test"))
}

fn search_domain_has_no_wildcard(lab: &mut Lab) -> Result<()> {
    search_one_more_domain(lab, Action::Fail(Code::NoSuchName))?;
    lab.diagnose(&lab.outside_dns())?
        .mentions("notes", "ndots")
        .map(drop)
}

fn short_name_needs_the_search_list(lab: &mut Lab) -> Result<()> {
    let api = lab.plan.service(lab.family(), 1);
    lab.diagnose(&Question::lookup(&lab.client, "kubernetes.default", api))
        .map(drop)
}

/// Moves the upstream resolver to `address`, and tells the node and the DNS server so.
fn move_upstream(lab: &mut Lab, address: IpAddr) -> Result<()> {
    lab.outside
        .configure(&format!("address add {address} dev switch nodad"))?;
    lab.servers.upstream.clear();
    lab.servers
        .upstream
        .extend(lab.upstream_zones().serve(&lab.outside, address)?);
    for host in [&lab.node, &lab.local] {
        host.write("/etc/resolv.conf", &format!("nameserver {address}\n"))?;
    }
    lab.reconfigure_dns(&lab.cluster_zones(address))
}

fn check_overlap(lab: &mut Lab, address: IpAddr) -> Result<()> {
    move_upstream(lab, address)?;
    lab.diagnose(&lab.outside_dns())?.finding_mentions(address)
}

fn upstream_lies_in_the_pod_range(lab: &mut Lab) -> Result<()> {
    check_overlap(lab, lab.plan.pod(lab.family(), NODE, 253))
}

fn upstream_lies_in_the_service_range(lab: &mut Lab) -> Result<()> {
    check_overlap(lab, lab.plan.service(lab.family(), 253))
}

fn upstream_lies_just_past_the_pod_range(lab: &mut Lab) -> Result<()> {
    let next = match lab.plan.cluster_range(lab.family()).broadcast() {
        IpAddr::V4(last) => IpAddr::from((last.to_bits() + 2).to_be_bytes()),
        IpAddr::V6(last) => IpAddr::from((last.to_bits() + 2).to_be_bytes()),
    };
    move_upstream(lab, next)?;
    lab.diagnose(&lab.outside_dns()).map(drop)
}
