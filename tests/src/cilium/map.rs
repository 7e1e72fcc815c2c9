//! One BPF map, pinned where Cilium pins its own.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result, ensure};

use crate::bpf::{Attributes, OBJ_PIN, address_of};

/// pkg/defaults/defaults.go@0036b1f4
pub const DIRECTORY: &str = "/sys/fs/bpf/tc/globals";

const CREATE: i32 = 0;
const LOOK_UP: i32 = 1;
const UPDATE: i32 = 2;
const DELETE: i32 = 3;
const NEXT_KEY: i32 = 4;
const NO_PREALLOC: u32 = 1;
const PRESERVE_ELEMENTS: u32 = 1 << 11;
/// The most that Linux supports.
const CPUS: usize = 8192;
/// Also the limit on endpoint ids, which index the array of programs.
pub const CAPACITY: u32 = 4096;

pub type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Hash = 1,
    ProgramArray = 3,
    PerfEventArray = 4,
    PerCpuHash = 5,
    LruHash = 9,
    PrefixTrie = 11,
}

pub struct Map {
    pub name: String,
    descriptor: OwnedFd,
    key_size: usize,
    /// As a look-up returns it, which for a per-CPU map is one value for each.
    value_size: usize,
}

impl Map {
    /// Pins it in the calling thread's mount namespace.
    pub fn create(name: &str, kind: Type, key_size: usize, value_size: usize) -> Result<Self> {
        let flags = match kind {
            Type::Hash | Type::PerCpuHash | Type::PrefixTrie => NO_PREALLOC,
            // Unlike Cilium's, so that a reader leaves a trace even after it has gone.
            Type::PerfEventArray => PRESERVE_ELEMENTS,
            Type::ProgramArray | Type::LruHash => 0,
        };
        let numbers = [
            kind as u32,
            key_size as u32,
            value_size as u32,
            CAPACITY,
            flags,
        ];
        let descriptor = Attributes::new()
            .put(0, numbers.map(u32::to_ne_bytes).as_flattened())
            .put(28, kernel_name(name).as_bytes())
            .open(CREATE)
            .with_context(|| format!("creating {name}"))?;
        let path = CString::new(format!("{DIRECTORY}/{name}"))?;
        Attributes::new()
            .put(0, &address_of(path.as_ptr()))
            .put(8, &descriptor.as_raw_fd().to_ne_bytes())
            .call(OBJ_PIN)
            .with_context(|| format!("pinning {name}"))?;
        Ok(Self {
            name: name.to_owned(),
            descriptor,
            key_size,
            value_size: value_size * if kind == Type::PerCpuHash { CPUS } else { 1 },
        })
    }

    pub fn descriptor(&self) -> RawFd {
        self.descriptor.as_raw_fd()
    }

    /// Pads the key and the value with zeros.
    pub fn insert(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let (key, mut value) = (padded(key, self.key_size)?, padded(value, self.value_size)?);
        self.call(UPDATE, key.as_ptr(), value.as_mut_ptr())
            .with_context(|| format!("writing to {}", self.name))
    }

    /// Whether it was there.
    pub fn remove(&self, key: &[u8]) -> Result<bool> {
        let key = padded(key, self.key_size)?;
        found(self.call(DELETE, key.as_ptr(), std::ptr::null_mut()))
    }

    pub fn replace_all(&self, entries: &Entries) -> Result<()> {
        for key in self.entries()?.keys() {
            self.remove(key)?;
        }
        (entries.iter()).try_for_each(|(key, value)| self.insert(key, value))
    }

    pub fn entries(&self) -> Result<Entries> {
        let (mut entries, mut previous) = (Entries::new(), None::<Vec<u8>>);
        loop {
            let (mut key, mut value) = (vec![0; self.key_size], vec![0; self.value_size]);
            let after = previous.as_ref().map_or(std::ptr::null(), Vec::as_ptr);
            if !found(self.call(NEXT_KEY, after, key.as_mut_ptr()))? {
                return Ok(entries);
            }
            self.call(LOOK_UP, key.as_ptr(), value.as_mut_ptr())?;
            entries.insert(key.clone(), value);
            previous = Some(key);
        }
    }

    /// The buffers must have this map's sizes.
    fn call(&self, command: i32, key: *const u8, value: *mut u8) -> io::Result<()> {
        Attributes::new()
            .put(0, &self.descriptor().to_ne_bytes())
            .put(8, &address_of(key))
            .put(16, &address_of(value))
            .call(command)
            .map(drop)
    }
}

/// As much of a map's or a program's name as the kernel keeps.
pub fn kernel_name(name: &str) -> &str {
    name.get(..15).unwrap_or(name)
}

fn padded(bytes: &[u8], size: usize) -> Result<Vec<u8>> {
    ensure!(bytes.len() <= size, "{bytes:?} is over {size} bytes");
    Ok([bytes, &vec![0; size - bytes.len()]].concat())
}

fn found(result: io::Result<()>) -> Result<bool> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        other => Ok(other.map(|()| true)?),
    }
}
