//! `${NAME}` is swapped for a marker before parsing and for its value after, so that it can stand
//! anywhere in the text and its value is never read as YAML.

use std::borrow::Cow;
use std::collections::BTreeMap;

/// From Unicode's private use area.
const OPEN: char = '\u{f8f0}';
const CLOSE: char = '\u{f8f1}';

#[derive(Default)]
pub(super) struct Variables<'a>(Vec<(&'a String, &'a String)>);

impl<'a> Variables<'a> {
    pub fn new(variables: &'a BTreeMap<String, String>) -> Self {
        Self(variables.iter().collect())
    }

    pub fn mark<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.0.iter().enumerate().fold(text.into(), |text, (index, (name, _))| {
            text.replace(&format!("${{{name}}}"), &format!("{OPEN}{index}{CLOSE}")).into()
        })
    }

    pub fn fill<'t>(&self, scalar: &'t str) -> Cow<'t, str> {
        if self.0.is_empty() || !scalar.contains(OPEN) {
            return scalar.into();
        }
        let mut pieces = scalar.split(OPEN);
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let marked = piece.split_once(CLOSE);
            match marked.and_then(|(index, rest)| Some((self.0.get(index.parse::<usize>().ok()?)?.1, rest))) {
                Some((value, rest)) => text.extend([value, rest]),
                None => text.extend([OPEN].into_iter().chain(piece.chars())),
            }
        }
        text.into()
    }
}
