//! Time that this process has lived through. What it loses to a laptop's sleep or to Ctrl-Z has proved nothing, so that
//! counts neither as a hold nor against a timeout.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use super::sync::locked;

const BEAT: Duration = Duration::from_millis(500);
/// A busy machine delays a beat by less.
const LONGEST_DELAY: Duration = Duration::from_secs(3);

static PULSE: LazyLock<Mutex<Pulse>> = LazyLock::new(|| {
    let beat = || {
        loop {
            std::thread::sleep(BEAT);
            locked(&PULSE).beat(Instant::now());
        }
    };
    drop(std::thread::Builder::new().name("kindtest-pulse".to_owned()).spawn(beat));
    Mutex::new(Pulse { last: Instant::now(), gaps: Vec::new() })
});

struct Pulse {
    last: Instant,
    gaps: Vec<(Instant, Instant)>,
}

impl Pulse {
    fn beat(&mut self, now: Instant) {
        if now.saturating_duration_since(self.last) > LONGEST_DELAY {
            self.gaps.push((self.last, now));
        }
        self.last = now;
    }

    fn lost_since(&self, since: Instant) -> Duration {
        self.gaps.iter().map(|(from, to)| to.saturating_duration_since(since.max(*from))).sum()
    }
}

pub(crate) fn lost_since(since: tokio::time::Instant) -> Duration {
    let mut pulse = locked(&PULSE);
    // On waking, the caller may well run before the thread that beats.
    pulse.beat(Instant::now());
    pulse.lost_since(since.into_std())
}

pub(crate) fn elapsed(since: tokio::time::Instant) -> Duration {
    let elapsed = since.elapsed();
    elapsed.saturating_sub(lost_since(since))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_gaps_are_lost_and_only_from_the_given_time() {
        let began = Instant::now();
        let at = |second| began + Duration::from_secs(second);
        let mut pulse = Pulse { last: began, gaps: Vec::new() };
        for second in [2, 4, 64, 65, 75] {
            pulse.beat(at(second));
        }
        assert_eq!([0, 34, 65, 75].map(|second| pulse.lost_since(at(second)).as_secs()), [70, 40, 10, 0]);
    }
}
