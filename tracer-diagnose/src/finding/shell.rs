//! Commands for the operator to paste. Names from the node stay single words in them.

use tracer_model::text::{InterfaceName, Quote, SysctlPath, Text, joined, text};

/// The words of a command, each a [`Phrase`](tracer_model::text::Phrase).
macro_rules! words {
    ($($word:expr),+ $(,)?) => {
        Vec::from([$(tracer_model::text::Text::from(&$word)),+])
    };
}
pub(crate) use words;

/// A command, and the one that takes it back.
#[derive(Clone, Debug)]
pub struct Change {
    pub apply: Text,
    pub undo: Option<Text>,
}

impl Change {
    pub fn new(apply: &[Text], undo: &[Text]) -> Option<Self> {
        Some(Self {
            apply: command(apply)?,
            undo: Some(command(undo)?),
        })
    }

    pub fn one_way(apply: &[Text]) -> Option<Self> {
        Some(Self {
            apply: command(apply)?,
            undo: None,
        })
    }

    /// `ip OBJECT add …`, which `del` takes back.
    pub fn ip_add(object: &'static str, ipv6: bool, what: &[Text]) -> Option<Self> {
        let with = |verb: &'static str| {
            let start = ["ip"]
                .into_iter()
                .chain(ipv6.then_some("-6"))
                .chain([object, verb]);
            Vec::from_iter(
                start
                    .map(|word| text!("{word}"))
                    .chain(what.iter().cloned()),
            )
        };
        Self::new(&with("add"), &with("del"))
    }

    pub fn link_set(link: &InterfaceName, setting: &[Text], undo: &[Text]) -> Option<Self> {
        let with = |rest| [&words!["ip", "link", "set", "dev", link][..], rest].concat();
        Self::new(&with(setting), &with(undo))
    }

    /// `path` is under `/proc/sys`.
    pub fn sysctl(path: &str, value: i64, old: i64) -> Option<Self> {
        let set = |value| words!["sysctl", "-w", text!("{}={value}", sysctl_name(path))];
        Self::new(&set(value), &set(old))
    }
}

/// Dots part the name, unless an interface has one in its own.
pub fn sysctl_name(path: &str) -> SysctlPath {
    match path.contains('.') {
        true => path.into(),
        false => path.replace('/', ".").into(),
    }
}

/// `None` if a word holds something that a terminal would act on.
pub fn command(words: &[Text]) -> Option<Text> {
    let quoted: Option<Vec<_>> = words.iter().map(quoted).collect();
    Some(joined(quoted?, " "))
}

fn quoted(word: &Text) -> Option<Text> {
    let raw = word.to_string();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=,@".contains(c);
    if !raw.is_empty() && raw.chars().all(is_plain) {
        return Some(word.clone());
    }
    let is_printable = raw.chars().all(|c| c == ' ' || c.is_ascii_graphic());
    let safe = shlex::try_quote(&raw).ok().filter(|_| is_printable)?;
    Some(match safe == format!("'{raw}'") {
        true => text!("'{word}'"),
        false => text!("{}", Quote::from(&*safe)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_break_out_of_its_word() {
        assert_eq!(
            command(&words!["ip", "a;reboot", "$(id)", "it's"])
                .unwrap()
                .to_string(),
            r#"ip 'a;reboot' '$(id)' "it's""#
        );
        assert_eq!(command(&words!["ip", "a\u{1b}[2J"]), None);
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
