//! Whether objects are gone.

use super::{Ending, Verdict};
use crate::ErrorKind;
use crate::timeline::{Object, Record, Timeline};

/// How an object that no longer exists went.
pub(crate) fn ending(timeline: &Timeline, record: &Record) -> Option<Ending> {
    if record.exists() {
        None
    } else if record.missed_end {
        Some((ErrorKind::Unknown, "has an unknown outcome: it was deleted during a gap in the recording"))
    } else if timeline.named(&record.kind, &record.name).is_some_and(|newest| newest.id != record.id) {
        Some((ErrorKind::Deleted, "was replaced by another of the same name"))
    } else {
        Some((ErrorKind::Deleted, "was deleted"))
    }
}

pub(crate) fn all_gone<'a>(records: impl IntoIterator<Item = &'a Record>) -> Verdict {
    Verdict::when(records.into_iter().all(|record| !record.exists()))
}

/// Whether the garbage collector has orphaned its dependents. Finalizers of its own may hold the
/// object for long after that.
pub(crate) fn has_orphaned(record: &Record) -> Verdict {
    let is_orphaning = record.finalizers().any(|finalizer| finalizer == "orphan");
    Verdict::when(!record.exists() || (record.terminating.is_some() && !is_orphaning))
}

/// Whether `dependent` is the owner's now, or was until it was orphaned after the moment `since`.
pub(crate) fn was_owned_until(dependent: &Record, owner: &str, since: u64) -> bool {
    let is_orphaned =
        |uid: &str, ended: Option<u64>| uid == owner && ended.is_some_and(|ended| ended > since);
    dependent.is_owned_by(owner)
        || (dependent.controller().is_none()
            && dependent.owners.iter().any(|it| is_orphaned(&it.uid, it.ended.map(|ended| ended.seq))))
}
