//! Linux's error numbers, on every platform: a capture holds them wherever it is read.

use crate::text::{Text, text};

pub const EMSGSIZE: i32 = 90;
pub const ENETUNREACH: i32 = 101;
pub const ENOBUFS: i32 = 105;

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

pub fn describe_errno(errno: i32) -> Text {
    let known = ERRORS.iter().find(|(number, _)| *number == errno);
    known.map_or_else(|| text!("errno {errno}"), |(_, words)| text!("{words}"))
}

#[cfg(all(test, target_os = "linux"))]
#[test]
fn the_errors_are_those_of_linux() {
    for (errno, text) in ERRORS {
        assert_eq!(text, nix::errno::Errno::from_raw(errno).desc());
    }
}
