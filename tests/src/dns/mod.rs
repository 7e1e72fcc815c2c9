//! Just enough DNS for the lab, written apart from the library that nettrace uses.

pub mod client;
pub mod load;
pub mod server;
pub mod wire;

pub use wire::query;

/// The name that `nettrace dns` asks for by default.
pub const API_NAME: &str = "kubernetes.default.svc.cluster.local";
pub const WEB_NAME: &str = "web.default.svc.cluster.local";
/// A name that only the upstream resolver knows.
pub const OUTSIDE_NAME: &str = "api.example.test";
pub const PORT: u16 = 53;

#[derive(Clone, Copy, Debug)]
pub enum Code {
    NoError = 0,
    ServerFailure = 2,
    NoSuchName = 3,
    Refused = 5,
}
