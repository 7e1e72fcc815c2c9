//! A node knows no owners, so a pod's workload goes by how the controllers name their pods.

use tracer_model::text::HostName;

/// Kubernetes leaves these out of random suffixes and template hashes, so that they spell no word.
const VOWELS: [char; 5] = ['a', 'e', 'i', 'o', 'u'];

/// `None` for a pod that seems to be named by hand.
pub fn workload_of(pod: &HostName) -> Option<HostName> {
    let is_a_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    let is_random = |part: &str| !part.contains(VOWELS);
    let (stem, last) = pod
        .rsplit_once('-')
        .filter(|(stem, _)| stem.contains('/'))?;
    if last.len() != 5 || !is_random(last) {
        return is_a_number(last).then(|| stem.into());
    }
    // A Deployment adds its template's hash, and a CronJob the minute.
    let owner = stem.rsplit_once('-').filter(|(owner, part)| {
        owner.contains('/')
            && (6..=10).contains(&part.len())
            && (is_random(part) || is_a_number(part))
    });
    Some(owner.map_or(stem, |(owner, _)| owner).into())
}

#[test]
fn each_controllers_suffix_is_taken_off() {
    for (pod, workload) in [
        ("shop/front-end-5bd8675dcc-fl7c2", Some("shop/front-end")),
        ("shop/db-12", Some("shop/db")),
        (
            "kube-system/kube-proxy-x7k2p",
            Some("kube-system/kube-proxy"),
        ),
        ("ops/backup-29012340-zq8vn", Some("ops/backup")),
        ("shop/redis-cache", None),
        ("my-shop/debug", None),
        ("netns-4026", None),
    ] {
        assert_eq!(workload_of(&pod.into()).as_deref(), workload);
    }
}
