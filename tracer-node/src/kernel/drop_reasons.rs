//! Names the kernel's drop reasons. They are renumbered between releases, so only names are stored.
//!
//! The high half of a reason is a subsystem's number. Each subsystem, such as Open vSwitch, has an
//! enum of its own, which may be in a module's BTF.

use std::collections::HashMap;

use super::btf::Btf;

const SUBSYSTEM_SHIFT: u32 = 16;
/// Linux 5.15 and 5.17 have a handful of reasons, and none of these, which causes rest on.
const OF_A_FULL_SET: [&str; 4] = ["NEIGH_FAILED", "SOCKET_RCVBUFF", "TC_INGRESS", "UDP_CSUM"];

#[derive(Clone, Default)]
pub struct DropReasons {
    names: HashMap<u32, String>,
    subsystems: HashMap<u32, String>,
}

impl DropReasons {
    pub fn of(vmlinux: &Btf) -> Self {
        let without = |prefix, name| {
            let names = vmlinux.enum_names(name).into_iter().flatten();
            let short = |name: String| name.trim_start_matches(prefix).to_owned();
            names.map(|(code, name)| (code, short(name))).collect()
        };
        let mut reasons = Self {
            names: without("SKB_DROP_REASON_", "skb_drop_reason"),
            subsystems: without("SKB_DROP_REASON_SUBSYS_", "skb_drop_reason_subsys"),
        };
        reasons
            .subsystems
            .retain(|_, name| !matches!(name.as_str(), "CORE" | "NUM"));
        reasons.add_subsystems_in(vmlinux);
        reasons
    }

    /// Those that may define reasons: `MAC80211_UNUSABLE` is in `mac80211`.
    pub fn modules(&self) -> Vec<String> {
        let words = self.subsystems.values().flat_map(|it| it.split('_').next());
        words.map(str::to_lowercase).collect()
    }

    pub fn add_subsystems_in(&mut self, types: &Btf) {
        // The markers of where a range starts begin with underscores.
        let reasons = types
            .variants_of_enums_ending("_drop_reason")
            .filter(|(code, name)| {
                self.subsystems.contains_key(&(code >> SUBSYSTEM_SHIFT)) && !name.starts_with('_')
            });
        self.names
            .extend(reasons.map(|(code, name)| (code, name.to_owned())));
    }

    pub fn are_given(&self) -> bool {
        self.names.keys().any(|code| code >> SUBSYSTEM_SHIFT == 0)
    }

    /// With no BTF for its module, a subsystem's reason is given by number, as `OPENVSWITCH_3`.
    pub fn name(&self, code: u32) -> Option<String> {
        let numbered = || {
            let subsystem = self.subsystems.get(&(code >> SUBSYSTEM_SHIFT))?;
            Some(format!("{subsystem}_{}", code as u16))
        };
        let name = self.names.get(&code).cloned().or_else(numbered);
        name.filter(|name| name != "NOT_SPECIFIED")
    }

    pub fn gap(&self) -> Option<&'static str> {
        let has = |wanted: &&str| self.names.values().any(|name| name == wanted);
        if !self.are_given() {
            Some("This kernel gives no drop reasons, so drops are told apart by function.")
        } else if !OF_A_FULL_SET.iter().all(has) {
            Some(
                "This kernel gives reasons for only some drops, so the rest are told apart by function.",
            )
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::btf::tests::enums;
    use super::*;

    const CORE: [(&str, u32); 6] = [
        ("SKB_DROP_REASON_NOT_SPECIFIED", 2),
        ("SKB_DROP_REASON_NO_SOCKET", 3),
        ("SKB_DROP_REASON_UDP_CSUM", 7),
        ("SKB_DROP_REASON_SOCKET_RCVBUFF", 16),
        ("SKB_DROP_REASON_NEIGH_FAILED", 46),
        ("SKB_DROP_REASON_TC_INGRESS", 53),
    ];

    #[test]
    fn subsystems_are_named_from_the_kernel_or_their_modules() {
        let subsystems = [
            ("SKB_DROP_REASON_SUBSYS_CORE", 0),
            ("SKB_DROP_REASON_SUBSYS_OPENVSWITCH", 2),
            ("SKB_DROP_REASON_SUBSYS_QDISC", 3),
            ("SKB_DROP_REASON_SUBSYS_NUM", 4),
        ];
        let qdisc = [("QDISC_DROP_UNSPEC", 0), ("QDISC_DROP_OVERLIMIT", 0x3_0002)];
        let vmlinux = enums(&[
            ("skb_drop_reason", &CORE),
            ("skb_drop_reason_subsys", &subsystems),
            ("qdisc_drop_reason", &qdisc),
            ("mac_drop_reason", &[("A_DRIVERS_OWN", 3)]),
        ]);
        let mut reasons = DropReasons::of(&vmlinux);
        let names = |reasons: &DropReasons| {
            [0, 2, 3, 0x3_0002, 0x2_0003, 0x9_0001]
                .map(|code| reasons.name(code).unwrap_or("-".to_owned()))
                .join(" ")
        };
        let before = "- - NO_SOCKET QDISC_DROP_OVERLIMIT OPENVSWITCH_3 -";
        assert_eq!(names(&reasons), before);
        assert!(reasons.modules().contains(&"openvswitch".to_owned()));
        let module = enums(&[("ovs_drop_reason", &[("OVS_DROP_EXPLICIT", 0x2_0003)])]);
        reasons.add_subsystems_in(&module);
        let after = before.replace("OPENVSWITCH_3", "OVS_DROP_EXPLICIT");
        assert_eq!(names(&reasons), after);
    }

    #[test]
    fn a_partial_enum_is_a_gap() {
        let gap = |known| DropReasons::of(&enums(&[("skb_drop_reason", known)])).gap();
        assert_eq!(gap(&CORE), None);
        assert!(gap(&CORE[..3]).unwrap().contains("only some"));
        assert!(gap(&[]).unwrap().contains("no drop reasons"));
    }
}
