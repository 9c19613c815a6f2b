//! Text from the cluster, made fit for a terminal.

use std::ffi::OsStr;
use std::time::Duration;

use super::secrets;

const LONGEST_LINE: usize = 2000;

/// One line without secrets, control characters or endless length.
pub(crate) fn line(text: &str) -> String {
    let text = secrets::hide(text);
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
    let last: Vec<_> = text.lines().rev().take(count).map(line).collect();
    last.into_iter().rev()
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
    words.iter().map(|word| quote(&word.as_ref().to_string_lossy())).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_shown_not_obeyed() {
        assert_eq!(line("\x1b[2J\u{9b}a\r\tb\u{202e}é"), "\\u{1b}[2J\\u{9b}a\\r\tb\\u{202e}é");
    }

    #[test]
    fn an_endless_line_keeps_both_ends() {
        let short = line(&format!("start{}end", "é".repeat(100_000)));
        assert!(short.starts_with("start") && short.ends_with("end") && short.contains("[... cut ...]"));
        assert_eq!(line(&short), short);
    }
}
