use std::collections::VecDeque;
use std::time::Duration;

/// How many bytes of its head are kept, and as many of its tail.
const KEPT: usize = 512 * 1024;
const CUT: &str = "\n[... kindtest cut the middle of this log ...]\n";
const SHRUNK: &str = "its middle was dropped to stay within KINDTEST_MEMORY";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum LogEnd {
    /// More may arrive.
    #[default]
    Open,
    Complete,
    /// With why some of it is missing.
    Lost(String),
}

/// Whether the kubelet has begun to send a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    NotAsked,
    Awaited,
    At(Duration),
}

/// What one attempt printed: all of it, or its head and its tail.
pub(crate) struct Log {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    kept: usize,
    received: u64,
    is_cut: bool,
    pub end: LogEnd,
    pub answer: Answer,
    /// When the kubelet first closed its stream.
    pub closed: Option<Duration>,
}

impl Default for Log {
    fn default() -> Self {
        Self {
            head: Vec::new(),
            tail: VecDeque::new(),
            kept: KEPT,
            received: 0,
            is_cut: false,
            end: LogEnd::Open,
            answer: Answer::NotAsked,
            closed: None,
        }
    }
}

impl Log {
    pub fn push(&mut self, bytes: &[u8]) {
        self.received += bytes.len() as u64;
        let room = if self.is_cut { 0 } else { self.kept - self.head.len() };
        let (head, tail) = bytes.split_at(bytes.len().min(room));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        if self.tail.len() > self.kept {
            self.tail.drain(..self.tail.len() - self.kept);
            self.is_cut = true;
        }
    }

    /// Makes way for the log's true end, fetched separately.
    pub fn skip_to_tail(&mut self) {
        self.tail.clear();
        self.is_cut = true;
    }

    /// Keeps only so many bytes of each end from now on, if it is longer.
    pub(super) fn shrink(&mut self, kept: usize) {
        if self.head.len() + self.tail.len() > 2 * kept {
            let rest = self.head.split_off(kept.min(self.head.len()));
            let joined = rest.iter().filter(|_| !self.is_cut).chain(&self.tail);
            let mut tail: Vec<_> = joined.rev().take(kept).copied().collect();
            tail.reverse();
            self.head.shrink_to_fit();
            (self.tail, self.kept, self.is_cut) = (tail.into(), kept, true);
        }
    }

    pub(super) fn bytes_held(&self) -> usize {
        self.head.capacity() + self.tail.capacity()
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    pub fn has_ended(&self) -> bool {
        self.end != LogEnd::Open
    }

    /// Why it holds less than its first and last 512 KiB.
    pub fn loss(&self) -> Option<&str> {
        match &self.end {
            LogEnd::Lost(why) => Some(why),
            _ => (self.kept < KEPT).then_some(SHRUNK),
        }
    }

    pub fn text(&self) -> String {
        self.text_from(0)
    }

    /// The text after the first `offset` bytes of the head.
    pub fn text_from(&self, offset: usize) -> String {
        let mut bytes = self.head.get(offset..).unwrap_or_default().to_vec();
        if self.is_cut {
            bytes.extend_from_slice(CUT.as_bytes());
        }
        bytes.extend(&self.tail);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The first line that the container has printed in full and that contains `text`.
    pub fn find_line(&self, text: &str) -> Option<String> {
        let all = if self.is_cut { self.text().replacen(CUT, "\n", 1) } else { self.text() };
        let whole = if self.has_ended() { &all } else { all.rsplit_once('\n')?.0 };
        whole.lines().find(|line| line.contains(text)).map(str::to_owned)
    }

    /// The whole lines after the first `offset` bytes that are sure to be kept.
    pub fn settled_lines(&self, offset: usize) -> &[u8] {
        let rest = self.head.get(offset..).unwrap_or_default();
        &rest[..rest.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log_of(bytes: usize) -> Log {
        let mut log = Log::default();
        log.push(b"first\n");
        (0..64).for_each(|_| log.push(&vec![b'x'; bytes / 64]));
        log.push(b"\nlast\n");
        log
    }

    #[test]
    fn a_log_that_fits_is_whole_even_where_head_meets_tail() {
        let text = format!("x{}", "é".repeat(KEPT / 2 + 10));
        let mut log = Log::default();
        text.as_bytes().chunks(4097).for_each(|chunk| log.push(chunk));
        assert!(log.text() == text);
    }

    #[test]
    fn a_long_log_keeps_head_and_tail_and_marks_the_cut() {
        let text = log_of(6_400_000).text();
        assert!(text.starts_with("first\n") && text.ends_with("\nlast\n") && text.contains("cut the middle"));
        assert!(text.len() < 2 * KEPT + 100);
    }

    #[test]
    fn neither_the_mark_of_the_cut_nor_half_a_line_is_a_line() {
        let mut log = log_of(6_400_000);
        log.push(b"half");
        assert_eq!(
            ["last", "middle", "half"].map(|text| log.find_line(text)),
            [Some("last".into()), None, None]
        );
    }

    #[rstest::rstest]
    fn a_shrunk_log_keeps_both_ends_and_says_what_it_lost(#[values(6400, 6_400_000)] bytes: usize) {
        let mut log = log_of(bytes);
        assert_eq!(log.loss(), None);
        log.shrink(8);
        log.push(b"!\n");
        assert_eq!((log.text(), log.loss()), (format!("first\nxx{CUT}\nlast\n!\n"), Some(SHRUNK)));
    }
}
