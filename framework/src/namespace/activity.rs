//! A namespace's changes and logs as they happen, for programs that show progress.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::test_namespace::TestNamespace;
use crate::base::text;
use crate::recorder::Recorder;
use crate::timeline::{EVENT, Event, Record, RecordId, Timeline};
use crate::{Context, explain};

/// Something that happened in a namespace. All text is safe to print to a terminal.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(update: kindtest::Update) -> kindtest::Result {
/// if let kindtest::Update::Log { source, line, .. } = update {
///     println!("{source} | {line}");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
#[doc(hidden)]
pub enum Update {
    /// An object's [summary](crate::Handle::summary) changed.
    #[non_exhaustive]
    State {
        /// Such as `job migrate`.
        object: String,
        /// Such as `1/4 succeeded, 2 active`.
        summary: String,
    },
    /// A container printed a line.
    #[non_exhaustive]
    Log {
        /// Such as `migrate-jcfgt/main`.
        source: String,
        /// Without its line ending.
        line: String,
    },
    /// Kubernetes published a Warning, or preempted or evicted a pod.
    #[non_exhaustive]
    Warning {
        /// Such as `pod migrate-jcfgt`.
        object: String,
        /// Its reason and message.
        message: String,
    },
}

/// Reads a namespace's [`Update`]s, from its start. From [`TestNamespace::activity`].
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// let mut activity = ns.activity();
/// println!("{:?}", activity.next().await);
/// # Ok(()) }
/// ```
#[doc(hidden)]
pub struct Activity {
    recorder: Arc<Recorder>,
    cursor: Cursor,
}

#[derive(Default)]
struct Cursor {
    /// For each record, how many states were seen, and the last summary.
    states: HashMap<RecordId, (usize, String)>,
    /// For each attempt, how many bytes were read; `None` once all are.
    logs: HashMap<(RecordId, usize), Option<usize>>,
}

impl TestNamespace {
    /// Its changes and logs, as they happen.
    #[must_use]
    #[doc(hidden)]
    pub fn activity(&self) -> Activity {
        Activity { recorder: self.environment.test.recorder.clone(), cursor: Cursor::default() }
    }
}

impl Activity {
    /// Waits for at least one update. Cancelling it loses none.
    pub async fn next(&mut self) -> Vec<Update> {
        let Self { recorder, cursor } = self;
        let news = |timeline: &Timeline| {
            Some(recorder.secrets.within(|| cursor.advance(timeline, false)))
                .filter(|updates| !updates.is_empty())
        };
        recorder.until_some(&Context::new(), "activity", news).await.unwrap_or_default()
    }

    /// All that has not been read yet, unfinished lines too.
    #[must_use]
    pub fn finish(mut self) -> Vec<Update> {
        self.recorder.secrets.within(|| self.cursor.advance(&self.recorder.timeline(), true))
    }
}

impl Cursor {
    fn advance(&mut self, timeline: &Timeline, is_last: bool) -> Vec<Update> {
        let mut updates = Vec::new();
        for record in timeline.records() {
            self.read_logs(record, is_last, &mut updates);
            let (seen, summary) = self.states.entry(record.id).or_default();
            let states = record.state_count() + usize::from(!record.exists());
            let earlier = std::mem::replace(seen, states);
            if record.kind == EVENT {
                let event = Event(record);
                if earlier == 0 && explain::is_noteworthy(event) {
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

impl fmt::Debug for Activity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Activity({})", self.recorder.namespace)
    }
}
