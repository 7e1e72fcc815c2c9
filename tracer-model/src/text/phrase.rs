use std::io;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::{Kind, Text, text};

/// What may stand in a sentence. A `String`, or a `&str` that is not a literal, may not: give it
/// the type of what it is.
pub trait Phrase {
    fn add_to(&self, text: &mut Text);
}

macro_rules! phrases {
    ($($($name:ty),+ => $kind:ident;)+) => {$($(
        impl Phrase for $name {
            fn add_to(&self, text: &mut Text) {
                text.push(Kind::$kind, self);
            }
        }
    )+)+};
}

phrases! {
    &'static str, u8, u16, u32, u64, usize, i32, i64, i128 => Term;
    IpAddr => Address;
    IpNet => Range;
}

impl Phrase for SocketAddr {
    fn add_to(&self, text: &mut Text) {
        let (address, port) = (self.ip(), self.port());
        match address {
            IpAddr::V4(_) => text!("{address}:{port}").add_to(text),
            IpAddr::V6(_) => text!("[{address}]:{port}").add_to(text),
        }
    }
}

impl Phrase for io::Error {
    fn add_to(&self, text: &mut Text) {
        let kind = self.raw_os_error().map_or(Kind::Quote, |_| Kind::Term);
        text.push(kind, self);
    }
}

impl<T: Phrase> Phrase for &T {
    fn add_to(&self, text: &mut Text) {
        T::add_to(self, text);
    }
}

/// `None` adds nothing.
impl<T: Phrase> Phrase for Option<T> {
    fn add_to(&self, text: &mut Text) {
        self.iter().for_each(|phrase| phrase.add_to(text));
    }
}
