use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, LitStr, Result, Token};

pub struct Sentence {
    template: LitStr,
    arguments: Punctuated<Expr, Token![,]>,
}

impl Parse for Sentence {
    fn parse(input: ParseStream) -> Result<Self> {
        let template = input.parse()?;
        input.parse::<Option<Token![,]>>()?;
        Ok(Self {
            template,
            arguments: Punctuated::parse_terminated(input)?,
        })
    }
}

pub fn expand(sentence: Sentence) -> Result<TokenStream> {
    let (span, template) = (sentence.template.span(), sentence.template.value());
    let mistake = |what| Error::new(span, what);
    let (mut arguments, mut phrases) = (sentence.arguments.iter(), Vec::new());
    let mut rest = template.as_str();
    while let Some((words, after)) = rest.split_once('{') {
        let (hole, after) = after
            .split_once('}')
            .ok_or(mistake("a `{` is not closed"))?;
        let value = match hole {
            "" => arguments.next().map(ToTokens::to_token_stream),
            name => syn::parse_str::<Ident>(name)
                .ok()
                .map(|_| Ident::new(name, span).to_token_stream()),
        };
        phrases.extend((!words.is_empty()).then(|| quote!(#words)));
        phrases.push(value.ok_or(mistake("each hole is `{name}`, or `{}` with an argument"))?);
        rest = after;
    }
    phrases.extend((!rest.is_empty()).then(|| quote!(#rest)));
    match arguments.next() {
        Some(unused) => Err(Error::new_spanned(unused, "this has no `{}`")),
        None => Ok(quote!(::tracer_model::text::Text::of(&[#(&(#phrases)),*]))),
    }
}
