//! A type for each kind of string. The kind decides what `--redact` does with it.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Phrase, Redact, StandIns, Text};

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident => $kind:ident,)+) => {
        /// These names are part of the capture format.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Kind {
            Address,
            Range,
            $($kind,)+
        }

        $(name! { $(#[$doc])* $name, $kind })+
    };
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $kind:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        #[schemars(inline, description = "")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl From<String> for $name {
            fn from(name: String) -> Self {
                Self(name)
            }
        }

        impl From<&str> for $name {
            fn from(name: &str) -> Self {
                Self(name.to_owned())
            }
        }

        impl PartialEq<str> for $name {
            fn eq(&self, other: &str) -> bool {
                self.0 == other
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, other: &&str) -> bool {
                self.0 == *other
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        impl Phrase for $name {
            fn add_to(&self, text: &mut Text) {
                text.push(Kind::$kind, &self.0);
            }
        }

        impl Redact for $name {
            fn redacted(&self, with: &mut dyn StandIns) -> Self {
                Self(with.name(Kind::$kind, &self.0))
            }
        }
    };
}

names! {
    /// A node, or a pod: as `namespace/name` where that is known.
    HostName => Host,
    /// `namespace/name`
    ServiceName => Service,
    /// Of a network policy: `namespace/name`, or a name alone.
    PolicyName => Policy,
    /// Of Kubernetes.
    NamespaceName => Namespace,
    /// Any other one name that a user chose, such as a container's.
    Label => Label,
    DnsName => Dns,
    InterfaceName => Interface,
    /// What a rule wants an interface's name to start with.
    InterfacePrefix => InterfacePrefix,
    TableName => Table,
    ChainName => Chain,
    SetName => Set,
    /// Of an eBPF program.
    ProgramName => Program,
    FilePath => Path,
    /// Under `/proc/sys`, with slashes, or with dots where that is not ambiguous.
    SysctlPath => Sysctl,
    Mac => Mac,
    /// A UID or another random identifier.
    Id => Id,
    KernelRelease => Release,
    /// As `nft` or `iptables-save` prints it.
    RuleText => Rule,
    /// On a rule or a set's element.
    Comment => Comment,
    LogLine => Log,
    /// Somebody else's words, such as an error message, which may hold anything.
    Quote => Quote,
    /// Words that only nettrace or the kernel can have written. They are never redacted.
    Term => Term,
}

impl HostName {
    /// Its namespace and its own name, if it is a pod that has them.
    pub fn parts(&self) -> Option<(NamespaceName, Label)> {
        let (namespace, name) = self.split_once('/')?;
        Some((namespace.into(), name.into()))
    }
}

impl DnsName {
    /// Without its final dot.
    pub fn bare(&self) -> Self {
        let bare = self.strip_suffix('.').filter(|bare| !bare.is_empty());
        bare.unwrap_or(self).into()
    }
}

impl From<&Path> for FilePath {
    fn from(path: &Path) -> Self {
        Self(path.display().to_string())
    }
}

impl Quote {
    /// With the causes of an error.
    pub fn of(said: impl fmt::Display) -> Self {
        Self(format!("{said:#}"))
    }
}
