//! A kubelet needs inotify to follow a log. Without, it sends the log so far, then its error, and ends
//! the response as if all were well.

const EXCUSES: [&[u8]; 3] =
    [b"failed to create fsnotify watcher: ", b"failed to watch directory \"", b"failed to watch file \""];
/// Some quote a path, which has the names of a namespace, a pod and a container.
const LONGEST_EXCUSE: usize = 1024;

/// Holds back the end of a followed log for as long as that may be the error, which has no newline.
#[derive(Default)]
pub(super) struct Unfinished(Vec<u8>);

impl Unfinished {
    /// Gives `take` what is now sure to be log.
    pub fn push(&mut self, bytes: &[u8], take: &mut impl FnMut(&[u8])) {
        self.0.extend_from_slice(bytes);
        let earliest = self.0.len().saturating_sub(LONGEST_EXCUSE);
        let newline = self.0[earliest..].iter().rposition(|byte| *byte == b'\n');
        let sure = earliest + newline.map_or(0, |newline| newline + 1);
        take(&self.0[..sure]);
        self.0.drain(..sure);
    }

    /// At the end of the response: what is left of the log, or `None` if the kubelet gave up. A container
    /// can print the same words, so only a read that does not follow can then tell what the log holds.
    pub fn finish(self) -> Option<Vec<u8>> {
        let has = |excuse: &&[u8]| self.0.windows(excuse.len()).any(|window| window == *excuse);
        (!EXCUSES.iter().any(has)).then_some(self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case::instances("a\nfailed to create fsnotify watcher: too many open files", "a\n", None)]
    #[case::watches("a\nbfailed to watch directory \"/var/log\": no space left on device", "a\n", None)]
    #[case::an_unfinished_line("a\nfailed to", "a\n", Some("failed to"))]
    #[case::a_containers_own_line("failed to watch file \"a\"\n", "failed to watch file \"a\"\n", Some(""))]
    fn the_excuse_is_found_however_it_is_split(
        #[case] body: &str,
        #[case] log: &str,
        #[case] rest: Option<&str>,
    ) {
        for size in 1..=body.len() {
            let (mut unfinished, mut taken) = (Unfinished::default(), Vec::new());
            for chunk in body.as_bytes().chunks(size) {
                unfinished.push(chunk, &mut |bytes| taken.extend_from_slice(bytes));
            }
            assert_eq!((taken, unfinished.finish()), (log.into(), rest.map(Vec::from)));
        }
    }
}
