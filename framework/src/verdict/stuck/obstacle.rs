use std::time::Duration;

use crate::base::error::Advice;
use crate::base::text;
use crate::timeline::{Event, Fields, Kind, Record, SECRET};
use crate::verdict::patience;

const EARLIEST_RETRY: Duration = Duration::from_secs(10);
/// By then its Event must have been lost.
const LATEST_RETRY: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Obstacle {
    /// Such as `pod a, container b`.
    pub place: String,
    /// Of the object at that place.
    pub uid: String,
    pub reason: String,
    pub message: String,
    /// When kindtest first saw it.
    pub since: Duration,
    /// The server's time from which it can have stood, for a process that did not see it arise.
    pub not_before: String,
    pub can_heal: bool,
    /// The kubelet has failed only once, and is going to try again.
    pub awaits_retry: bool,
    pub advice: Advice,
}

impl Obstacle {
    pub fn new(at: &Record, reason: &str, message: &str, since: Duration, advice: impl Into<Advice>) -> Self {
        Self {
            place: at.label(),
            uid: at.uid.clone(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            since,
            not_before: at.latest["metadata"]["creationTimestamp"].text().to_owned(),
            can_heal: true,
            awaits_retry: false,
            advice: advice.into(),
        }
    }

    pub(super) fn in_container(self, name: &str) -> Self {
        Self { place: format!("{}, {}", self.place, text::name("container", name)), ..self }
    }

    /// Dates it by the first Event that tells of it.
    pub(super) fn dated_by(self, event: Option<Event<'_>>) -> Self {
        Self { not_before: event.map_or("", Event::first_timestamp).to_owned(), ..self }
    }

    /// The one that makes a workload stuck soonest.
    pub fn first(obstacles: impl IntoIterator<Item = Self>) -> Option<Self> {
        obstacles.into_iter().min_by_key(|obstacle| (obstacle.can_heal, obstacle.since))
    }

    /// As [`patience::left`], unless it cannot heal.
    pub fn patience_left(&self, patience: Option<Duration>, age: Duration) -> Option<Duration> {
        // A shorter patience asks for an answer before any retry.
        let is_extended = |patience: &Duration| self.awaits_retry && *patience >= EARLIEST_RETRY;
        let patience = patience.filter(is_extended).map(|patience| patience.max(LATEST_RETRY)).or(patience);
        if self.can_heal { patience::left(patience, age) } else { Some(Duration::ZERO) }
    }

    /// The key whose absence is the cause, with the kind and the name of its object.
    pub fn missing_key(&self) -> Option<(&str, &str, &str)> {
        let of_volume =
            || Some(self.message.split_once("references non-existent ")?.1.split_once(" key: ")?.1);
        let (key, object) =
            self.message.strip_prefix("couldn't find key ").or_else(of_volume)?.split_once(" in ")?;
        let (kind, path) = object.split_once(' ')?;
        Some((key, kind, path.split_once('/')?.1))
    }

    /// The object whose absence is the cause. Kubernetes retries with a growing delay, so its
    /// complaint can outlast the absence.
    pub fn missing(&self) -> Option<(Kind, &str)> {
        if let Some((_, kind, name)) = self.missing_key() {
            return Some((Kind::new("v1", kind), name));
        }
        let (before, name) = self.message.strip_suffix("\" not found")?.rsplit_once(" \"")?;
        // A kubelet that reads rather than watches them passes on the API server's plural.
        let kind = match before.rsplit(' ').next()?.trim_end_matches('s') {
            "secret" => SECRET.clone(),
            "configmap" => Kind::known("v1", "ConfigMap"),
            "serviceaccount" => Kind::known("v1", "ServiceAccount"),
            _ => return None,
        };
        Some((kind, name))
    }
}
