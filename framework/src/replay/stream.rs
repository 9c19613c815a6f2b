//! A recorded stream, played into a timeline on a clock of its own.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Duration;

use serde_json::Value;

use crate::explain::Outcome;
use crate::kinds::judging::Asked;
use crate::kinds::{self, Selected};
use crate::timeline::{Fields, Kind, LogEnd, Record, Timeline, Via};
use crate::verdict::decision::{Decision, Step};
use crate::verdict::goal::Goal;
use crate::verdict::{Answer, Verdict};
use crate::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(15);
/// How long a wait goes on after the last change.
const SILENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
struct Change {
    at: Duration,
    via: Via,
    object: Value,
}

#[derive(Clone)]
pub struct Stream {
    changes: Vec<Change>,
    /// By the runtime's id of each container.
    logs: HashMap<String, String>,
}

pub struct Player {
    stream: Stream,
    played: usize,
    pub timeline: Timeline,
    pub now: Duration,
}

impl Stream {
    pub fn read(name: &str) -> Self {
        let text =
            std::fs::read_to_string(format!("{}/tests/streams/{name}.jsonl", env!("CARGO_MANIFEST_DIR")))
                .unwrap();
        let (mut stream, mut states) =
            (Self { changes: Vec::new(), logs: HashMap::new() }, HashMap::<String, Value>::new());
        for line in text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            if let Some(container) = line["log"].as_str() {
                stream.logs.insert(container.to_owned(), line["text"].text().to_owned());
                continue;
            }
            let state = states.entry(line["uid"].text().to_owned()).or_default();
            json_patch::merge(state, &line["patch"]);
            let via = if line["type"] == "DELETED" { Via::Deletion } else { Via::Change };
            stream.changes.push(Change {
                at: Duration::from_millis(line["at"].count()),
                via,
                object: state.clone(),
            });
        }
        stream
    }

    /// The same changes as they might arrive another time: each kind's watch falls behind by up to `most`,
    /// and keeps its own order.
    pub fn lagging(mut self, seed: u64, most: Duration) -> Self {
        let (mut random, mut latest) = (fastrand::Rng::with_seed(seed), HashMap::new());
        for change in &mut self.changes {
            let (lag, last) = latest
                .entry(Kind::of(&change.object))
                .or_insert_with(|| (most.mul_f64(random.f64()), Duration::ZERO));
            *last = (change.at + lag.mul_f64(random.f64())).max(*last);
            change.at = *last;
        }
        self.changes.sort_by_key(|change| change.at);
        self
    }

    pub fn player(&self) -> Player {
        Player {
            stream: self.clone(),
            played: 0,
            timeline: Timeline::new(kinds::new_stages, usize::MAX),
            now: Duration::ZERO,
        }
    }

    pub fn played(&self) -> Player {
        let mut player = self.player();
        player.play_until(self.end());
        player
    }

    pub fn end(&self) -> Duration {
        self.changes.last().unwrap().at
    }
}

impl Player {
    pub fn play_until(&mut self, time: Duration) {
        while let Some(Change { at, via, object }) =
            self.stream.changes.get(self.played).filter(|it| it.at <= time)
        {
            let id = self.timeline.record(&Kind::of(object), object.clone(), *via, *at);
            for attempt in self.timeline.get_mut(id).attempts.iter_mut().filter(|it| !it.log.has_ended()) {
                if attempt.log.received() == 0 {
                    attempt.log.push(
                        self.stream.logs.get(&attempt.runtime_id).map_or("", String::as_str).as_bytes(),
                    );
                }
                if attempt.exit.is_some() {
                    attempt.log.end = LogEnd::Complete;
                }
            }
            self.played += 1;
        }
        self.now = self.now.max(time);
    }

    /// Plays on until the object's wait has its answer, and words that as a real wait does.
    pub fn wait(
        &mut self,
        object: &Record,
        goal: &Goal,
        mut judge: impl FnMut(&Timeline, &Record, Duration) -> Verdict,
    ) -> Result {
        self.play_until(object.first_seen());
        let (began, deadline) = (self.now, self.stream.end() + SILENCE);
        let mut decision = Decision::new(goal, false, Some(PATIENCE), began);
        let answer = loop {
            let (timeline, record) = (&self.timeline, self.timeline.get(object.id));
            let verdict = judge(timeline, record, self.now).unless_deleted(timeline, record);
            let obstacle = || Selected::object(timeline, Some(record)).obstacle(goal);
            match decision.after(verdict, obstacle, self.now) {
                ControlFlow::Break(Step::End(Answer::Met)) => return Ok(()),
                ControlFlow::Break(Step::End(answer)) => break Some(answer),
                // A stream has nothing but what the watches have told, so a read finds nothing new.
                ControlFlow::Break(Step::Read(_)) => decision.has_read(),
                ControlFlow::Break(Step::LookFor(obstacle)) => break Some(Answer::Stuck(obstacle)),
                ControlFlow::Continue(_) if self.now >= deadline => break None,
                ControlFlow::Continue(wake) => {
                    let next = self.stream.changes.get(self.played).map(|change| change.at);
                    self.play_until(wake.into_iter().chain(next).fold(deadline, Duration::min));
                }
            }
        };
        Err(self.explain(object, goal, answer, self.now.saturating_sub(began)))
    }

    fn explain(&self, object: &Record, goal: &Goal, answer: Option<Answer>, elapsed: Duration) -> Error {
        let selected = Selected::object(&self.timeline, Some(self.timeline.get(object.id)));
        let outcome = Outcome {
            subject: &object.label(),
            kind: &object.kind,
            selected,
            goal,
            elapsed,
            more: Vec::new(),
            operators: crate::explain::Operators::NoneRuns,
        };
        match answer {
            Some(Answer::Never(kind, happened)) => outcome.never(kind, &happened),
            Some(Answer::Stuck(obstacle)) => outcome.stuck(&obstacle),
            _ => outcome.timed_out(),
        }
    }
}

/// One workload of a stream that is being played.
pub struct Replayed<'a>(pub Player, pub &'a Record);

impl Asked for Replayed<'_> {
    async fn ask<T: Send>(
        &mut self,
        goal: Goal,
        mut judge: impl FnMut(&Timeline, &Record, Duration) -> Verdict<T> + Send,
    ) -> Result<T> {
        let mut value = None;
        self.0
            .wait(self.1, &goal, |timeline, it, now| judge(timeline, it, now).map(|met| value = Some(met)))?;
        Ok(value.unwrap())
    }

    async fn flush_pods(&mut self) -> Result {
        Ok(())
    }
}
