use std::collections::VecDeque;

const HEAD: usize = 512 * 1024;
const TAIL: usize = 512 * 1024;

/// What one attempt printed: all of it, or its head and its tail.
#[derive(Default)]
pub(crate) struct Log {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    received: u64,
    cut: bool,
    /// Set once nothing more will arrive; `Err` holds why some of it is missing.
    pub end: Option<Result<(), String>>,
}

impl Log {
    pub fn push(&mut self, bytes: &[u8]) {
        self.received += bytes.len() as u64;
        let (head, tail) = bytes.split_at(bytes.len().min(HEAD - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        if self.tail.len() > TAIL {
            self.tail.drain(..self.tail.len() - TAIL);
            self.cut = true;
        }
    }

    /// Makes way for the log's true end, fetched separately.
    pub fn skip_to_tail(&mut self) {
        self.tail.clear();
        self.cut = true;
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn is_cut(&self) -> bool {
        self.cut
    }

    pub fn text(&self) -> String {
        self.text_from(0)
    }

    /// The text after the first `offset` bytes, which must lie in the head.
    pub fn text_from(&self, offset: usize) -> String {
        let mut bytes = self.head[offset..].to_vec();
        if self.cut {
            bytes.extend_from_slice(b"\n[... kindtest cut the middle of this log ...]\n");
        }
        bytes.extend(&self.tail);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The whole lines after the first `offset` bytes that are sure to be kept.
    pub fn settled_lines(&self, offset: usize) -> &[u8] {
        let rest = &self.head[offset..];
        &rest[..rest.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_that_fits_is_whole_even_where_head_meets_tail() {
        let text = format!("x{}", "é".repeat(HEAD / 2 + 10));
        let mut log = Log::default();
        text.as_bytes().chunks(4097).for_each(|chunk| log.push(chunk));
        assert!(log.text() == text);
    }

    #[test]
    fn a_long_log_keeps_head_and_tail_and_marks_the_cut() {
        let mut log = Log::default();
        log.push(b"first\n");
        (0..64).for_each(|_| log.push(&vec![b'x'; 100_000]));
        log.push(b"\nlast\n");
        let text = log.text();
        assert!(text.starts_with("first\n") && text.ends_with("\nlast\n") && text.contains("cut the middle"));
        assert!(text.len() < HEAD + TAIL + 100);
    }
}
