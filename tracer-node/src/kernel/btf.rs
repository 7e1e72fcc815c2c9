//! Reads struct offsets, enum names and argument orders from the kernel's BTF.
//!
//! aya's parser hides struct members, and the other maintained one is LGPL. A module's BTF is
//! *split*: its type ids and string offsets continue those of the kernel's own.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

const MAGIC: u16 = 0xeb9f;
const RECORD_LEN: usize = 12;
/// Bounds the walk through nested and renamed types, which corrupt data could make endless.
const MAX_DEPTH: usize = 16;
/// In the search for one name. Structs that contain themselves multiply it at each depth.
const MAX_MEMBERS: usize = 1 << 16;

mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FORWARD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const RESTRICT: u32 = 11;
    pub const FUNCTION: u32 = 12;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECLARATION_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

pub struct Btf<'base> {
    base: Option<&'base Btf<'base>>,
    types: Bytes,
    strings: Bytes,
    /// Where each type's record starts in `types`.
    starts: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    info: u32,
    size_or_type: u32,
    items: &'a [u8],
}

impl<'a> Type<'a> {
    fn at(bytes: &'a [u8]) -> Option<Self> {
        let (name, info, size_or_type) = (word(bytes, 0)?, word(bytes, 1)?, word(bytes, 2)?);
        let count = (info & 0xffff) as usize;
        let length = match (info >> 24) & 0x1f {
            kind::INT | kind::VARIABLE | kind::DECLARATION_TAG => 4,
            kind::ARRAY => 12,
            kind::STRUCT | kind::UNION | kind::SECTION | kind::ENUM64 => 12 * count,
            kind::ENUM | kind::PROTOTYPE => 8 * count,
            kind::POINTER | kind::FORWARD..=kind::FUNCTION | kind::FLOAT | kind::TYPE_TAG => 0,
            _ => return None,
        };
        Some(Self {
            name,
            info,
            size_or_type,
            items: bytes.get(RECORD_LEN..RECORD_LEN + length)?,
        })
    }

    fn kind(self) -> u32 {
        (self.info >> 24) & 0x1f
    }
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

impl<'base> Btf<'base> {
    pub fn parse(bytes: Bytes, base: Option<&'base Btf<'base>>) -> Result<Self> {
        ensure!(bytes.starts_with(&MAGIC.to_ne_bytes()), "it is not BTF");
        let section = |index| {
            let start = word(&bytes, 1)? as usize + word(&bytes, index)? as usize;
            let end = start + word(&bytes, index + 1)? as usize;
            (end <= bytes.len()).then(|| bytes.slice(start..end))
        };
        let (types, strings) = section(2).zip(section(4)).context("it is cut short")?;
        let (mut starts, mut start) = (Vec::new(), 0);
        while start < types.len() {
            let Some(found) = Type::at(&types[start..]) else {
                bail!(
                    "its type {} is of an unknown kind or cut short",
                    starts.len() + 1
                );
            };
            starts.push(start as u32);
            start += RECORD_LEN + found.items.len();
        }
        Ok(Self {
            base,
            types,
            strings,
            starts,
        })
    }

    pub fn structure(&self, name: &str) -> Option<Structure<'_>> {
        Some(Structure {
            btf: self,
            definition: self.find(kind::STRUCT, name)?,
        })
    }

    pub fn structure_id(&self, name: &str) -> Option<u32> {
        self.id_of(kind::STRUCT, name)
    }

    pub fn function_id(&self, name: &str) -> Option<u32> {
        self.id_of(kind::FUNCTION, name)
    }

    pub fn enum_names(&self, name: &str) -> Option<HashMap<u32, String>> {
        let variants = self.variants(self.find(kind::ENUM, name)?);
        Some(variants.map(|(value, name)| (value, name.into())).collect())
    }

    /// Of a module, only its own.
    pub fn variants_of_enums_ending(&self, ending: &str) -> impl Iterator<Item = (u32, &str)> {
        let types = self.starts.iter().filter_map(|start| self.at(*start));
        types
            .filter(|found| found.kind() == kind::ENUM)
            .filter(move |found| self.text(found.name).is_some_and(|it| it.ends_with(ending)))
            .flat_map(|found| self.variants(found))
    }

