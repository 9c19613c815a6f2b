//! A recorded stream, played into a timeline on a clock of its own.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;

use crate::kinds;
use crate::timeline::{Fields, Kind, LogEnd, Timeline, Via};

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
    pub fn next_change(&self) -> Option<Duration> {
        self.stream.changes.get(self.played).map(|change| change.at)
    }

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
}
