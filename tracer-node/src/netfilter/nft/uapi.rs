//! Numbers from `linux/netfilter/nf_tables.h`. Attribute kinds are `u16`, and their values `u32`.

pub const SUBSYSTEM: u16 = 10;
pub const VERDICT_REGISTER: u32 = 0;
/// The first of sixteen 4-byte registers. Numbers 1 to 4 name the same space in 16-byte steps.
pub const FIRST_WORD_REGISTER: u32 = 8;

pub mod message {
    pub const NEW_TABLE: u16 = super::SUBSYSTEM << 8;
    pub const GET_TABLE: u16 = super::SUBSYSTEM << 8 | 1;
    pub const NEW_CHAIN: u16 = super::SUBSYSTEM << 8 | 3;
    pub const GET_CHAIN: u16 = super::SUBSYSTEM << 8 | 4;
    pub const NEW_RULE: u16 = super::SUBSYSTEM << 8 | 6;
    pub const GET_RULE: u16 = super::SUBSYSTEM << 8 | 7;
    pub const NEW_SET: u16 = super::SUBSYSTEM << 8 | 9;
    pub const GET_SET: u16 = super::SUBSYSTEM << 8 | 10;
    pub const NEW_ELEMENTS: u16 = super::SUBSYSTEM << 8 | 12;
    pub const GET_ELEMENTS: u16 = super::SUBSYSTEM << 8 | 13;
    pub const GET_GENERATION: u16 = super::SUBSYSTEM << 8 | 16;
    pub const TRACE: u16 = super::SUBSYSTEM << 8 | 17;
}

pub mod generation {
    pub const ID: u16 = 1;
}

pub mod table {
    pub const NAME: u16 = 1;
    pub const FLAGS: u16 = 2;
    pub const HANDLE: u16 = 4;
    pub const IS_DORMANT: u32 = 1;
    pub const IS_OWNED: u32 = 2;
}

pub mod chain {
    pub const TABLE: u16 = 1;
    pub const NAME: u16 = 3;
    pub const HOOK: u16 = 4;
    pub const POLICY: u16 = 5;
    pub const TYPE: u16 = 7;
    pub const COUNTERS: u16 = 8;
}

pub mod hook {
    pub const NUMBER: u16 = 1;
    pub const PRIORITY: u16 = 2;
    pub const DEVICE: u16 = 3;
    pub const DEVICES: u16 = 4;
    pub const DEVICE_PREFIX: u16 = 2;
}

pub mod rule {
    pub const CHAIN: u16 = 2;
    pub const HANDLE: u16 = 3;
    pub const EXPRESSIONS: u16 = 4;
    pub const USER_DATA: u16 = 7;
}

pub mod set {
    pub const NAME: u16 = 2;
    pub const FLAGS: u16 = 3;
    pub const KEY_TYPE: u16 = 4;
    pub const KEY_LEN: u16 = 5;
    pub const DESCRIPTION: u16 = 9;
    /// In the description.
    pub const SIZE: u16 = 1;
    pub const ID: u16 = 10;
    pub const HANDLE: u16 = 16;
    pub const IS_ANONYMOUS: u32 = 1;
    pub const HAS_INTERVALS: u32 = 4;
    pub const HAS_TIMEOUTS: u32 = 0x10;
    pub const IS_DYNAMIC: u32 = 0x20;
    pub const HAS_CONCATENATIONS: u32 = 0x80;
}

pub mod elements {
    pub const SET: u16 = 2;
    pub const LIST: u16 = 3;
}

pub mod element {
    pub const KEY: u16 = 1;
    pub const DATA: u16 = 2;
    pub const FLAGS: u16 = 3;
    pub const USER_DATA: u16 = 6;
    pub const KEY_END: u16 = 10;
    pub const ENDS_INTERVAL: u32 = 1;
}

pub mod expression {
    pub const NAME: u16 = 1;
    pub const DATA: u16 = 2;
}

pub mod payload {
    pub const DESTINATION: u16 = 1;
    pub const BASE: u16 = 2;
    pub const OFFSET: u16 = 3;
    pub const LEN: u16 = 4;
    pub const SOURCE: u16 = 5;
    pub const LINK: u32 = 0;
    pub const NETWORK: u32 = 1;
    pub const TRANSPORT: u32 = 2;
}

pub mod meta {
    pub const DESTINATION: u16 = 1;
    pub const KEY: u16 = 2;
    pub const SOURCE: u16 = 3;
    pub const TRACE: u32 = 12;
    pub const TRANSPORT_PROTOCOL: u32 = 16;
}