    fn variants<'a>(&'a self, of: Type<'a>) -> impl Iterator<Item = (u32, &'a str)> {
        let variants = of.items.chunks_exact(8);
        variants.filter_map(|variant| Some((word(variant, 1)?, self.text(word(variant, 0)?)?)))
    }

    /// The index of the function's first argument that points to the named struct.
    pub fn argument_index(&self, function: &str, structure: &str) -> Option<u32> {
        self.place_among_the_arguments(self.find(kind::FUNCTION, function)?, structure)
    }

    /// The same for each function whose name is wanted. Of a module, only its own.
    pub fn functions_taking(
        &self,
        structure: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (&str, u32)> {
        let types = self.starts.iter().filter_map(|start| self.at(*start));
        types
            .filter(|found| found.kind() == kind::FUNCTION)
            .filter_map(move |function| {
                let name = self.text(function.name).filter(|name| is_wanted(name))?;
                Some((name, self.place_among_the_arguments(function, structure)?))
            })
    }

    fn place_among_the_arguments(&self, function: Type<'_>, structure: &str) -> Option<u32> {
        let prototype = self.resolve(function.size_or_type)?;
        let pointee = |parameter| self.resolve(self.resolve(word(parameter, 1)?)?.size_or_type);
        let mut parameters = prototype.items.chunks_exact(8);
        let index = parameters.position(|parameter| {
            pointee(parameter).is_some_and(|to| self.is(to.name, structure))
        })?;
        Some(index as u32)
    }

    fn find(&self, kind: u32, name: &str) -> Option<Type<'_>> {
        self.by_id(self.id_of(kind, name)?)
    }

    fn id_of(&self, kind: u32, name: &str) -> Option<u32> {
        // The kind is in the record's eighth byte; testing it first skips most records cheaply.
        let index = self.starts.iter().position(|start| {
            u32::from(self.types[*start as usize + 7] & 0x1f) == kind
                && self
                    .at(*start)
                    .is_some_and(|found| self.is(found.name, name))
        });
        let first_id = self.base.map_or(0, |base| base.starts.len()) + 1;
        index
            .map(|index| (first_id + index) as u32)
            .or_else(|| self.base?.id_of(kind, name))
    }

    fn at(&self, start: u32) -> Option<Type<'_>> {
        Type::at(&self.types[start as usize..])
    }

    fn by_id(&self, id: u32) -> Option<Type<'_>> {
        let index = (id as usize).checked_sub(1)?;
        match index.checked_sub(self.base.map_or(0, |base| base.starts.len())) {
            Some(own) => self.at(*self.starts.get(own)?),
            None => self.base?.by_id(id),
        }
    }

    /// The type behind any typedefs and qualifiers.
    fn resolve(&self, id: u32) -> Option<Type<'_>> {
        let is_alias = |found: &Type| {
            matches!(
                found.kind(),
                kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG
            )
        };
        let aliases = std::iter::successors(self.by_id(id), |alias| self.by_id(alias.size_or_type));
        aliases.take(MAX_DEPTH).find(|found| !is_alias(found))
    }

    fn strings_from(&self, offset: u32) -> Option<&[u8]> {
        match (offset as usize).checked_sub(self.base.map_or(0, |base| base.strings.len())) {
            Some(own) => self.strings.get(own..),
            None => self.base?.strings_from(offset),
        }
    }

    fn is(&self, offset: u32, name: &str) -> bool {
        let rest = self
            .strings_from(offset)
            .and_then(|text| text.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }

    fn text(&self, offset: u32) -> Option<&str> {
        std::ffi::CStr::from_bytes_until_nul(self.strings_from(offset)?)
            .ok()?
            .to_str()
            .ok()
    }

    /// A member's offset in bits and its type, looking inside unnamed structs and unions.
    fn member(
        &self,
        within: Type<'_>,
        name: &str,
        depth: usize,
        left: &mut usize,
    ) -> Option<(u32, Type<'_>)> {
        if depth > MAX_DEPTH || !matches!(within.kind(), kind::STRUCT | kind::UNION) {
            return None;
        }
        *left = left.checked_sub(within.items.len() / 12)?;
        // With the flag set, the top byte of an offset is a bit field's width.
        let mask = if within.info >> 31 == 1 {
            0x00ff_ffff
        } else {
            u32::MAX
        };
        within.items.chunks_exact(12).find_map(|member| {
            let (found, offset) = (self.resolve(word(member, 1)?)?, word(member, 2)? & mask);
            if self.is(word(member, 0)?, name) {
                return Some((offset, found));
            }
            let unnamed = (word(member, 0)? == 0).then_some(found)?;
            let (inner, found) = self.member(unnamed, name, depth + 1, left)?;
            Some((offset.checked_add(inner)?, found))
        })
    }
}

