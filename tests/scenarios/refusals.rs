//! When nettrace cannot run, it exits with 2 and says why in one sentence.

use anyhow::Result;
use lab::cluster::Lab;
use lab::nettrace::Nettrace;
use lab::scenario::{Body, Scenario};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        once(not_root),
        once(unknown_source),
        once(pod_of_another_node),
        once(bad_target),
        once(unreadable_capture),
    ]
}

fn once(body: impl Body) -> Scenario {
    Scenario::custom(body).once()
}

fn refuses(lab: &Lab, arguments: &str, subject: &str) -> Result<()> {
    Nettrace::on(&lab.node, arguments)
        .run()?
        .refused_about(subject)
}

fn not_root(lab: &mut Lab) -> Result<()> {
    Nettrace::on(&lab.node, "dns")
        .as_nobody()
        .run()?
        .refused_about("root")
}

fn unknown_source(lab: &mut Lab) -> Result<()> {
    refuses(lab, "dns --pod default/absent", "default/absent")?;
    refuses(lab, "dns --pid 4000000", "4000000")?;
    refuses(lab, "dns --netns absent", "absent")
}

fn pod_of_another_node(lab: &mut Lab) -> Result<()> {
    refuses(
        lab,
        &format!("dns --pod {}", lab.remote.name),
        &lab.remote.name,
    )
}

fn bad_target(lab: &mut Lab) -> Result<()> {
    let too_high = format!("{}:65536", lab.web_address().ip());
    for target in ["10.0.0.256", &too_high, "default/absent"] {
        refuses(lab, &format!("service {target}"), target)?;
    }
    Ok(())
}

fn unreadable_capture(lab: &mut Lab) -> Result<()> {
    lab.node.write("/var/lib/notes", "This is no capture.\n")?;
    refuses(lab, "replay /var/lib/notes", "/var/lib/notes")?;
    refuses(lab, "replay /var/lib/absent", "/var/lib/absent")
}
