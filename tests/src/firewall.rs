//! Netfilter rules and settings that many scenarios share.

use anyhow::{Result, ensure};

use crate::cluster::Lab;
use crate::host::Host;
use crate::machine;
use crate::proxy::Mode;

const COUNTER_TABLE: &str = "inet probe-count";

pub struct ProbeCounter(Host);

impl ProbeCounter {
    pub fn ensure_none(&self) -> Result<()> {
        let rules = self.0.run(&format!("nft list table {COUNTER_TABLE}"))?;
        let mut counters = rules
            .lines()
            .filter(|line| line.contains("counter packets"));
        ensure!(
            counters.all(|line| line.contains("packets 0 ")),
            "packets were sent:\n{rules}"
        );
        Ok(())
    }
}

impl Lab {
    /// Puts an nft `rule` one jump away from `hook`, among rules that match nothing, and returns
    /// its chain. `table` is a family and a name.
    pub fn add_rule_to(&self, host: &Host, table: &str, hook: &str, rule: &str) -> Result<String> {
        let chain = self.plan.word(rule);
        host.nft(&format!(
            "table {table} {{
                chain {chain} {{
                    udp dport 7 drop
                    {rule}
                    tcp dport 9 drop
                }}
                chain on-{hook} {{
                    type filter hook {hook} priority 5
                    jump {chain}
                }}
            }}"
        ))?;
        Ok(chain)
    }

    /// Like [`Self::add_rule_to`], in a table with a made-up name.
    pub fn add_rule(&self, host: &Host, hook: &str, rule: &str) -> Result<String> {
        self.add_rule_to(
            host,
            &format!("inet {}", self.plan.word("table")),
            hook,
            rule,
        )
    }

    /// Adds `lines` of `iptables-save` syntax to a table of the node, through `mode`'s backend.
    pub fn add_iptables(&self, mode: Mode, table: &str, lines: &str) -> Result<()> {
        let restore = format!("{}-restore --noflush", mode.iptables(self.family()));
        let lines: String = lines
            .lines()
            .map(|line| format!("{}\n", line.trim()))
            .collect();
        self.node
            .feed(&restore, &format!("*{table}\n{lines}COMMIT\n"))
            .map(drop)
    }

    /// Makes the switch between the nodes lose what `matches`.
    pub fn lose_between_nodes(&self, matches: &str) -> Result<()> {
        let rule = format!("{matches} drop");
        self.add_rule_to(&self.outside, "bridge underlay", "forward", &rule)
            .map(drop)
    }

    /// Starts counting new flows, wherever on the node they start, except those on loopback.
    pub fn count_probes(&self) -> Result<ProbeCounter> {
        // Neighbour discovery is untracked, and the lab's own connections are no longer new.
        let rule = "iifname != lo oifname != lo ct state new counter";
        for hook in ["prerouting", "output"] {
            self.add_rule_to(&self.node, COUNTER_TABLE, hook, rule)?;
        }
        Ok(ProbeCounter(self.node.clone()))
    }

    /// Unloads the module in a guest. Elsewhere it is not ours to unload, so the node's sysctl
    /// goes to 0.
    pub fn disable_bridge_netfilter(&self) -> Result<()> {
        if machine::is_guest() {
            return machine::unload("br_netfilter");
        }
        self.node.sysctl(&self.bridge_netfilter_sysctl(), "0")
    }

    pub fn bridge_netfilter_sysctl(&self) -> String {
        format!(
            "net.bridge.bridge-nf-call-{}tables",
            self.family().keyword()
        )
    }
}
