use super::{Fields, Moment, Record};

/// A recorded Kubernetes Event.
#[derive(Clone, Copy)]
pub(crate) struct Note<'a>(pub &'a Record);

impl<'a> Note<'a> {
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

    pub fn subject(self) -> String {
        let subject = &self.0.latest["involvedObject"];
        format!("{} {}", subject["kind"].text().to_lowercase(), subject["name"].text())
    }

    pub fn last(self) -> Moment {
        self.0.history[self.0.history.len() - 1].0
    }
}
