//! The attribute behind `kindtest::test`. It parses no more than it must, and so needs no `syn`.

use proc_macro::{Delimiter, Group, TokenStream, TokenTree};

/// Makes an async function a test whose namespaces learn its result.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let mut signature: Vec<_> = item.clone().into_iter().collect();
    let is_async = signature.iter().any(|token| token.to_string() == "async");
    let Some(TokenTree::Group(body)) = signature.pop().filter(|_| is_async) else {
        return code(r#"compile_error!("kindtest::test is for an async fn");"#)
            .into_iter()
            .chain(item)
            .collect();
    };

    let mut options = code(r#"crate = "::kindtest::__attribute::tokio","#);
    options.extend(arguments);
    // rstest puts a second pair of braces around a body, and rustc warns of them if the body is on one line.
    let mut output = code("#[allow(unused_braces)] #");
    output.extend([group(
        Delimiter::Bracket,
        [code("::kindtest::__attribute::tokio::test"), group(Delimiter::Parenthesis, [options])],
    )]);

    // Naming the type lets `?` in the body infer its conversion.
    let span = body.span();
    let future = group(Delimiter::Parenthesis, [code("async move"), TokenTree::from(body).into()]);
    let judged = [
        code("::kindtest::__attribute::judged::<"),
        return_type(&signature),
        code(", _>"),
        future,
        code(".await"),
    ];
    let mut body = Group::new(Delimiter::Brace, judged.into_iter().collect());
    body.set_span(span);
    output.extend(signature.into_iter().chain([body.into()]));
    output
}

fn return_type(signature: &[TokenTree]) -> TokenStream {
    let is_parameters = |token: &&TokenTree| matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Parenthesis);
    let after_name = signature.iter().skip_while(|token| token.to_string() != "fn");
    // The parameters, and the two characters of the arrow.
    let tokens: TokenStream = after_name.skip_while(|token| !is_parameters(token)).skip(3).cloned().collect();
    if tokens.is_empty() { code("()") } else { tokens }
}

fn code(text: &str) -> TokenStream {
    text.parse().unwrap_or_default()
}

fn group(delimiter: Delimiter, parts: impl IntoIterator<Item = TokenStream>) -> TokenStream {
    TokenTree::from(Group::new(delimiter, parts.into_iter().collect())).into()
}
