//! Pure functions from a timeline to pending, met or can never be met, and why.

pub(crate) mod condition;
pub(crate) mod job;
pub(crate) mod lifecycle;
pub(crate) mod pod;
pub(crate) mod statefulset;
pub(crate) mod stuck;

use std::time::Duration;

use crate::ErrorKind;
use crate::timeline::{Record, Timeline};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict<T = ()> {
    Met(T),
    Pending,
    /// Pending, and worth asking again at that time even if nothing changes.
    PendingUntil(Duration),
    /// With what happened instead, worded to follow the object's name.
    Never(ErrorKind, String),
}

impl Verdict {
    pub fn when(met: bool) -> Self {
        if met { Self::Met(()) } else { Self::Pending }
    }

    /// Met when all are. One that can never be met decides.
    pub fn all(verdicts: impl IntoIterator<Item = Self>) -> Self {
        verdicts.into_iter().fold(Self::Met(()), |so_far, next| match (so_far, next) {
            (never @ Self::Never(..), _) | (_, never @ Self::Never(..)) => never,
            (Self::Pending, _) | (_, Self::Pending) => Self::Pending,
            (Self::PendingUntil(one), Self::PendingUntil(other)) => Self::PendingUntil(one.max(other)),
            (Self::Met(()), other) | (other, Self::Met(())) => other,
        })
    }
}

impl<T> Verdict<T> {
    pub fn never(kind: ErrorKind, happened: &str) -> Self {
        Self::Never(kind, happened.to_owned())
    }

    pub fn map<U>(self, with: impl FnOnce(T) -> U) -> Verdict<U> {
        match self {
            Self::Met(value) => Verdict::Met(with(value)),
            Self::Pending => Verdict::Pending,
            Self::PendingUntil(time) => Verdict::PendingUntil(time),
            Self::Never(kind, happened) => Verdict::Never(kind, happened),
        }
    }

    /// An object that is gone can settle nothing that is still open.
    pub fn unless_deleted(self, timeline: &Timeline, record: &Record) -> Self {
        if record.exists() || !matches!(self, Self::Pending | Self::PendingUntil(_)) {
            return self;
        }
        if record.missed_end {
            Self::never(
                ErrorKind::Unknown,
                "has an unknown outcome: it was deleted during a gap in the recording",
            )
        } else if timeline.named(&record.kind, &record.name).is_some_and(|newest| newest.id != record.id) {
            Self::never(ErrorKind::Deleted, "was replaced by another of the same name")
        } else {
            Self::never(ErrorKind::Deleted, "was deleted")
        }
    }
}

#[cfg(test)]
mod recordings;
