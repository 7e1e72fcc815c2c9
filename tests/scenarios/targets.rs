//! Targets and pods as people type them.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};
use lab::cluster::{Lab, OUTSIDE_PORT, TARGET_PORT};
use lab::dns::OUTSIDE_NAME;
use lab::dns::server::Action;
use lab::dns::wire::CNAME;
use lab::nettrace::Nettrace;
use lab::question::Question;
use lab::scenario::Scenario;

const HEADLESS: &str = "db.default.svc.cluster.local";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::healthy(service_is_found_however_it_is_spelt),
        Scenario::custom(near_miss_gets_the_nearest_name).once(),
        Scenario::healthy(headless_service_is_followed_to_each_pod),
        Scenario::broken("no-listener", one_pod_of_a_headless_service_is_down),
        Scenario::healthy(external_name_is_followed_to_its_alias),
        Scenario::healthy(hosts_file_comes_before_dns),
        Scenario::healthy(name_has_a_family_that_nobody_listens_in).dual_stack(),
        Scenario::healthy(name_is_watched_as_the_service_that_it_spells).once(),
    ]
}

fn service_is_found_however_it_is_spelt(lab: &mut Lab) -> Result<()> {
    let pod = lab.add_pod("shop/front-7d9c5b6f4", 100)?;
    let _of_a_longer_name = lab.add_pod("shop/front-agent", 101)?;
    let spellings = [
        ("svc/web", ""),
        ("service/web.default:http", "--pod deploy/front"),
        ("web.default", "--pod front-7d"),
        (
            "Web.Default.svc.cluster.local.:80",
            "--pod shop/deployment/front",
        ),
    ];
    for (target, source) in spellings {
        let question = lab
            .web()
            .asked_as(&format!("service {target}"))
            .starting_at(source);
        let report = lab.diagnose(&question)?;
        report.mentions("tested", lab.web_address())?;
        if !source.is_empty() {
            report.has("exchanges.0.source", pod.name.as_str())?;
        }
    }
    Ok(())
}

fn near_miss_gets_the_nearest_name(lab: &mut Lab) -> Result<()> {
    let refusal = |arguments| Nettrace::on(&lab.node, arguments).run();
    refusal("service default/wbe")?.refused_about("the nearest is default/web")?;
    refusal("service shop/web")?.refused_about("the nearest is default/web")?;
    refusal("dns --pod cleint")?
        .refused_about(&format!("the nearest here is {}", lab.client.name))?;
    let run = refusal("service redis://:hunter2@db:6379")?;
    ensure!(!run.stderr.contains("hunter2"), "{}", run.stderr);
    run.refused_about("HOST:PORT")
}

fn headless(lab: &mut Lab) -> Result<Question> {
    let pods = [lab.remote.ip(), lab.local.ip()];
    lab.add_zone(HEADLESS, Action::Answer(pods.into()))?;
    let clients = pods.map(|pod| Question::fetch(&lab.client, SocketAddr::new(pod, TARGET_PORT)));
    let all_work = move || clients.iter().all(Question::works);
    Ok(
        Question::new(&format!("service default/db:{TARGET_PORT}"), all_work)
            .from_process(&lab.client),
    )
}

fn headless_service_is_followed_to_each_pod(lab: &mut Lab) -> Result<()> {
    let question = headless(lab)?;
    let report = lab.diagnose(&question)?;
    for pod in [&lab.local, &lab.remote] {
        report
            .mentions("steps.0.text", pod.ip())?
            .mentions("backends", pod.ip())?;
    }
    Nettrace::on(&lab.node, "service db")
        .run()?
        .refused_about("add one, as in db:443")
}

fn one_pod_of_a_headless_service_is_down(lab: &mut Lab) -> Result<()> {
    let question = headless(lab)?;
    lab.servers.local_web.clear();
    let report = lab.diagnose(&question)?;
    report
        .has_steps("dns ok, connect failed")?
        .mentions("steps.1.text", lab.local.ip())
        .map(drop)
}

fn external_name_is_followed_to_its_alias(lab: &mut Lab) -> Result<()> {
    let question = lab
        .outside_web()?
        .asked_as(&format!("service svc/db:{OUTSIDE_PORT}"));
    lab.add_zone(
        HEADLESS,
        Action::Alias(CNAME, OUTSIDE_NAME, lab.outside.addresses.clone()),
    )?;
    let report = lab.diagnose(&question)?;
    report.mentions("steps.0.text", format!("an alias of {OUTSIDE_NAME}"))?;
    report.mentions("steps.1.text", lab.outside.ip()).map(drop)
}

fn hosts_file_comes_before_dns(lab: &mut Lab) -> Result<()> {
    let question = lab
        .outside_web()?
        .asked_as(&format!("service web.default:{OUTSIDE_PORT}"));
    lab.client.write(
        "/etc/hosts",
        &format!("{}\tcart web.default\n", lab.outside.ip()),
    )?;
    lab.diagnose(&question)?
        .mentions("steps.0.text", "hosts file")?;
    let report = lab.diagnose(&question.asked_as("dns web.default"))?;
    report
        .mentions("headline", lab.outside.ip())?
        .mentions("notes", lab.web_address().ip())
        .map(drop)
}

/// As with `localhost`: the first address is refused at once, and clients take the next.
fn name_has_a_family_that_nobody_listens_in(lab: &mut Lab) -> Result<()> {
    let question = lab
        .outside_web()?
        .asked_as(&format!("service {OUTSIDE_NAME}:{OUTSIDE_PORT}"));
    let unserved: IpAddr = lab.outside.addresses[1];
    lab.diagnose(&question)?
        .mentions("notes", unserved)
        .map(drop)
}

fn name_is_watched_as_the_service_that_it_spells(lab: &mut Lab) -> Result<()> {
    let question = lab.web().asked_as("service http://web.default/").watched();
    lab.diagnose(&question)?
        .mentions("headline", lab.web_address())
        .map(drop)
}
