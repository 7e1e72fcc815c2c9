//! Why a program gave up on a packet. It logs numbers, and user space has the words.

/// The target of a log record whose text is a [`reason`], a space and a [`crate::event::point`].
pub const LOG_TARGET: &str = "gave_up";

pub mod reason {
    pub const NO_IP_HEADER: u8 = 1;
    pub const OUT_OF_REACH: u8 = 2;
    pub const TOO_MANY_EXTENSION_HEADERS: u8 = 3;
    pub const TOO_MANY_LAYERS: u8 = 4;
    pub const LATER_FRAGMENT: u8 = 5;
    pub const UNKNOWN_IN_TUNNEL: u8 = 6;
    pub const UNKNOWN_NAMESPACE: u8 = 7;
    pub const NO_NAMESPACE: u8 = 8;
    pub const BULK_OF_TCP: u8 = 9;
    pub const OUTSIDE_THE_SAMPLE: u8 = 10;
    pub const NO_ROOM_FOR_FLOW: u8 = 11;
    pub const RING_FULL: u8 = 12;
    pub const LAST: u8 = RING_FULL;
}
