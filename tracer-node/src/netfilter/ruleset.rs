//! Reads the rules of all three backends.

use tracer_model::netfilter::{Interest, Ruleset};
use tracer_model::text::{Text, text};

use super::ipset::read_ipsets;
use super::nft::Memo;
use super::piece::Names;
use super::{engines, nft, presence, xtables};

/// Also gives a sentence for each part that could not be read.
pub fn read_rules(interest: &Interest, memo: &mut Memo) -> (Ruleset, Vec<Text>) {
    let names = Names {
        interface: interface_name,
        ipset: xtables::ipset_name,
    };
    let (mut tables, mut problems) = (Vec::new(), Vec::new());
    if presence::has_nf_tables() {
        match nft::read(interest, names, memo) {
            Ok(found) => tables = found,
            Err(error) => problems.push(text!("The nftables rules could not be read: {error}.")),
        }
    }
    for table in xtables::read_legacy_tables(interest, names) {
        match table {
            Ok(table) => tables.push(table),
            Err(problem) => problems.push(problem),
        }
    }
    tables.iter_mut().for_each(engines::label);
    let mut rules = Ruleset {
        tables,
        ..Ruleset::default()
    };
    rules.ipsets = read_ipsets(&rules);
    (rules, problems)
}

fn interface_name(index: u32) -> Option<String> {
    let name = nix::net::if_::if_indextoname(index)
        .ok()?
        .into_string()
        .ok()?;
    (!name.is_empty()).then_some(name)
}
