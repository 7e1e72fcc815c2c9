//! The value of `--pod`: a pod, the start of its name, or the workload that owns it.

use anyhow::{Result, bail};
use tracer_model::text::{HostName, list, nearest};

/// Kubernetes adds five characters to a generated name, having cut it to this length first.
const MAX_STEM_LEN: usize = 58;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Workload {
    Deployment,
    StatefulSet,
    DaemonSet,
    ReplicaSet,
    Job,
    CronJob,
}

#[derive(Debug, PartialEq)]
pub struct PodName<'a> {
    pub namespace: Option<&'a str>,
    pub workload: Option<Workload>,
    pub name: &'a str,
    typed: &'a str,
}

impl<'a> PodName<'a> {
    /// `NAME`, `NAMESPACE/NAME`, `KIND/NAME` or `NAMESPACE/KIND/NAME`, with kubectl's kinds.
    pub fn parse(typed: &'a str) -> Self {
        let (namespace, workload, name) = match typed.split('/').collect::<Vec<_>>()[..] {
            [kind, name] if let Some(workload) = kind_of(kind) => (None, workload, name),
            [namespace, name] => (Some(namespace), None, name),
            [namespace, kind, name] | [kind, namespace, name]
                if let Some(workload) = kind_of(kind) =>
            {
                (Some(namespace), workload, name)
            }
            _ => (None, None, typed),
        };
        Self {
            namespace,
            workload,
            name,
            typed,
        }
    }

    /// The one pod that is meant, or all of a workload's; none if nothing fits. `owns` says whether
    /// such a workload of this name owns a pod.
    pub fn among<'p, P>(
        &self,
        pods: &'p [P],
        name_of: impl Fn(&P) -> &HostName,
        owns: impl Fn(Workload, &P) -> bool,
    ) -> Result<Vec<&'p P>> {
        let having = |fits: &dyn Fn(&P, &str) -> bool| {
            let is_it = |pod: &&P| {
                self.own_name(name_of(pod))
                    .is_some_and(|name| fits(pod, name))
            };
            Vec::from_iter(pods.iter().filter(is_it))
        };
        // A namespace that is really called `deploy` wins.
        let mut found = Vec::from_iter(pods.iter().filter(|pod| name_of(pod) == self.typed));
        if found.is_empty() {
            found = match self.workload {
                Some(workload) => having(&|pod, _| owns(workload, pod)),
                None => having(&|_, name| name == self.name),
            };
        }
        if found.is_empty() && self.workload.is_none() && !self.name.is_empty() {
            found = having(&|_, name| name.starts_with(self.name));
        }
        let namespace_of = |pod: &&P| name_of(pod).parts().map(|(namespace, _)| namespace);
        let names = || list(found.iter().map(|pod| name_of(pod)));
        match (&found[..], self.workload) {
            ([first, rest @ ..], None) if rest.iter().any(|pod| name_of(pod) != name_of(first)) => {
                bail!("{} could be {}; give NAMESPACE/NAME", self.typed, names())
            }
            ([first, rest @ ..], _)
                if rest
                    .iter()
                    .any(|pod| namespace_of(pod) != namespace_of(first)) =>
            {
                bail!("{} could be {}; give NAMESPACE/{0}", self.typed, names())
            }
            _ => Ok(found),
        }
    }

    /// The pod that a slip of the fingers, or the wrong namespace or kind, would explain.
    pub fn nearest<'p>(&self, pods: impl Iterator<Item = &'p HostName>) -> Option<&'p HostName> {
        // Only as much of a name is compared as was typed, give or take a letter.
        let typed_len = self.name.chars().count();
        let starts = pods.flat_map(|pod| {
            let name = pod.rsplit('/').next().unwrap_or_default();
            let lengths = [typed_len, typed_len + 1, typed_len.saturating_sub(1)];
            lengths.map(|length| (pod, String::from_iter(name.chars().take(length))))
        });
        nearest(self.name, starts, |(_, start)| start.clone()).map(|(pod, _)| pod)
    }

    fn own_name<'p>(&self, pod: &'p str) -> Option<&'p str> {
        match (pod.split_once('/'), self.namespace) {
            (Some((own, name)), wanted) => {
                wanted.is_none_or(|wanted| wanted == own).then_some(name)
            }
            (None, wanted) => wanted.is_none().then_some(pod),
        }
    }
}

