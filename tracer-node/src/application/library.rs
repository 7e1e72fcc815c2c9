//! Tells which resolver a process has, from its program and the libraries that it has mapped.

use std::fs::File;
use std::io::{Read, Seek};

use object::elf::FileHeader64;
use object::read::elf::FileHeader;
use object::{Endianness, ReadCache};
use tracer_model::resolver::Resolver;

use crate::host::Process;

/// The first musl that asks over TCP.
const MUSL_WITH_TCP: (u8, u8) = (2, 4);
/// Go's linker writes about 30. The kernel ignores them, so a program can claim gigabytes of them.
const MAX_SECTIONS: usize = 1024;

/// `None` for a program that was linked statically, which could hold any.
pub fn resolver_of(process: &Process) -> Option<Resolver> {
    // Even one that links a C library resolves by itself, unless it is told not to.
    let program = File::open(format!("/proc/{}/exe", process.pid));
    if program.ok().and_then(is_go) == Some(true) {
        return Some(Resolver::Go);
    }
    in_maps(&process.read("maps")?, |path| {
        process.root().read_bytes(path).unwrap_or_default()
    })
}

pub(super) fn in_maps(maps: &str, read: impl Fn(&str) -> Vec<u8>) -> Option<Resolver> {
    maps.lines().find_map(|line| {
        let path = &line[line.find('/')?..];
        let name = path.rsplit('/').next()?;
        if name.starts_with("libc.so.6") || name.starts_with("libc-2.") {
            return Some(Resolver::Glibc);
        }
        let is_musl = name.starts_with("ld-musl-") || path.ends_with("musl/libc.so");
        is_musl.then(|| musl_in(&read(path)))
    })
}

pub(super) fn is_go(program: impl Read + Seek) -> Option<bool> {
    let program = ReadCache::new(program);
    let header = FileHeader64::<Endianness>::parse(&program).ok()?;
    let endian = header.endian().ok()?;
    if header.shnum(endian, &program).ok()? > MAX_SECTIONS {
        return None;
    }
    let sections = header.sections(endian, &program).ok()?;
    Some(sections.section_by_name(endian, b".go.buildinfo").is_some())
}

/// The library holds its version as a string of its own, such as `1.2.3`.
fn musl_in(library: &[u8]) -> Resolver {
    let version = library.split(|byte| *byte == 0).find_map(|string| {
        let numbers = str::from_utf8(string.strip_prefix(b"1.")?).ok()?;
        let (minor, patch) = numbers.split('_').next()?.split_once('.')?;
        minor.parse().ok().zip(patch.parse().ok())
    });
    match version {
        Some(version) if version < MUSL_WITH_TCP => Resolver::OldMusl,
        _ => Resolver::Musl,
    }
}

#[cfg(test)]
#[test]
fn musl_is_old_only_if_its_version_says_so() {
    assert_eq!(musl_in(b"x\x001.1.24\0"), Resolver::OldMusl);
    assert_eq!(musl_in(b"127.0.0.1\x001.2.3\0"), Resolver::OldMusl);
    assert_eq!(musl_in(b"\x001.2.4_git20230717\0"), Resolver::Musl);
    assert_eq!(musl_in(b""), Resolver::Musl);
}

#[cfg(test)]
#[test]
fn a_program_with_too_many_sections_is_not_read() {
    let with_sections = |count: u16| {
        let mut program = vec![0; 1 << 20];
        let mut put = |at: usize, bytes: &[u8]| program[at..][..bytes.len()].copy_from_slice(bytes);
        put(0, b"\x7fELF\x02\x01\x01");
        // The sections' headers start at 128. The second is Go's, and holds the names too.
        put(40, &[128]);
        put(58, &[64, count, 1].map(u16::to_le_bytes).concat());
        put(64, b"\0.go.buildinfo");
        put(
            192,
            &[1, 3, 0, 0, 0, 0, 64, 0, 16].map(u32::to_le_bytes).concat(),
        );
        is_go(std::io::Cursor::new(program))
    };
    assert_eq!(with_sections(1024), Some(true));
    assert_eq!(with_sections(1025), None);
}