#[derive(Clone, Copy)]
pub struct Structure<'a> {
    btf: &'a Btf<'a>,
    definition: Type<'a>,
}

impl Structure<'_> {
    pub fn size(self) -> u32 {
        self.definition.size_or_type
    }

    /// `path` names nested members with dots, as C does.
    pub fn bit_offset(self, path: &str) -> Option<u32> {
        let step = |(offset, within): (u32, _), name| {
            let mut left = MAX_MEMBERS;
            let (inner, found) = self.btf.member(within, name, 0, &mut left)?;
            Some((offset.checked_add(inner)?, found))
        };
        Some(path.split('.').try_fold((0, self.definition), step)?.0)
    }

    pub fn offset(self, path: &str) -> Option<u32> {
        Some(self.bit_offset(path)? / 8)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    fn blob(types: &[u32], strings: &str) -> Bytes {
        let (types_len, strings_len) = (types.len() as u32 * 4, strings.len() as u32);
        let header = [0x0001_eb9f, 24, 0, types_len, types_len, strings_len];
        let words = header
            .iter()
            .chain(types)
            .flat_map(|word| word.to_ne_bytes());
        words.chain(strings.bytes()).collect()
    }

    pub fn enums(enums: &[(&str, &[(&str, u32)])]) -> Btf<'static> {
        let (mut types, mut strings) = (Vec::new(), String::from("\0"));
        let mut place = |name: &str| {
            strings += &format!("{name}\0");
            (strings.len() - name.len() - 1) as u32
        };
        for (name, variants) in enums {
            types.extend([place(name), kind::ENUM << 24 | variants.len() as u32, 4]);
            types.extend(
                variants
                    .iter()
                    .flat_map(|(name, value)| [place(name), *value]),
            );
        }
        Btf::parse(blob(&types, &strings), None).unwrap()
    }

    /// `struct outer { int a; union { int b; }; }`
    fn base() -> Bytes {
        let int = [0, kind::INT << 24, 4, 32];
        let union = [0, kind::UNION << 24 | 1, 4, 9, 1, 0];
        let outer = [1, kind::STRUCT << 24 | 2, 8, 7, 1, 0, 0, 2, 32];
        blob(&[&int[..], &union, &outer].concat(), "\0outer\0a\0b\0")
    }

    #[test]
    fn a_module_continues_the_kernels_types_and_strings() {
        let base = Btf::parse(base(), None).unwrap();
        // `struct extra { int a: 3; struct outer b; }`, with the kernel's member names.
        let extra = [
            11,
            1 << 31 | kind::STRUCT << 24 | 2,
            16,
            7,
            1,
            3 << 24 | 5,
            9,
            3,
            64,
        ];
        let module = Btf::parse(blob(&extra, "extra\0"), Some(&base)).unwrap();
        let extra = module.structure("extra").unwrap();
        assert_eq!(extra.bit_offset("a"), Some(5));
        assert_eq!(extra.offset("b.b"), Some(12));
        assert_eq!(extra.offset("b.c"), None);
        assert_eq!(module.structure("outer").unwrap().size(), 8);
        assert_eq!(
            ["outer", "extra"].map(|name| module.structure_id(name)),
            [Some(3), Some(4)]
        );
    }

    #[test]
    fn the_search_ends_in_a_struct_that_contains_itself() {
        let outer = [&[1, kind::STRUCT << 24 | 8, 4][..], &[0, 1, 0].repeat(8)].concat();
        let btf = Btf::parse(blob(&outer, "\0outer\0"), None).unwrap();
        assert_eq!(btf.structure("outer").unwrap().offset("a"), None);
    }

    #[test]
    fn corrupt_data_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..20_000 {
            let mut bytes = base().to_vec();
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            match Btf::parse(bytes.into(), None) {
                Ok(btf) => drop(btf.structure("outer").map(|outer| outer.offset("b"))),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 0);
    }
}
