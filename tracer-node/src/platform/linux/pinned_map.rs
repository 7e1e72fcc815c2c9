//! Another program's pinned map. aya opens one for writing too; with this the kernel refuses that.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::bpf::{self, address_of};
use crate::platform::{MapKind, MapShape};

const BPF_MAP_LOOKUP_ELEM: libc::c_int = 1;
const BPF_MAP_GET_NEXT_KEY: libc::c_int = 4;
const BPF_OBJ_GET: libc::c_int = 7;
const BPF_F_RDONLY: u32 = 1 << 3;

pub struct PinnedMap {
    descriptor: OwnedFd,
    shape: MapShape,
    capacity: u32,
    /// Of all CPUs' values together.
    value_len: usize,
}

impl PinnedMap {
    pub fn open(path: &Path) -> io::Result<Self> {
        #[repr(C)]
        struct Request {
            path: u64,
            unused: u32,
            flags: u32,
        }
        let mut path = CString::new(path.as_os_str().as_bytes())?.into_bytes_with_nul();
        let mut request = Request {
            path: address_of(&mut path),
            unused: 0,
            flags: BPF_F_RDONLY,
        };
        // SAFETY: the path ends in a zero and outlives the call, which returns a descriptor.
        let descriptor = unsafe { bpf::open(BPF_OBJ_GET, &mut request)? };
        let [kind, _, key, value, capacity] = bpf::info(&descriptor)?;
        let (key, value) = (key as usize, value as usize);
        let (kind, value_len) = match kind {
            1 | 9 => (MapKind::Hash, value),
            5 => {
                let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
                (MapKind::PerCpuHash, value.next_multiple_of(8) * cpus)
            }
            11 => (MapKind::PrefixTrie, value),
            _ => {
                return Err(io::Error::other(
                    "its layout is of a type that is not known",
                ));
            }
        };
        Ok(Self {
            descriptor,
            shape: MapShape { kind, key, value },
            capacity,
            value_len,
        })
    }

    pub fn shape(&self) -> MapShape {
        self.shape
    }

    /// A short key is filled up with zeroes.
    pub fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.ask(BPF_MAP_LOOKUP_ELEM, Some(key))
    }

    /// A key may come twice, since the kernel starts again when the last one has been deleted.
    pub fn keys(&self) -> io::Result<Vec<Vec<u8>>> {
        let mut keys: Vec<Vec<u8>> = Vec::new();
        while let Some(key) = self.ask(BPF_MAP_GET_NEXT_KEY, keys.last().map(Vec::as_slice))? {
            if keys.len() / 4 > self.capacity as usize {
                return Err(io::Error::other("it changes faster than it can be read"));
            }
            keys.push(key);
        }
        Ok(keys)
    }

    fn ask(&self, command: libc::c_int, key: Option<&[u8]>) -> io::Result<Option<Vec<u8>>> {
        let mut key = key.map(Vec::from);
        key.iter_mut().for_each(|key| key.resize(self.shape.key, 0));
        let is_for_a_value = command == BPF_MAP_LOOKUP_ELEM;
        let mut answer = vec![
            0;
            if is_for_a_value {
                self.value_len
            } else {
                self.shape.key
            }
        ];
        #[repr(C)]
        struct Request {
            map: [i32; 2],
            key: u64,
            answer: u64,
        }
        let mut request = Request {
            map: [self.descriptor.as_raw_fd(), 0],
            key: key.as_deref_mut().map_or(0, address_of),
            answer: address_of(&mut answer),
        };
        // SAFETY: both buffers outlive the call, and have the sizes that the kernel gave.
        match unsafe { bpf::call(command, &mut request) } {
            Ok(_) => Ok(Some(answer)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}
