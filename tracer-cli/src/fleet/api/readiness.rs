//! Why a pod is not ready.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};
use tracer_model::text::{Label, Phrase, Quote, Term, Text, joined, text};

#[derive(Debug, PartialEq)]
pub enum Condition {
    Ready,
    /// Pending, with no obstacle on record.
    Starting,
    /// Pending, for this reason.
    Pending(Text),
    /// With how the container last ended.
    Crashing(Text),
    Unready,
    Terminating,
    /// With its phase.
    Ended(Term),
}

impl Condition {
    pub fn of(pod: &Pod) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        let condition = |name| status.conditions.iter().flatten().find(|c| c.type_ == name);
        let containers = [&status.init_container_statuses, &status.container_statuses];
        let mut containers = containers.into_iter().flatten().flatten();
        let phase = status.phase.as_deref().unwrap_or("Pending");
        if pod.metadata.deletion_timestamp.is_some() {
            Self::Terminating
        } else if condition("Ready").is_some_and(|ready| ready.status == "True") {
            Self::Ready
        } else if matches!(phase, "Succeeded" | "Failed") {
            Self::Ended(status.reason.as_deref().unwrap_or(phase).into())
        } else if let Some(trouble) = containers.find_map(Self::of_container) {
            trouble
        } else if let Some(unplaced) = condition("PodScheduled").filter(|c| c.status == "False") {
            Self::Pending(explained(
                unplaced.reason.as_deref(),
                unplaced.message.as_deref(),
            ))
        } else if phase == "Pending" {
            Self::Starting
        } else {
            Self::Unready
        }
    }

    fn of_container(container: &ContainerStatus) -> Option<Self> {
        let state = container.state.as_ref()?;
        let waiting = state.waiting.as_ref();
        let reason = waiting.and_then(|waiting| waiting.reason.as_deref());
        let ending = match reason {
            Some("ContainerCreating" | "PodInitializing") => return None,
            Some("CrashLoopBackOff") => container.last_state.as_ref()?.terminated.as_ref()?,
            Some(_) => {
                return waiting.map(|why| Self::Pending(explained(reason, why.message.as_deref())));
            }
            // An init container that succeeded is terminated too, and counts as ready.
            None => state.terminated.as_ref().filter(|_| !container.ready)?,
        };
        Some(Self::crashed(container, ending))
    }

    /// How one of its containers last ended, even if that runs again by now.
    pub fn last_crash(pod: &Pod) -> Option<Self> {
        let mut containers = pod.status.as_ref()?.container_statuses.iter().flatten();
        containers.find_map(|container| {
            let ending = container.last_state.as_ref()?.terminated.as_ref()?;
            Some(Self::crashed(container, ending))
        })
    }

    fn crashed(container: &ContainerStatus, ending: &ContainerStateTerminated) -> Self {
        let last_words = ending.message.as_deref().and_then(|all| all.lines().last());
        Self::Crashing(text!(
            "container {} exited with status {}, {}",
            Label::from(container.name.as_str()),
            ending.exit_code,
            explained(ending.reason.as_deref(), last_words)
        ))
    }
}

/// A reason is a word of Kubernetes' own, while a message may hold anything.
fn explained(reason: Option<&str>, message: Option<&str>) -> Text {
    let reason = reason.map(|reason| text!("{}", Term::from(reason.trim())));
    let message = message.map(|message| text!("{}", Quote::from(message.trim())));
    joined(reason.into_iter().chain(message), ": ")
}

impl Phrase for Condition {
    fn add_to(&self, text: &mut Text) {
        let state = match self {
            Self::Ready => text!("ready"),
            Self::Starting => text!("Pending"),
            Self::Pending(why) => text!("Pending ({why})"),
            Self::Crashing(how) => text!("crashing ({how})"),
            Self::Unready => text!("running but not ready"),
            Self::Terminating => text!("being deleted"),
            Self::Ended(phase) => text!("no longer running ({phase})"),
        };
        state.add_to(text);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn condition(status: Value) -> String {
        let pod = serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap();
        text!("{}", Condition::of(&pod)).to_string()
    }

    #[test]
    fn a_finished_init_container_is_not_a_crash() {
        let done = json!({"name": "init", "ready": true, "state": {"terminated": {"exitCode": 0}}});
        let status = json!({"phase": "Running", "initContainerStatuses": [done]});
        assert_eq!(condition(status), "running but not ready");
    }

    #[test]
    fn a_crash_loop_is_told_by_its_last_exit() {
        let looping = json!({
            "name": "web",
            "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}},
        });
        assert_eq!(
            condition(json!({"phase": "Running", "containerStatuses": [looping]})),
            "crashing (container web exited with status 137, OOMKilled)"
        );
    }
}
