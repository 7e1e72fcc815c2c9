//! Reads every pod's namespace, several at a time.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use anyhow::Result;
use tracer_model::node::{Link, Namespace, NetnsId, Node};
use tracer_model::text::{count, text};

use super::pods::{self, Candidate};
use super::route::read_routes;
use super::{FILES_FOR_READING, Focus, Handle, namespace};
use crate::host::{Netns, Process, Root, map_in_parallel, workers_for};
use crate::kubernetes::{PodDirectory, Sandboxes};
use crate::netfilter::{Memo, read_rules};
use crate::platform::abi::NETLINK_ROUTE;
use crate::platform::{Connection, require_spare_files};

/// A namespace, and how the node leads to it.
struct Lead<'a> {
    candidate: Candidate<'a>,
    links: Vec<&'a Link>,
    is_named: bool,
}

pub fn add_pods(
    node: &mut Node,
    (own, route): (&Netns, &Connection),
    root: &Root,
    processes: &[Process],
    directories: &[PodDirectory],
    focus: &Focus,
) -> Result<HashMap<NetnsId, Handle>> {
    let (host, sandboxes) = (&node.host, Sandboxes::on(root));
    let directories = HashMap::from_iter(directories.iter().rev().map(|one| (&one.uid, one)));
    let mut unexplored: HashMap<_, Vec<_>> = HashMap::new();
    for link in pods::links_that_may_lead_to_pods(host) {
        unexplored
            .entry(link.peer_namespace)
            .or_default()
            .push(link);
    }
    let mut leads = Vec::new();
    for (id, candidate) in pods::candidates(processes, focus.netns.as_ref())? {
        let links = unexplored.remove(&pods::local_number(route, &candidate.netns));
        leads.extend((id != host.id).then(|| Lead {
            candidate,
            links: links.unwrap_or_default(),
            is_named: focus.netns.as_ref().is_some_and(|named| named.id == id),
        }));
    }
    let workers = workers_for(leads.len());
    require_spare_files(FILES_FOR_READING * workers)?;
    let readings = map_in_parallel(&leads, workers, |lead| {
        let read = || lead.read_from_inside(host, own, focus);
        io::Result::Ok(lead.candidate.netns.enter(read)??.map(|mut pod| {
            let file = (lead.candidate).describe(&mut pod, &directories, &sandboxes, &host.name);
            (pod, file.map(Arc::from))
        }))
    });

    let (mut handles, mut pod_behind) = (HashMap::new(), HashMap::new());
    for (lead, reading) in leads.into_iter().zip(readings) {
        let (id, netns) = (lead.candidate.netns.id, lead.candidate.netns);
        match reading {
            Ok(None) => {}
            Ok(Some((pod, resolv_conf))) => {
                pod_behind.extend(lead.links.iter().map(|link| (link.index, id)));
                node.pods.push(pod);
                handles.insert(id, Handle { netns, resolv_conf });
            }
            // Another node's, as far as anything here shows.
            Err(_) if lead.links.is_empty() && !lead.is_named => {}
            Err(error) => node
                .gaps
                .push(text!("Network namespace {id} cannot be read: {error}.")),
        }
    }
    let unexplored = Vec::from_iter(unexplored.into_values().flatten());
    if let Some(first) = unexplored.iter().min_by_key(|link| link.index) {
        node.gaps.push(text!(
            "Packets are not followed past {}, such as {}, whose other end cannot be opened from here.{}",
            count(unexplored.len(), "veth"),
            first.name,
            pods::obstacle().map(|why| text!(" {why}"))
        ));
    }
    for port in &mut node.host.links {
        port.pod = pod_behind.get(&port.index).copied();
    }
    node.pods.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(handles)
}

impl Lead<'_> {
    /// `None` if it is not one of the pods of `host`, whose handle is `own`.
    fn read_from_inside(
        &self,
        host: &Namespace,
        own: &Netns,
        focus: &Focus,
    ) -> io::Result<Option<Namespace>> {
        let route = Connection::open(NETLINK_ROUTE)?;
        let mut pod = namespace::outline(self.candidate.netns.id, &route)?;
        pods::find_parents(&mut pod, &route, own);
        let is_sure = self.is_named || pod.parent_link().is_some();
        if is_sure || !self.links.is_empty() {
            pod.routes = read_routes(&route)?;
        }
        if !is_sure && !self.links.iter().any(|link| pods::is_pod(&pod, host, link)) {
            return Ok(None);
        }
        namespace::complete(&mut pod, &route)?;
        namespace::set_rules(&mut pod, read_rules(&focus.interest, &mut Memo::default()));
        Ok(Some(pod))
    }
}
