//! libFuzzer brings `main`, and the library its entry point. `cargo xtask fuzz` runs it.

#![no_main]

use nettrace as _;
