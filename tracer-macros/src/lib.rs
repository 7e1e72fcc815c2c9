//! Use these through `tracer_model::text`.

mod redact;
mod sentence;

use proc_macro::TokenStream;
use syn::{Error, parse_macro_input};

/// Like `format!`, but it makes a `Text`, and takes only values that are a `Phrase`.
#[proc_macro]
pub fn text(input: TokenStream) -> TokenStream {
    let expanded = sentence::expand(parse_macro_input!(input));
    expanded.unwrap_or_else(Error::into_compile_error).into()
}

/// Redacts each field by its type, or by the function that `#[redact(path)]` names.
#[proc_macro_derive(Redact, attributes(redact))]
pub fn derive_redact(input: TokenStream) -> TokenStream {
    let expanded = redact::expand(parse_macro_input!(input));
    expanded.unwrap_or_else(Error::into_compile_error).into()
}
