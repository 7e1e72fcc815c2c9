//! Linux's numbers, on every platform: the readers compile everywhere.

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
    AF_BRIDGE: u8 = 7;
    IFLA_ADDRESS: u16 = 1;
    IFLA_IFNAME: u16 = 3;
    IFLA_MTU: u16 = 4;
    IFLA_LINK: u16 = 5;
    IFLA_MASTER: u16 = 10;
    IFLA_LINKINFO: u16 = 18;
    IFLA_PROMISCUITY: u16 = 30;
    IFLA_LINK_NETNSID: u16 = 37;
    IFLA_XDP: u16 = 43;
    NETLINK_ROUTE: isize = 0;
    NETLINK_XFRM: isize = 6;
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
    RTM_GETRULE: u16 = 34;
    RTM_GETTFILTER: u16 = 46;
    RTM_GETNEIGHTBL: u16 = 66;
    RTM_GETNSID: u16 = 90;
    RTNLGRP_LINK: u32 = 1;
}
