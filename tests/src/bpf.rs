//! The few `bpf` system calls that the lab makes itself, to plant tiny programs and to look for
//! leftovers.

use std::fs::File;
use std::io;
use std::net::SocketAddrV4;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result};

const PROG_LOAD: i32 = 5;
const PROG_GET_FD_BY_ID: i32 = 13;
pub(crate) const OBJ_PIN: i32 = 6;
const LINK_CREATE: i32 = 28;

/// A program type, and the attach type that it is loaded for.
#[derive(Clone, Copy)]
pub struct Kind(u32, u32);

impl Kind {
    pub const TC: Self = Self(3, 0);
    pub const XDP: Self = Self(6, 0);
    pub const NETKIT_PRIMARY: Self = Self(3, 54);
    pub const NETKIT_PEER: Self = Self(3, 55);
    pub const CONNECT4: Self = Self::socket_address(10);
    pub const TCX_INGRESS: Self = Self(3, 46);
    pub const TCX_EGRESS: Self = Self(3, 47);

    pub const fn socket_address(attach_type: u32) -> Self {
        Self(18, attach_type)
    }
}

/// One instruction. Register 0 is the result, and register 1 starts as the context.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction {
    opcode: u8,
    registers: u8,
    offset: i16,
    value: i32,
}

impl Instruction {
    /// A program for `connect` that puts the backend in the Service's place.
    pub fn redirecting_connect(service: SocketAddrV4, backend: SocketAddrV4) -> [Self; 8] {
        // Offsets in the kernel's `struct bpf_sock_addr`, whose fields are in network order.
        const ADDRESS: i16 = 4;
        const PORT: i16 = 24;
        [
            Self::load_from_context(2, ADDRESS),
            Self::skip_unless_equal(2, i32::from_ne_bytes(service.ip().octets()), 4),
            Self::set(2, i32::from_ne_bytes(backend.ip().octets())),
            Self::store_in_context(ADDRESS, 2),
            Self::set(2, backend.port().to_be().into()),
            Self::store_in_context(PORT, 2),
            Self::set(0, 1),
            Self::EXIT,
        ]
    }

    pub const EXIT: Self = Self::new(0x95, 0, 0, 0, 0);

    pub const fn set(register: u8, value: i32) -> Self {
        Self::new(0xb4, register, 0, 0, value)
    }

    pub const fn load_from_context(register: u8, offset: i16) -> Self {
        Self::new(0x61, register, 1, offset, 0)
    }

    pub const fn store_in_context(offset: i16, register: u8) -> Self {
        Self::new(0x63, 1, register, offset, 0)
    }

    pub const fn skip_unless_equal(register: u8, value: i32, count: i16) -> Self {
        Self::new(0x56, register, 0, count, value)
    }

    pub const fn from_bytes(&[opcode, registers, a, b, c, d, e, f]: &[u8; 8]) -> Self {
        Self {
            opcode,
            registers,
            offset: i16::from_ne_bytes([a, b]),
            value: i32::from_ne_bytes([c, d, e, f]),
        }
    }

    const fn new(opcode: u8, destination: u8, source: u8, offset: i16, value: i32) -> Self {
        Self {
            opcode,
            registers: source << 4 | destination,
            offset,
            value,
        }
    }
}

pub struct Program {
    descriptor: OwnedFd,
    kind: Kind,
}

impl Program {
    pub fn load(kind: Kind, name: &str, code: &[Instruction]) -> Result<Self> {
        let attributes = Attributes::new()
            .put(0, &kind.0.to_ne_bytes())
            .put(4, &(code.len() as u32).to_ne_bytes())
            .put(8, &address_of(code.as_ptr()))
            .put(16, &address_of(c"Dual MIT/GPL".as_ptr()))
            .put(48, name.as_bytes())
            .put(68, &kind.1.to_ne_bytes());
        let descriptor = attributes
            .open(PROG_LOAD)
            .with_context(|| format!("loading {name}"))?;
        Ok(Self { descriptor, kind })
    }

    /// Programs that tail-call each other must be loaded as one kind, whatever their hooks.
    pub fn for_hook(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// Makes the program reachable for `tc` and `ip`. `path` must be on a BPF file system.
    pub fn pin(&self, path: &str) -> Result<()> {
        let path = std::ffi::CString::new(path)?;
        let attributes = Attributes::new()
            .put(0, &address_of(path.as_ptr()))
            .put(8, &self.descriptor.as_raw_fd().to_ne_bytes());
        attributes
            .call(OBJ_PIN)
            .map(drop)
            .context("pinning a program")
    }

    /// The program stays attached until the result is dropped, or this process dies.
    pub fn attach_to_cgroup(&self, cgroup: &File) -> Result<OwnedFd> {
        self.attach(cgroup.as_raw_fd().to_ne_bytes())
    }

    /// The same, for a device in the calling thread's namespace.
    pub fn attach_to_device(&self, name: &str) -> Result<OwnedFd> {
        self.attach(nix::net::if_::if_nametoindex(name)?.to_ne_bytes())
    }

    fn attach(&self, target: [u8; 4]) -> Result<OwnedFd> {
        let attributes = Attributes::new()
            .put(0, &self.descriptor.as_raw_fd().to_ne_bytes())
            .put(4, &target)
            .put(8, &self.kind.1.to_ne_bytes());
        attributes.open(LINK_CREATE).context("attaching a program")
    }
}

impl AsRawFd for Program {
    fn as_raw_fd(&self) -> RawFd {
        self.descriptor.as_raw_fd()
    }
}

pub fn program_is_gone(id: u32) -> bool {
    let found = Attributes::new()
        .put(0, &id.to_ne_bytes())
        .open(PROG_GET_FD_BY_ID);
    found.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// The kernel's `union bpf_attr`, filled by byte offset.
pub(crate) struct Attributes([u8; 72]);

impl Attributes {
    pub(crate) fn new() -> Self {
        Self([0; 72])
    }

    pub(crate) fn put(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    pub(crate) fn call(&self, command: i32) -> io::Result<i32> {
        // SAFETY: for these commands the kernel only reads the attributes, whose size is passed.
        // Each caller keeps what they point to alive, and writable if the command fills it.
        match unsafe { libc::syscall(libc::SYS_bpf, command, self.0.as_ptr(), self.0.len()) } {
            ..0 => Err(io::Error::last_os_error()),
            result => Ok(result as i32),
        }
    }

    /// For the commands that return a descriptor.
    pub(crate) fn open(&self, command: i32) -> io::Result<OwnedFd> {
        let descriptor = self.call(command)?;
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
    }
}

pub(crate) fn address_of<T>(pointer: *const T) -> [u8; 8] {
    (pointer.expose_provenance() as u64).to_ne_bytes()
}
