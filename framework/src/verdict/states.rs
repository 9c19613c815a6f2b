//! Questions put to every state of an object in turn: `until`, `condition` and `stays`.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;

use super::Verdict;
use crate::timeline::{Dropped, Kind, Record, RecordId, Timeline};
use crate::{ErrorKind, Result};

pub(crate) type Check<'a, T> = dyn FnMut(&Value) -> Result<T> + Send + 'a;

/// Looks for one state, from the current one on.
pub(crate) struct Until {
    next: usize,
    has_skipped: bool,
}

impl Until {
    /// If the object does not exist yet, its first state is still to come.
    pub fn starting_at(record: Option<&Record>) -> Self {
        // The last state of a deleted object is no longer so, unless it is a verdict.
        let current = |it: &Record| it.state_count() - usize::from(it.exists() || it.finished().is_some());
        Self { next: record.map_or(0, current), has_skipped: false }
    }

    pub fn judge<T>(&mut self, record: &Record, check: &mut Check<'_, Option<T>>) -> Verdict<Result<T>> {
        for state in record.states(std::mem::replace(&mut self.next, record.state_count())) {
            match state.map(|(_, state)| check(&state).transpose()) {
                Ok(Some(outcome)) => return Verdict::Met(outcome),
                Ok(None) => {}
                Err(Dropped) => self.has_skipped = true,
            }
        }
        if self.has_skipped { Verdict::states_dropped() } else { Verdict::Pending }
    }
}

/// Checks every state of some objects for a stretch of time.
pub(crate) struct Stays {
    /// For each object, how many of its states need no more checking.
    checked: HashMap<RecordId, usize>,
    is_selection: bool,
    from: Duration,
    end: Duration,
}

impl Stays {
    pub fn begin(
        records: &[&Record],
        is_selection: bool,
        now: Duration,
        duration: Duration,
    ) -> Verdict<Self> {
        if is_selection && !records.iter().any(|record| record.exists()) {
            return Verdict::never(ErrorKind::NeverSeen, "do not exist");
        } else if records.is_empty() {
            return Verdict::never_seen();
        }
        let checked = records.iter().map(|it| (it.id, it.state_count() - usize::from(it.exists()))).collect();
        let end = now.saturating_add(duration.min(Duration::from_hours(24 * 365)));
        Verdict::Met(Self { checked, is_selection, from: now, end })
    }

    pub fn judge(
        &mut self,
        timeline: &Timeline,
        kind: &Kind,
        records: &[&Record],
        holds: &mut Check<'_, bool>,
        now: Duration,
    ) -> Verdict<Result> {
        for record in records {
            for state in record.states(self.checked.insert(record.id, record.state_count()).unwrap_or(0)) {
                match state.map(|(_, state)| holds(&state)) {
                    Ok(Ok(true)) => {}
                    Ok(Ok(false)) => return Verdict::never(ErrorKind::Mismatch, "broke the predicate"),
                    Ok(Err(error)) => return Verdict::Met(Err(error)),
                    Err(Dropped) => return Verdict::states_dropped(),
                }
            }
            if !record.exists() && !self.is_selection {
                return Verdict::Pending.unless_deleted(timeline, record);
            }
        }
        if timeline.gap_since(kind, self.from).is_some() {
            Verdict::never(ErrorKind::Unknown, "had unknown states during a gap in the recording")
        } else if now < self.end {
            Verdict::PendingUntil(self.end)
        } else if records.iter().all(|record| was_cut_short(record)) {
            Verdict::never(ErrorKind::Deleted, "were all deleted, or left the selection,")
        } else {
            Verdict::Met(Ok(()))
        }
    }
}

/// A pod that is deleted gets a final phase too, so only one that came before the deletion counts as an end.
fn was_cut_short(record: &Record) -> bool {
    !record.exists() && !record.finished().is_some_and(|end| record.was_undeleted_at(end))
}