impl Workload {
    /// A node knows no owners, so this goes by how each controller names its pods.
    pub fn would_name(self, workload: &str, pod: &str) -> bool {
        let is_a_number =
            |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
        // A template's hash has no vowel, so that it spells no word.
        let is_a_hash = |part: &str| {
            (4..=10).contains(&part.len())
                && (!part.contains(['a', 'e', 'i', 'o', 'u'])
                    || part.bytes().filter(u8::is_ascii_digit).count() > 1)
        };
        let stem = format!("{workload}-");
        let is_cut = pod.len() == MAX_STEM_LEN + 5 && self != Self::StatefulSet;
        let Some(rest) = pod.strip_prefix(&stem) else {
            return is_cut
                && pod
                    .get(..MAX_STEM_LEN)
                    .is_some_and(|kept| stem.starts_with(kept));
        };
        match (self, &rest.split('-').collect::<Vec<_>>()[..]) {
            (Self::StatefulSet, [ordinal]) => is_a_number(ordinal),
            (Self::DaemonSet | Self::ReplicaSet | Self::Job, [random]) => random.len() == 5,
            (Self::Deployment | Self::CronJob, [_]) => is_cut,
            (Self::Deployment, [hash, random]) => is_a_hash(hash) && random.len() == 5,
            (Self::Job | Self::CronJob, [number, random]) => {
                is_a_number(number) && random.len() == 5
            }
            _ => false,
        }
    }
}

/// The inner `None` is for a pod itself.
fn kind_of(word: &str) -> Option<Option<Workload>> {
    let word = word.to_ascii_lowercase();
    let word = word.trim_end_matches(".apps").trim_end_matches(".batch");
    Some(Some(match word {
        "po" | "pod" | "pods" => return Some(None),
        "deploy" | "deployment" | "deployments" => Workload::Deployment,
        "sts" | "statefulset" | "statefulsets" => Workload::StatefulSet,
        "ds" | "daemonset" | "daemonsets" => Workload::DaemonSet,
        "rs" | "replicaset" | "replicasets" => Workload::ReplicaSet,
        "job" | "jobs" => Workload::Job,
        "cj" | "cronjob" | "cronjobs" => Workload::CronJob,
        _ => return None,
    }))
}

/// No name has any of these in it.
pub fn is_a_selector(typed: &str) -> bool {
    typed.contains(['=', '!', '(', ','])
}

#[cfg(test)]
mod tests {
    use super::*;

    const PODS: [&str; 8] = [
        "shop/web-7d9c5b6f4-x2k8p",
        "shop/web-7d9c5b6f4-zz4mq",
        "shop/web-agent-p5w7n",
        "shop/db-0",
        "shop/db-01",
        "test/db-0",
        "shop/report-29012345-b6v2c",
        "deploy/tool",
    ];

    fn find(typed: &str) -> Result<Vec<String>> {
        let (pods, wanted) = (PODS.map(HostName::from), PodName::parse(typed));
        let owns = |kind: Workload, pod: &HostName| {
            kind.would_name(wanted.name, pod.rsplit('/').next().unwrap())
        };
        let found = wanted.among(&pods, |pod| pod, owns)?;
        Ok(found.into_iter().map(HostName::to_string).collect())
    }

    #[test]
    fn a_workload_gets_its_own_pods_and_not_those_of_a_longer_name() {
        assert_eq!(find("deploy/web").unwrap(), PODS[..2]);
        assert_eq!(find("shop/deployment.apps/web").unwrap(), PODS[..2]);
        assert_eq!(find("ds/web-agent").unwrap(), [PODS[2]]);
        assert_eq!(find("cronjob/report").unwrap(), [PODS[6]]);
        assert_eq!(find("test/sts/db").unwrap(), [PODS[5]]);
        assert!(find("ds/web").unwrap().is_empty());
    }

    #[test]
    fn a_whole_name_beats_a_prefix_and_a_namespace_beats_a_kind() {
        assert_eq!(find("shop/db-0").unwrap(), [PODS[3]]);
        assert_eq!(find("web-ag").unwrap(), [PODS[2]]);
        assert_eq!(find("pod/db-01").unwrap(), [PODS[4]]);
        assert_eq!(find("deploy/tool").unwrap(), [PODS[7]]);
    }

    #[test]
    fn what_could_be_several_is_refused_with_them() {
        for typed in ["db-0", "web", "sts/db"] {
            let error = find(typed).unwrap_err().to_string();
            assert!(error.contains("could be shop/"), "{error}");
        }
    }

    #[test]
    fn a_long_name_is_known_by_what_is_left_of_it() {
        let workload = "a".repeat(60);
        assert!(Workload::Deployment.would_name(&workload, &format!("{}x2k8p", &workload[..58])));
        assert!(!Workload::Deployment.would_name(&workload, &format!("{}x2k8p", "b".repeat(58))));
    }

    #[test]
    fn a_slip_gets_the_nearest_pod() {
        let pods = PODS.map(HostName::from);
        let nearest = |typed| {
            PodName::parse(typed)
                .nearest(pods.iter())
                .map(HostName::as_str)
        };
        assert_eq!(nearest("deploy/wbe"), Some(PODS[0]));
        assert_eq!(nearest("other/report"), Some(PODS[6]));
        assert_eq!(nearest("cart"), None);
    }
}
