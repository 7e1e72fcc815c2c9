//! Objects that belong to a Helm release. Helm would undo a change to one, or trip over it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// Helm sets this itself, so what `helm template` printed for another tool to apply lacks it.
const RELEASE_ANNOTATION: &str = "meta.helm.sh/release-name";

pub struct Release<'a> {
    name: &'a str,
    namespace: &'a str,
}

impl<'a> Release<'a> {
    pub fn of(object: &'a ObjectMeta) -> Option<Self> {
        Some(Self {
            name: object.annotations.as_ref()?.get(RELEASE_ANNOTATION)?,
            namespace: object.namespace.as_deref().unwrap_or_default(),
        })
    }

    /// An annotation can hold anything, so only a name that Helm would accept goes into a command.
    pub fn command(&self, verb: &str) -> String {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_valid = self.name.starts_with(is_plain)
            && self.name.chars().all(|c| is_plain(c) || "-.".contains(c));
        let name = if is_valid { self.name } else { "RELEASE" };
        format!("helm {verb} -n {} {name}", self.namespace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_name_goes_into_a_command() {
        let command = |name| {
            let namespace = "tools";
            Release { name, namespace }.command("uninstall")
        };
        assert_eq!(command("net-1"), "helm uninstall -n tools net-1");
        for name in ["", "--no-hooks", "a; reboot", "$(id)"] {
            assert_eq!(command(name), "helm uninstall -n tools RELEASE");
        }
    }
}
