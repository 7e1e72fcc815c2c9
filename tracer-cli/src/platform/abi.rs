//! Linux's numbers, on every platform: a capture holds them wherever it is read.

macro_rules! numbers {
    ($($name:ident: $kind:ty = $value:expr;)+) => {
        $(pub const $name: $kind = $value;)+

        #[cfg(all(test, target_os = "linux"))]
        #[test]
        fn the_numbers_are_those_of_libc() {
            $(assert_eq!($name as i64, libc::$name as i64, stringify!($name));)+
        }
    };
}

numbers! {
    EMSGSIZE: i32 = 90;
    ENETUNREACH: i32 = 101;
    ENOBUFS: i32 = 105;
    NETLINK_ROUTE: isize = 0;
    NETLINK_NETFILTER: isize = 12;
    NF_DROP: i32 = 0;
    NF_ACCEPT: i32 = 1;
    NF_STOLEN: i32 = 2;
    NF_QUEUE: i32 = 3;
    NFT_JUMP: i32 = -3;
    NFT_GOTO: i32 = -4;
    NFT_RETURN: i32 = -5;
    RTM_GETLINK: u16 = 18;
    RTM_GETADDR: u16 = 22;
    RTM_GETROUTE: u16 = 26;
    RTM_GETNEIGH: u16 = 30;
    RTM_GETTFILTER: u16 = 46;
    RTM_GETNEIGHTBL: u16 = 66;
    RTM_GETNSID: u16 = 90;
    RTNLGRP_LINK: u32 = 1;
}

/// What a probe's socket can fail with.
const ERRORS: [(i32, &str); 18] = [
    (1, "Operation not permitted"),
    (5, "I/O error"),
    (13, "Permission denied"),
    (22, "Invalid argument"),
    (32, "Broken pipe"),
    (71, "Protocol error"),
    (EMSGSIZE, "Message too long"),
    (92, "Protocol not available"),
    (98, "Address already in use"),
    (99, "Cannot assign requested address"),
    (100, "Network is down"),
    (ENETUNREACH, "Network is unreachable"),
    (104, "Connection reset by peer"),
    (ENOBUFS, "No buffer space available"),
    (110, "Connection timed out"),
    (111, "Connection refused"),
    (112, "Host is down"),
    (113, "No route to host"),
];

pub fn describe_errno(errno: i32) -> String {
    let known = ERRORS.iter().find(|(number, _)| *number == errno);
    known.map_or_else(|| format!("errno {errno}"), |(_, text)| (*text).to_owned())
}

#[cfg(all(test, target_os = "linux"))]
#[test]
fn the_errors_are_those_of_linux() {
    for (errno, text) in ERRORS {
        assert_eq!(text, nix::errno::Errno::from_raw(errno).desc());
    }
}
