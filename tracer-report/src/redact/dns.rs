//! A DNS name's label stays only in the place where Kubernetes puts it.
//!
//! A name has to come out the same alone as with a search suffix after it, or a redacted watch
//! would lose its own queries. So known suffixes are taken off first, and the rest is judged alone.

use std::collections::HashSet;

use tracer_model::node::{Node, ResolvConf};
use tracer_model::text::ServiceName;

use super::{Redactor, fixed};

const USUAL_DOMAIN: &str = "cluster.local";
const REVERSE_ZONES: [&str; 2] = ["in-addr.arpa", "ip6.arpa"];

#[derive(Clone, Default)]
pub struct Suffixes {
    cluster_domains: HashSet<String>,
    searched: HashSet<String>,
}

impl Suffixes {
    pub fn learn(&mut self, node: &Node) {
        let files = || node.namespaces().flat_map(|here| &here.resolv_conf);
        let domains = files()
            .filter_map(ResolvConf::cluster_domain)
            .chain([node.cluster_domain()]);
        self.cluster_domains
            .extend(domains.map(str::to_ascii_lowercase));
        let searched = files().flat_map(|file| &file.search);
        self.searched
            .extend(searched.map(|suffix| suffix.to_ascii_lowercase()));
    }

    /// Sets `stays` for each of the labels that is fixed.
    fn mark(&self, labels: &[&str], stays: &mut [bool]) {
        if let Some(at) = self.start_of_domain(labels) {
            stays[at..labels.len()].fill(labels[at..].join(".") == USUAL_DOMAIN);
            return self.mark_within_the_cluster(&labels[..at], stays);
        }
        if let Some(at) = start_of(labels, |suffix| self.searched.contains(suffix)) {
            return self.mark(&labels[..at], stays);
        }
        match labels {
            [_, _, "svc"] | ["kubernetes", "default", "svc", ..]
                if fixed::NAMESPACES.has(labels[1]) =>
            {
                self.mark_within_the_cluster(&labels[..3], stays)
            }
            [_, _, "svc"] => stays[2] = true,
            [name, namespace] => mark_service(name, namespace, stays),
            _ => {}
        }
    }

    fn start_of_domain(&self, labels: &[&str]) -> Option<usize> {
        start_of(labels, |suffix| {
            suffix == USUAL_DOMAIN || self.cluster_domains.contains(suffix)
        })
    }

    fn mark_within_the_cluster(&self, labels: &[&str], stays: &mut [bool]) {
        let [before @ .., "svc"] = labels else {
            return self.mark(labels, stays);
        };
        stays[before.len()] = true;
        match before {
            [] => {}
            // A whole name, with the search list's `svc` suffix after it.
            _ if self.start_of_domain(before).is_some() => self.mark(before, stays),
            [name, namespace] => mark_service(name, namespace, stays),
            [rest @ .., namespace] => {
                stays[rest.len()] = fixed::NAMESPACES.has(namespace);
                self.mark(rest, stays);
            }
        }
    }
}

/// Where the longest suffix that fits begins.
fn start_of(labels: &[&str], fits: impl Fn(&str) -> bool) -> Option<usize> {
    (0..labels.len()).find(|&at| fits(&labels[at..].join(".")))
}

fn mark_service(name: &str, namespace: &str, stays: &mut [bool]) {
    stays[0] = ServiceName::from(format!("{namespace}/{name}")).is_built_in();
    stays[1] = fixed::NAMESPACES.has(namespace);
}

impl Redactor {
    pub(super) fn dns_name(&mut self, name: &str) -> String {
        let lower = name.to_ascii_lowercase();
        let (bare, ending) = lower
            .strip_suffix('.')
            .map_or((&*lower, ""), |bare| (bare, "."));
        let reversed = |zone| Some((bare.strip_suffix(zone)?.strip_suffix('.')?, zone));
        if let Some((address, zone)) = REVERSE_ZONES.into_iter().find_map(reversed) {
            return format!("{}.{zone}{ending}", self.stand_in(address));
        }
        let labels: Vec<_> = bare.split('.').collect();
        // No real name has more, and marking them takes time for each pair.
        if labels.len() > 128 {
            return self.stand_in(name);
        }
        let mut stays = vec![matches!(bare, "kubernetes" | "localhost"); labels.len()];
        self.suffixes.mark(&labels, &mut stays);
        let label = |(label, stays): (&str, bool)| match stays || matches!(label, "*" | "**") {
            true => label.to_owned(),
            false => self.stand_in(label),
        };
        Vec::from_iter(labels.into_iter().zip(stays).map(label)).join(".") + ending
    }
}
