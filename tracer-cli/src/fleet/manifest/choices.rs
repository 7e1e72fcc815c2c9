//! What the operator names on the command line. All else stays as it is.

use std::fmt;

use anyhow::{Result, ensure};

use super::{AgentSet, DEFAULT_METRICS_PORT, Placement};

#[derive(Default)]
pub struct Choices {
    pub image: Option<String>,
    pub placement: Option<Placement>,
    pub monitor: Option<bool>,
    pub metrics_port: Option<u16>,
    /// Make OpenShift's grant, even with no sign that it is needed.
    pub openshift: bool,
}

pub struct Setting {
    name: &'static str,
    /// `None` in a new installation.
    before: Option<String>,
    after: String,
}

impl Choices {
    pub(in crate::fleet) fn applied_to(&self, mut agents: AgentSet) -> Result<AgentSet> {
        if let Some(image) = &self.image {
            agents.agent_mut()["image"] = image.as_str().into();
        }
        if let Some(placement) = &self.placement {
            agents.place(placement);
        }
        let is_monitoring = self.monitor.unwrap_or(agents.metrics_port().is_some());
        ensure!(
            is_monitoring || self.metrics_port.is_none(),
            "only monitor mode serves metrics, and it is off; add --monitor"
        );
        let port = self.metrics_port.or(agents.metrics_port());
        agents.set_metrics_port(is_monitoring.then_some(port.unwrap_or(DEFAULT_METRICS_PORT)));
        Ok(agents)
    }
}

impl Setting {
    pub(in crate::fleet) fn all(before: Option<&AgentSet>, after: &AgentSet) -> Vec<Self> {
        let setting = |name, describe: fn(&AgentSet) -> String| Self {
            name,
            before: before.map(describe),
            after: describe(after),
        };
        let mut settings = vec![
            setting("image", |set| {
                set.agent()["image"].as_str().unwrap_or_default().to_owned()
            }),
            setting("monitor mode", |set| match set.metrics_port() {
                Some(port) => format!("on, port {port}"),
                None => "off".to_owned(),
            }),
            setting("nodes", AgentSet::describe_nodes),
        ];
        let minor = [
            setting("capabilities", |set| set.capabilities().join(" ")),
            setting("service account", |set| set.account().to_owned()),
        ];
        let is_news = |one: &Self| before.is_some() && one.is_changed();
        settings.extend(minor.into_iter().filter(is_news));
        settings
    }

    pub fn is_changed(&self) -> bool {
        self.before.as_ref() != Some(&self.after)
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, after, .. } = self;
        match &self.before {
            None => write!(out, "{name}: {after}"),
            Some(before) if before == after => write!(out, "{name}: {after} (unchanged)"),
            Some(before) => write!(out, "{name}: {before} → {after}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fleet::Selection;
    use crate::fleet::manifest::{NAME, agents};

    fn customised() -> AgentSet {
        let selection = Selection {
            labels: Some("zone=a,!spot".to_owned()),
            names: Vec::new(),
        };
        let choices = Choices {
            image: Some("registry.test/nettrace:1".to_owned()),
            placement: Some(Placement {
                labels: selection.requirements(),
                names: vec!["node-1".to_owned()],
            }),
            monitor: Some(true),
            metrics_port: Some(9800),
            openshift: false,
        };
        let mut set = choices.applied_to(agents(NAME).unwrap()).unwrap();
        set.template_mut()["spec"]["fieldOfTheFuture"] = 1.into();
        set
    }

    fn changes(choices: &Choices) -> Vec<String> {
        let after = choices.applied_to(customised()).unwrap();
        assert_eq!(after.template()["spec"]["fieldOfTheFuture"], 1);
        let settings = Setting::all(Some(&customised()), &after);
        let changed = settings.iter().filter(|setting| setting.is_changed());
        changed.map(Setting::to_string).collect()
    }

    #[test]
    fn naming_nothing_new_changes_nothing() {
        for monitor in [None, Some(true)] {
            let choices = Choices {
                monitor,
                ..Choices::default()
            };
            assert_eq!(
                choices.applied_to(customised()).unwrap().spec,
                customised().spec
            );
        }
    }

    #[test]
    fn each_choice_changes_its_own_setting_alone() {
        let changed_by = |choose: fn(&mut Choices)| {
            let mut choices = Choices::default();
            choose(&mut choices);
            changes(&choices).join("; ")
        };
        assert_eq!(
            changed_by(|it| it.image = Some("next:2".to_owned())),
            "image: registry.test/nettrace:1 → next:2"
        );
        assert_eq!(
            changed_by(|it| it.monitor = Some(false)),
            "monitor mode: on, port 9800 → off"
        );
        assert_eq!(
            changed_by(|it| it.metrics_port = Some(9801)),
            "monitor mode: on, port 9800 → on, port 9801"
        );
        assert_eq!(
            changed_by(|it| it.placement = Some(Placement::default())),
            "nodes: node-1 and zone in (a) and !spot → all"
        );
    }

    #[test]
    fn a_new_port_keeps_the_users_own_arguments() {
        let choices = Choices {
            metrics_port: Some(9801),
            ..Choices::default()
        };
        let mut set = customised();
        set.agent_mut()["args"] = json!(["agent", "monitor", "--port", "9800", "--address=::"]);
        let set = choices.applied_to(set).unwrap();
        let agent = set.agent();
        assert_eq!(
            agent["args"],
            json!(["agent", "monitor", "--address=::", "--port=9801"])
        );
        assert_eq!(
            agent["ports"],
            json!([{"name": "metrics", "containerPort": 9801}])
        );
        assert!(choices.applied_to(agents(NAME).unwrap()).is_err());
    }
}
