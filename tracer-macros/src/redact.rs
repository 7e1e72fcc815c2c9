use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Data, DeriveInput, Error, Fields, Result};

pub fn expand(input: DeriveInput) -> Result<TokenStream> {
    let arms = match &input.data {
        Data::Struct(data) => vec![arm(quote!(Self), &data.fields)?],
        Data::Enum(data) => {
            let arms = data.variants.iter().map(|variant| {
                let name = &variant.ident;
                arm(quote!(Self::#name), &variant.fields)
            });
            arms.collect::<Result<_>>()?
        }
        Data::Union(_) => return Err(Error::new_spanned(input, "a union cannot be redacted")),
    };
    let name = &input.ident;
    Ok(quote! {
        #[automatically_derived]
        impl ::tracer_model::text::Redact for #name {
            fn redacted(&self, _with: &mut dyn ::tracer_model::text::StandIns) -> Self {
                match self { #(#arms)* }
            }
        }
    })
}

fn arm(constructor: TokenStream, fields: &Fields) -> Result<TokenStream> {
    let (mut bound, mut rebuilt) = (Vec::new(), Vec::new());
    for (index, (member, field)) in fields.members().zip(fields).enumerate() {
        let value = format_ident!("field{index}");
        let function = match field.attrs.iter().find(|it| it.path().is_ident("redact")) {
            Some(attribute) => attribute.parse_args()?,
            None => quote!(::tracer_model::text::Redact::redacted),
        };
        bound.push(quote!(#member: #value));
        rebuilt.push(quote!(#member: #function(#value, _with)));
    }
    Ok(quote!(#constructor { #(#bound),* } => #constructor { #(#rebuilt),* },))
}
