//! How long trouble that can heal may stand before a wait gives up. A patience of `None` is endless.

use std::time::Duration;

use super::Verdict;

/// How much longer trouble may stand, after standing for `age`. `None` is for ever.
pub(crate) fn left(patience: Option<Duration>, age: Duration) -> Option<Duration> {
    patience.map(|patience| patience.saturating_sub(age))
}

pub(crate) fn has_run_out(patience: Option<Duration>, age: Duration) -> bool {
    left(patience, age) == Some(Duration::ZERO)
}

/// Tells the age of trouble that carries no date of its own.
pub(crate) struct Clock {
    patience: Option<Duration>,
    since: Option<Duration>,
}

impl Clock {
    pub fn new(patience: Option<Duration>) -> Self {
        Self { patience, since: None }
    }

    pub fn stop(&mut self) {
        self.since = None;
    }

    /// Met once there has been trouble, without a break, for the whole patience.
    pub fn judge<T>(&mut self, trouble: Option<T>, now: Duration) -> Verdict<T> {
        let Some(trouble) = trouble else {
            self.stop();
            return Verdict::Pending;
        };
        let since = *self.since.get_or_insert(now);
        match left(self.patience, now.saturating_sub(since)) {
            Some(Duration::ZERO) => Verdict::Met(trouble),
            Some(left) => Verdict::PendingUntil(now + left),
            None => Verdict::Pending,
        }
    }
}
