use std::time::Duration;

use crate::base::error::Advice;
use crate::base::text;
use crate::timeline::{Event, Fields, Kind, Record, SECRET};
use crate::verdict::patience;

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
        if self.can_heal { patience::left(patience, age) } else { Some(Duration::ZERO) }
    }

    /// The object whose absence is the cause. Kubernetes retries with a growing delay, so its
    /// complaint can outlast the absence.
    pub fn missing(&self) -> Option<(Kind, &str)> {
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
