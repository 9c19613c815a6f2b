//! Pure rules that hold for every kind: from a timeline to pending, met or never, and why.

pub(crate) mod autoscaler;
pub(crate) mod condition;
mod constraints;
pub(crate) mod decision;
pub(crate) mod deletion;
pub(crate) mod goal;
pub(crate) mod lifecycle;
pub(crate) mod liveness;
pub(crate) mod logs;
pub(crate) mod matching;
pub(crate) mod patience;
pub(crate) mod pending;
pub(crate) mod pod;
pub(crate) mod quantity;
pub(crate) mod replicas;
pub(crate) mod selection;
pub(crate) mod states;
pub(crate) mod steadiness;
pub(crate) mod stuck;

use std::time::Duration;

use crate::ErrorKind;
use crate::timeline::{Record, Timeline};
use stuck::Obstacle;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict<T = ()> {
    Met(T),
    Pending,
    /// Pending, and worth asking again at that time even if nothing changes.
    PendingUntil(Duration),
    /// With what happened instead, worded to follow the object's name.
    Never(ErrorKind, String),
}

/// How an object has ended, such as a Job that `failed`. That rules out whatever is still open.
pub(crate) type Ending = (ErrorKind, &'static str);

/// How a wait ends, unless its time runs out.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Met,
    Never(ErrorKind, String),
    Stuck(Obstacle),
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

    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Pending | Self::PendingUntil(_))
    }

    /// Pending unless there is a value.
    pub fn on(value: Option<T>) -> Self {
        value.map_or(Self::Pending, Self::Met)
    }

    pub fn never_seen() -> Self {
        Self::never(ErrorKind::NeverSeen, "was never seen")
    }

    pub fn states_dropped() -> Self {
        Self::never(ErrorKind::Unknown, "had states that were dropped to stay within KINDTEST_MEMORY")
    }

    pub fn map<U>(self, with: impl FnOnce(T) -> U) -> Verdict<U> {
        match self {
            Self::Met(value) => Verdict::Met(with(value)),
            Self::Pending => Verdict::Pending,
            Self::PendingUntil(time) => Verdict::PendingUntil(time),
            Self::Never(kind, happened) => Verdict::Never(kind, happened),
        }
    }

    pub fn unless_ended(self, ending: Option<Ending>) -> Self {
        match (self, ending) {
            (Self::Pending, Some((kind, happened))) => Self::never(kind, happened),
            (verdict, _) => verdict,
        }
    }

    /// An object that is gone can settle nothing that is still open.
    pub fn unless_deleted(self, timeline: &Timeline, record: &Record) -> Self {
        match deletion::ending(timeline, record) {
            Some((kind, happened)) if self.is_pending() => Self::never(kind, happened),
            _ => self,
        }
    }
}
