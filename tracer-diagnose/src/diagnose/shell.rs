//! Commands for the operator to paste. Names from the node stay single words in them.

/// A command, and the one that takes it back.
#[derive(Clone, Debug)]
pub struct Change {
    pub apply: String,
    pub undo: Option<String>,
}

impl Change {
    pub fn new(apply: &[&str], undo: &[&str]) -> Option<Self> {
        Some(Self {
            apply: command(apply)?,
            undo: Some(command(undo)?),
        })
    }

    pub fn one_way(apply: &[&str]) -> Option<Self> {
        Some(Self {
            apply: command(apply)?,
            undo: None,
        })
    }

    /// `path` is under `/proc/sys`.
    pub fn sysctl(path: &str, value: i64, old: i64) -> Option<Self> {
        let name = sysctl_name(path);
        Self::new(
            &["sysctl", "-w", &format!("{name}={value}")],
            &["sysctl", "-w", &format!("{name}={old}")],
        )
    }
}

/// Dots part the name, unless an interface has one in its own.
pub fn sysctl_name(path: &str) -> String {
    if path.contains('.') {
        path.to_owned()
    } else {
        path.replace('/', ".")
    }
}

/// `None` if a word holds something that a terminal would act on.
pub fn command(words: &[&str]) -> Option<String> {
    let quote = |word: &&str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=,@".contains(c);
        if !word.is_empty() && word.chars().all(is_plain) {
            return Some((*word).to_owned());
        }
        let is_printable = word.chars().all(|c| c == ' ' || c.is_ascii_graphic());
        Some(
            shlex::try_quote(word)
                .ok()
                .filter(|_| is_printable)?
                .into_owned(),
        )
    };
    Some(
        words
            .iter()
            .map(quote)
            .collect::<Option<Vec<_>>>()?
            .join(" "),
    )
}

/// A `kubectl` command on a `namespace/name`, to quote in a sentence.
pub fn kubectl(object: &str, before: &[&str], prefix: &str) -> String {
    let (namespace, name) = object.split_once('/').unwrap_or(("NAMESPACE", object));
    let name = format!("{prefix}{name}");
    let words = [&["kubectl", "-n", namespace], before, &[&name]].concat();
    format!(
        "`{}`",
        command(&words).unwrap_or_else(|| format!("kubectl {}", before.join(" ")))
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_break_out_of_its_word() {
        assert_eq!(
            command(&["ip", "a;reboot", "$(id)"]).unwrap(),
            "ip 'a;reboot' '$(id)'"
        );
        assert_eq!(command(&["ip", "a\u{1b}[2J"]), None);
    }

    #[test]
    fn an_interface_with_a_dot_keeps_the_slashes() {
        assert_eq!(
            sysctl_name("net/ipv4/conf/eth0/rp_filter"),
            "net.ipv4.conf.eth0.rp_filter"
        );
        assert_eq!(
            sysctl_name("net/ipv4/conf/flannel.1/rp_filter"),
            "net/ipv4/conf/flannel.1/rp_filter"
        );
    }
}
