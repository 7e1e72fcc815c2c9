//! Reads the nftables ruleset as it was at one moment.
//!
//! That takes many requests, so it starts again if the ruleset's generation has changed meanwhile.
//! Anonymous sets, of which kube-proxy has one for each Service, cannot change, so later attempts
//! reuse them. A ruleset that always changes faster than it can be listed cannot be read.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use tracer_model::netfilter::{Interest, Table, belongs_to_a_service};

use super::requests::{self, Path, generation, list_all, path, sets_used_by};
use super::sets::changes_with_traffic;
use super::tables::{Assembly, Dump};
use super::uapi::{chain, message, set, table};
use crate::host::{map_in_parallel, workers_for};
use crate::netfilter::piece::Names;
use crate::netfilter::wire::{Attributes, connect};
use crate::platform::Connection;

const ATTEMPTS: u64 = 8;
/// A large node's rules take more room as messages than decoded, so only a few are held at once.
const CHAINS_IN_A_BATCH: usize = 128;

/// What one reading of a namespace can spare the next.
#[derive(Default)]
pub struct Memo {
    listing: Option<Listing>,
    anonymous: Mutex<AnonymousSets>,
}

/// Elements by the handles of their table and set. Unlike names, these are never used again.
type AnonymousSets = HashMap<(u64, u64), Vec<Bytes>>;

/// All that there is in one generation, without its contents.
struct Listing {
    generation: Option<u32>,
    tables: Vec<Bytes>,
    sets: Vec<Bytes>,
    chains: Vec<Bytes>,
}

pub fn read(interest: &Interest, names: Names, memo: &mut Memo) -> io::Result<Vec<Table>> {
    // As in most pods.
    if list_all(&connect()?, message::GET_TABLE).is_ok_and(|tables| tables.is_empty()) {
        return Ok(Vec::new());
    }
    for attempt in 0..ATTEMPTS {
        std::thread::sleep(Duration::from_millis(10 * attempt));
        let before = generation()?;
        let known = memo.listing.take().filter(|it| it.generation == before);
        let listing = known.map_or_else(|| Listing::read(before), Ok);
        let outcome = listing.and_then(|listing| {
            Reader::new(memo.listing.insert(listing), &memo.anonymous, names).read(interest)
        });
        // A change also explains an error, such as a set that has gone.
        if generation()? == before {
            let (mut assembly, rest) = outcome?;
            assembly.add(&rest);
            return Ok(assembly.finish());
        }
    }
    Err(io::Error::other("they kept changing while being read"))
}

impl Listing {
    fn read(generation: Option<u32>) -> io::Result<Self> {
        let connection = connect()?;
        Ok(Self {
            generation,
            tables: list_all(&connection, message::GET_TABLE)?,
            sets: list_all(&connection, message::GET_SET)?,
            chains: list_all(&connection, message::GET_CHAIN)?,
        })
    }
}

struct Reader<'a> {
    listing: &'a Listing,
    sets: HashMap<Path<'a>, &'a Bytes>,
    anonymous: &'a Mutex<AnonymousSets>,
    /// With the named sets that it has been given.
    assembly: Mutex<(Assembly, HashSet<Path<'a>>)>,
}

impl<'a> Reader<'a> {
    fn new(listing: &'a Listing, anonymous: &'a Mutex<AnonymousSets>, names: Names) -> Self {
        let sets = listing.sets.iter();
        Self {
            listing,
            sets: sets.map(|set| (path(set, set::NAME), set)).collect(),
            anonymous,
            assembly: Mutex::new((Assembly::new(&listing.tables, names), HashSet::new())),
        }
    }

    /// Leaves undecoded what it can, since the rules must not change until it returns.
    fn read(self, interest: &Interest) -> io::Result<(Assembly, Dump)> {
        let (mut later, mut next): (Vec<_>, Vec<_>) =
            self.listing.chains.iter().partition(|payload| {
                let (_, table, chain) = path(payload, chain::NAME);
                belongs_to_a_service(&table, &chain)
            });
        let mut rest = Dump::default();
        let is_large = Interest::default().puts_off(later.len());
        if !is_large {
            next.append(&mut later);
            let connection = connect()?;
            rest = self.fetch(&connection, &next)?;
            self.fetch_named_sets(&connection, &mut rest, &mut HashSet::new())?;
        } else if interest.puts_off(later.len()) {
            while !next.is_empty() {
                self.add_chains(&next)?;
                next = self.take_missing(&mut later, interest);
            }
        } else {
            self.add_chains(&next)?;
            let batches = Vec::from_iter(later.chunks(CHAINS_IN_A_BATCH));
            let add = |batch: &&[&Bytes]| self.add_chains(batch);
            let outcomes = map_in_parallel(&batches, workers_for(batches.len()), add);
            outcomes.into_iter().collect::<io::Result<()>>()?;
        }
        let (assembly, _) = (self.assembly.into_inner()).unwrap_or_else(PoisonError::into_inner);
        Ok((assembly, rest))
    }

