//! A namespace's changes and logs as they happen.

use std::collections::HashMap;

use crate::base::text;
use crate::explain;
use crate::timeline::{EVENT, Event, Record, RecordId, Timeline};

pub(super) enum Update {
    State { object: String, summary: String },
    Log { source: String, line: String },
    Warning { object: String, message: String },
}

/// How far a timeline has been read.
#[derive(Default)]
pub(super) struct Cursor {
    /// For each record, how many states were seen, and the last summary.
    states: HashMap<RecordId, (usize, String)>,
    /// For each attempt, how many bytes were read; `None` once all are.
    logs: HashMap<(RecordId, usize), Option<usize>>,
}

impl Cursor {
    /// What is new. With `is_last`, unfinished lines too.
    pub fn advance(&mut self, timeline: &Timeline, is_last: bool) -> Vec<Update> {
        let mut updates = Vec::new();
        for record in timeline.records() {
            self.read_logs(record, is_last, &mut updates);
            let (seen, summary) = self.states.entry(record.id).or_default();
            let states = record.state_count() + usize::from(!record.exists());
            let earlier = std::mem::replace(seen, states);
            if record.kind == EVENT {
                let event = Event(record);
                // A CronJob says that of each Job that is triggered.
                let is_expected = event.reason() == "UnexpectedJob";
                if earlier == 0 && !is_expected && explain::is_noteworthy(event) {
                    let message = text::line(&format!("{}: {}", event.reason(), event.message()));
                    updates.push(Update::Warning { object: text::line(&event.subject()), message });
                }
            } else if earlier != states {
                let now = text::line(&explain::state(record));
                if std::mem::replace(summary, now.clone()) != now {
                    updates.push(Update::State { object: text::line(&record.label()), summary: now });
                }
            }
        }
        updates
    }

    fn read_logs(&mut self, pod: &Record, is_last: bool, updates: &mut Vec<Update>) {
        for (index, attempt) in pod.attempts.iter().enumerate() {
            let position = self.logs.entry((pod.id, index)).or_insert(Some(0));
            let Some(offset) = *position else { continue };
            let news = if is_last || attempt.log.has_ended() {
                *position = None;
                attempt.log.text_from(offset)
            } else {
                let bytes = attempt.log.settled_lines(offset);
                *position = Some(offset + bytes.len());
                String::from_utf8_lossy(bytes).into_owned()
            };
            let source = || format!("{}/{}", pod.name, attempt.container);
            updates
                .extend(news.lines().map(|line| Update::Log { source: source(), line: text::quoted(line) }));
        }
    }
}
