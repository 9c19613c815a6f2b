use std::time::Duration;

use serde_json::Value;

use super::{Fields, Kind, Moment, Record};

/// A recorded Kubernetes Event.
#[derive(Clone, Copy)]
pub(crate) struct Event<'a>(pub &'a Record);

impl<'a> Event<'a> {
    pub fn is_warning(self) -> bool {
        self.0.latest["type"] == "Warning"
    }

    pub fn reason(self) -> &'a str {
        self.0.latest["reason"].text()
    }

    pub fn message(self) -> &'a str {
        self.0.latest["message"].text()
    }

    pub fn count(self) -> u64 {
        self.0.latest["count"].count().max(self.0.latest["series"]["count"].count()).max(1)
    }

    /// The reference to the object that it is about.
    pub fn involved(self) -> &'a Value {
        &self.0.latest["involvedObject"]
    }

    /// That object, such as `pod web-0`.
    pub fn subject(self) -> String {
        Kind::of(self.involved()).label(self.involved()["name"].text())
    }

    pub fn is_about_container(self, name: &str) -> bool {
        self.involved()["fieldPath"].text().ends_with(&format!("{{{name}}}"))
    }

    pub fn first_seen(self) -> Duration {
        self.0.first_seen()
    }

    /// The server's time of its first occurrence.
    pub fn first_timestamp(self) -> &'a str {
        self.0.latest["firstTimestamp"].text()
    }

    pub fn last_seen(self) -> Moment {
        self.0.last_changed()
    }

    /// Orders Events by their latest occurrence, also those that were listed rather than watched.
    pub fn recency(self) -> (u64, Moment) {
        (self.0.version, self.last_seen())
    }
}
