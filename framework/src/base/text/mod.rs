//! Text from the cluster, made fit for a terminal.

pub(crate) mod secrets;

use std::borrow::Cow;
use std::ffi::OsStr;
use std::time::Duration;

const LONGEST_LINE: usize = 2000;

/// One line without secrets, colours, control characters or endless length. A [`name`] in it stays
/// readable even where a Secret holds the same word.
pub(crate) fn line(text: &str) -> String {
    printable(&secrets::hide_except_names(&without_colours(text)))
}

/// As [`line`], for what a container or a program printed: no secret is spared in it.
pub(crate) fn quoted(text: &str) -> String {
    printable(&secrets::hide(&without_colours(text)))
}

/// As [`quoted`], but a line that needs no other change keeps its colours.
pub(crate) fn coloured(text: &str) -> String {
    let safe = quoted(text);
    if safe == without_colours(text) { secrets::hide(text).into_owned() } else { safe }
}

/// Such as `pod web-0` or `image redis:7`: something that kindtest itself names.
pub(crate) fn name(what: &str, name: &str) -> String {
    let text = format!("{what} {name}");
    secrets::spare(&text);
    text
}

/// Other escape sequences stay, to be shown escaped: they may be what went wrong.
pub(crate) fn without_colours(text: &str) -> Cow<'_, str> {
    let Some((first, rest)) = text.split_once("\x1b[") else { return text.into() };
    let mut plain = first.to_owned();
    for piece in rest.split("\x1b[") {
        let after_numbers = piece.trim_start_matches(|it: char| it.is_ascii_digit() || ";:".contains(it));
        match after_numbers.strip_prefix('m') {
            Some(after_colour) => plain.push_str(after_colour),
            None => plain.extend(["\x1b[", piece]),
        }
    }
    plain.into()
}

fn printable(text: &str) -> String {
    let length = text.chars().count();
    let mut out = String::new();
    for (position, character) in text.chars().enumerate() {
        if length > LONGEST_LINE && (LONGEST_LINE / 2..length - LONGEST_LINE / 4).contains(&position) {
            if position == LONGEST_LINE / 2 {
                out.push_str("[... cut ...]");
            }
        } else if is_unsafe(character) {
            out.extend(character.escape_default());
        } else {
            out.push(character);
        }
    }
    out
}

/// Control characters, and those that reorder the text around them.
fn is_unsafe(character: char) -> bool {
    (character.is_control() && character != '\t')
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(crate) fn last_lines(text: &str, count: usize) -> impl Iterator<Item = String> + use<> {
    let last: Vec<_> = text.lines().rev().take(count).map(quoted).collect();
    last.into_iter().rev()
}

/// The end of a log as it is quoted in a message, which says how much is left out.
pub(crate) fn log_tail(log: &str, count: usize) -> Vec<String> {
    let cut = match log.lines().count().saturating_sub(count) {
        0 => None,
        1 => Some("(1 earlier line)".to_owned()),
        lines => Some(format!("({lines} earlier lines)")),
    };
    cut.into_iter().chain(last_lines(log, count).map(|line| format!("| {line}"))).collect()
}

/// At most so many lines, and then how many more there are.
pub(crate) fn abridged(lines: impl IntoIterator<Item = String>, most: usize) -> Vec<String> {
    let mut lines = lines.into_iter();
    let mut shown: Vec<_> = lines.by_ref().take(most).collect();
    match lines.count() {
        0 => {}
        more => shown.push(format!("and {more} more")),
    }
    shown
}

pub(crate) fn seconds(duration: Duration) -> String {
    format!("{:.1}s", duration.as_secs_f64())
}

/// The words as a line that can be pasted into a shell.
pub(crate) fn command_line(words: &[impl AsRef<OsStr>]) -> String {
    let quote = |word: &str| {
        let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_./:=@,+".contains(character);
        if !word.is_empty() && word.chars().all(is_plain) {
            word.to_owned()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    words
        .iter()
        .map(|word| quote(&secrets::without_passwords(&word.as_ref().to_string_lossy())))
        .collect::<Vec<_>>()
        .join(" ")
}

/// As YAML, with the values of a Secret hidden.
pub(crate) fn yaml(value: &serde_json::Value) -> String {
    serde_saphyr::to_string(&secrets::redacted(value)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_shown_not_obeyed() {
        assert_eq!(line("\x1b[2J\u{9b}a\r\tb\u{202e}é"), "\\u{1b}[2J\\u{9b}a\\r\tb\\u{202e}é");
    }

    #[test]
    fn colours_are_dropped() {
        assert_eq!(
            line("\x1b[1;31mERROR\x1b[0m \x1b[38:5:2mno\x1b[m rights\x1b["),
            "ERROR no rights\\u{1b}["
        );
    }

    #[test]
    fn an_endless_line_keeps_both_ends() {
        let short = line(&format!("start{}end", "é".repeat(100_000)));
        assert!(short.starts_with("start") && short.ends_with("end") && short.contains("[... cut ...]"));
        assert_eq!(line(&short), short);
    }
}