    fn take_missing(&self, later: &mut Vec<&'a Bytes>, interest: &Interest) -> Vec<&'a Bytes> {
        let mut next = Vec::new();
        for table in lock(&self.assembly).0.tables() {
            let missing = interest.missing_chains(table);
            if !missing.is_empty() {
                next.extend(later.extract_if(.., |payload| {
                    let (family, owner, chain) = path(payload, chain::NAME);
                    missing.contains(&*chain)
                        && (family, &*owner) == (table.family as u8, &table.name)
                }));
            }
        }
        next
    }

    fn add_chains(&self, chains: &[&Bytes]) -> io::Result<()> {
        let connection = connect()?;
        let mut dump = self.fetch(&connection, chains)?;
        // Under the lock, or another batch could be decoded without a set that it shares.
        let (assembly, given) = &mut *lock(&self.assembly);
        self.fetch_named_sets(&connection, &mut dump, given)?;
        assembly.add(&dump);
        Ok(())
    }

    /// With their rules, and those rules' anonymous sets.
    fn fetch(&self, connection: &Connection, chains: &[&Bytes]) -> io::Result<Dump> {
        let mut dump = Dump::default();
        // The kernel finds its place anew for each page of a dump, so one for all rules is quadratic.
        for &chain in chains {
            dump.rules.extend(requests::rules(connection, chain)?);
            dump.chains.push(chain.clone());
        }
        let mut seen = HashSet::new();
        for rule in &dump.rules {
            for (name, set) in self.sets_of(rule) {
                if flags_of(set) & set::IS_ANONYMOUS != 0 && seen.insert(name) {
                    dump.elements
                        .extend(self.anonymous_elements(connection, set, rule)?);
                    dump.sets.push(set.clone());
                }
            }
        }
        Ok(dump)
    }

    fn fetch_named_sets(
        &self,
        connection: &Connection,
        dump: &mut Dump,
        given: &mut HashSet<Path<'a>>,
    ) -> io::Result<()> {
        for (name, set) in dump.rules.iter().flat_map(|rule| self.sets_of(rule)) {
            if flags_of(set) & set::IS_ANONYMOUS == 0 && given.insert(name) {
                if !changes_with_traffic(flags_of(set)) {
                    dump.elements.extend(requests::elements(connection, set)?);
                }
                dump.sets.push(set.clone());
            }
        }
        Ok(())
    }

    fn sets_of(&self, rule: &[u8]) -> Vec<(Path<'a>, &'a Bytes)> {
        if self.sets.is_empty() {
            return Vec::new();
        }
        let sets = sets_used_by(rule).filter_map(|name| self.sets.get(&name).copied());
        sets.map(|set| (path(set, set::NAME), set)).collect()
    }

    fn anonymous_elements(
        &self,
        connection: &Connection,
        set: &[u8],
        rule: &[u8],
    ) -> io::Result<Vec<Bytes>> {
        if changes_with_traffic(flags_of(set)) {
            return Ok(Vec::new());
        }
        let (owner, mut tables) = (path(set, table::NAME), self.listing.tables.iter());
        let identity = tables
            .find(|table| path(table, table::NAME) == owner)
            .and_then(|table| Attributes::of_message(table).long(table::HANDLE))
            .zip(Attributes::of_message(set).long(set::HANDLE));
        if let Some(known) = identity.and_then(|it| lock(self.anonymous).get(&it).cloned()) {
            return Ok(known);
        }
        let found = requests::numbered_elements(connection, set, rule)
            .map_or_else(|| requests::elements(connection, set), Ok)?;
        lock(self.anonymous).extend(identity.map(|identity| (identity, found.clone())));
        Ok(found)
    }
}

fn flags_of(set: &[u8]) -> u32 {
    Attributes::of_message(set).number(set::FLAGS).unwrap_or(0)
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