pub mod ct {
    pub const DESTINATION: u16 = 1;
    pub const KEY: u16 = 2;
    pub const DIRECTION: u16 = 3;
    pub const SOURCE: u16 = 4;
}

pub mod fib {
    pub const DESTINATION: u16 = 1;
    pub const RESULT: u16 = 2;
    pub const FLAGS: u16 = 3;
}

pub mod numgen {
    pub const DESTINATION: u16 = 1;
    pub const MODULUS: u16 = 2;
    pub const TYPE: u16 = 3;
    pub const OFFSET: u16 = 4;
}

pub mod immediate {
    pub const DESTINATION: u16 = 1;
    pub const DATA: u16 = 2;
}

pub mod bitwise {
    pub const SOURCE: u16 = 1;
    pub const DESTINATION: u16 = 2;
    pub const LEN: u16 = 3;
    pub const MASK: u16 = 4;
    pub const XOR: u16 = 5;
    pub const OPERATION: u16 = 6;
}

pub mod byteorder {
    pub const SOURCE: u16 = 1;
    pub const DESTINATION: u16 = 2;
}

pub mod cmp {
    pub const SOURCE: u16 = 1;
    pub const OPERATION: u16 = 2;
    pub const DATA: u16 = 3;
    pub const EQUAL: u32 = 0;
    pub const NOT_EQUAL: u32 = 1;
    pub const LESS: u32 = 2;
    pub const AT_MOST: u32 = 3;
    pub const GREATER: u32 = 4;
    pub const AT_LEAST: u32 = 5;
}

pub mod range {
    pub const SOURCE: u16 = 1;
    pub const OPERATION: u16 = 2;
    pub const FIRST: u16 = 3;
    pub const LAST: u16 = 4;
}

pub mod lookup {
    pub const SET: u16 = 1;
    pub const SOURCE: u16 = 2;
    pub const DESTINATION: u16 = 3;
    pub const FLAGS: u16 = 5;
}

pub mod dynset {
    pub const SET: u16 = 1;
    pub const OPERATION: u16 = 3;
    pub const KEY: u16 = 4;
    pub const EXPRESSION: u16 = 7;
    pub const EXPRESSIONS: u16 = 10;
}

pub mod nat {
    pub const TYPE: u16 = 1;
    pub const FAMILY: u16 = 2;
    pub const ADDRESS: u16 = 3;
    pub const LAST_ADDRESS: u16 = 4;
    pub const PORT: u16 = 5;
    pub const LAST_PORT: u16 = 6;
    pub const FLAGS: u16 = 7;
}

pub mod masq {
    pub const FLAGS: u16 = 1;
    pub const PORT: u16 = 2;
    pub const LAST_PORT: u16 = 3;
}

pub mod redir {
    pub const PORT: u16 = 1;
    pub const LAST_PORT: u16 = 2;
    pub const FLAGS: u16 = 3;
}

pub mod tproxy {
    pub const FAMILY: u16 = 1;
    pub const ADDRESS: u16 = 2;
    pub const PORT: u16 = 3;
}

pub mod reject {
    pub const TYPE: u16 = 1;
    pub const CODE: u16 = 2;
}

pub mod counter {
    pub const PACKETS: u16 = 2;
}

pub mod log {
    pub const GROUP: u16 = 1;
    pub const PREFIX: u16 = 2;
    pub const LEVEL: u16 = 5;
}

pub mod limit {
    pub const RATE: u16 = 1;
    pub const UNIT: u16 = 2;
    pub const BURST: u16 = 3;
    pub const TYPE: u16 = 4;
    pub const FLAGS: u16 = 5;
}

pub mod queue {
    pub const NUMBER: u16 = 1;
    pub const TOTAL: u16 = 2;
    pub const FLAGS: u16 = 3;
}

pub mod xt {
    pub const NAME: u16 = 1;
    pub const REVISION: u16 = 2;
    pub const INFO: u16 = 3;
}

pub mod trace {
    pub const TABLE: u16 = 1;
    pub const CHAIN: u16 = 2;
    pub const HANDLE: u16 = 3;
    pub const TYPE: u16 = 4;
    pub const VERDICT: u16 = 5;
    pub const ID: u16 = 6;
    pub const NETWORK_HEADER: u16 = 8;
    pub const TRANSPORT_HEADER: u16 = 9;
    pub const POLICY: u16 = 16;
    pub const OF_POLICY: u32 = 1;
}
