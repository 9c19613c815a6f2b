//! A timeline as a folder of files: JSON, YAML, logs and one page.

mod folder;
pub(crate) mod github;

use std::time::{Duration, SystemTime};

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use crate::text::{self, secrets};
use crate::timeline::{self, Attempt, EVENT, Fields, Object as _, Record, Stage, Timeline};
use crate::{explain, kinds, names};
pub(crate) use folder::default_root;

/// Of `report.json`. Fields may be added within a version; none is removed or changes its meaning.
const VERSION: u32 = 1;

/// Times are seconds since `started`.
#[derive(Serialize)]
pub(crate) struct Report {
    version: u32,
    generator: &'static str,
    test: String,
    namespace: String,
    outcome: &'static str,
    started: String,
    duration: f64,
    failures: Vec<Finding>,
    objects: Vec<Object>,
    events: Vec<Event>,
    waits: Vec<WaitEntry>,
    gaps: Vec<GapEntry>,
    programs: Vec<ProgramEntry>,
}

/// One reason why the test failed.
#[derive(Clone, Serialize)]
pub(crate) struct Finding {
    pub message: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Serialize)]
struct Object {
    kind: String,
    name: String,
    namespace: String,
    uid: String,
    owner: Option<String>,
    summary: String,
    phases: Vec<Phase>,
    attempts: Vec<AttemptEntry>,
    file: String,
    #[serde(skip)]
    yaml: String,
}

#[derive(Serialize)]
struct Phase {
    state: &'static str,
    from: f64,
    to: f64,
}

#[derive(Serialize)]
struct AttemptEntry {
    container: String,
    attempt: u64,
    from: f64,
    to: Option<f64>,
    exit_code: Option<i64>,
    summary: String,
    file: String,
    #[serde(skip)]
    log: String,
}

#[derive(Serialize)]
struct Event {
    at: f64,
    warning: bool,
    reason: String,
    message: String,
    count: u64,
    subject: String,
    subject_uid: String,
}

#[derive(Serialize)]
struct WaitEntry {
    text: String,
    location: String,
    from: f64,
    to: Option<f64>,
    met: bool,
}

#[derive(Serialize)]
struct GapEntry {
    kind: String,
    from: f64,
    to: f64,
    cause: &'static str,
}

#[derive(Serialize)]
struct ProgramEntry {
    command: String,
    from: f64,
    to: f64,
    exit_code: Option<i32>,
    file: String,
    #[serde(skip)]
    log: String,
}

fn seconds(time: Duration) -> f64 {
    (time.as_secs_f64() * 1000.0).round() / 1000.0
}

impl From<&crate::Error> for Finding {
    fn from(error: &crate::Error) -> Self {
        let location = error.location();
        Self {
            message: error.to_string(),
            file: location.map(|location| location.file().to_owned()),
            line: location.map(std::panic::Location::line),
        }
    }
}

impl From<&crate::panics::Panic> for Finding {
    fn from(panic: &crate::panics::Panic) -> Self {
        Self { message: panic.describe(), file: panic.file.clone(), line: panic.line }
    }
}

impl Report {
    pub fn new(test: &str, namespace: &str, started: SystemTime, now: Duration, timeline: &Timeline) -> Self {
        let event = |event: timeline::Event<'_>| Event {
            at: seconds(event.first_seen()),
            warning: event.is_warning(),
            reason: text::line(event.reason()),
            message: text::line(event.message()),
            count: event.count(),
            subject: text::line(&event.subject()),
            subject_uid: event.involved()["uid"].text().to_owned(),
        };
        let waits = timeline.waits.iter().map(|wait| WaitEntry {
            text: text::line(&wait.text),
            location: wait.location.clone(),
            from: seconds(wait.from),
            to: wait.to.map(seconds),
            met: wait.is_met,
        });
        let gaps = timeline.gaps.iter().map(|gap| GapEntry {
            kind: gap.kind.name.to_string(),
            from: seconds(gap.from),
            to: seconds(gap.to),
            cause: gap.cause,
        });
        let programs = timeline.programs.iter().enumerate().map(|(index, program)| ProgramEntry {
            command: text::quoted(&program.command),
            from: seconds(program.from),
            to: seconds(program.to),
            exit_code: program.exit_code,
            file: format!("logs/program-{:03}.log", index + 1),
            log: secrets::hide(&program.output.text()).into_owned(),
        });
        let mut report = Self {
            version: VERSION,
            generator: "kindtest",
            test: test.to_owned(),
            namespace: namespace.to_owned(),
            outcome: "passed",
            started: Timestamp::try_from(started).unwrap_or_default().to_string(),
            duration: seconds(now),
            failures: Vec::new(),
            objects: Vec::new(),
            events: timeline.events().map(event).collect(),
            waits: waits.collect(),
            gaps: gaps.collect(),
            programs: programs.collect(),
        };
        report.add_objects(timeline, Duration::ZERO);
        report
    }

    /// Adds the objects of a timeline that began `offset` after this report's. Known ones are skipped.
    pub fn add_objects(&mut self, timeline: &Timeline, offset: Duration) {
        let known: std::collections::HashSet<_> =
            self.objects.iter().map(|object| object.uid.clone()).collect();
        for record in timeline.records().iter().filter(|it| it.kind != EVENT && !known.contains(&it.uid)) {
            let (time, end) = (|at: Duration| seconds(at + offset), self.duration);
            // The number keeps namesakes apart.
            let stem = format!("{:04}-{}", self.objects.len() + 1, names::slug(&record.label(), 100));
            let attempt = |attempt: &Attempt| AttemptEntry {
                container: attempt.container.clone(),
                attempt: attempt.number + 1,
                from: time(attempt.began.at),
                to: attempt.exit.as_ref().map(|exit| time(exit.seen.at)),
                exit_code: attempt.exit.as_ref().map(|exit| exit.code),
                summary: text::line(&explain::ending(attempt)),
                file: format!(
                    "logs/{stem}.{}.{}.log",
                    names::slug(&attempt.container, 63),
                    attempt.number + 1
                ),
                log: secrets::hide(&attempt.log.text()).into_owned(),
            };
            let starts = phases(record);
            let ends = starts
                .iter()
                .skip(1)
                .map(|(_, at)| time(*at))
                .chain([record.deleted.map_or(end, |it| time(it.at))]);
            self.objects.push(Object {
                kind: record.kind.name.to_string(),
                name: record.name.clone(),
                namespace: record.namespace().to_owned(),
                uid: record.uid.clone(),
                owner: record.main_owner().map(str::to_owned),
                summary: text::line(&explain::state(record)),
                phases: starts
                    .iter()
                    .zip(ends)
                    .map(|((phase, from), to)| Phase { state: phase, from: time(*from), to })
                    .collect(),
                attempts: record.attempts.iter().map(attempt).collect(),
                file: format!("objects/{stem}.yaml"),
                yaml: serde_saphyr::to_string(&secrets::redacted(&record.latest)).unwrap_or_default(),
            });
        }
    }

    pub fn conclude(&mut self, failures: Vec<Finding>) {
        self.outcome = if failures.is_empty() { "passed" } else { "failed" };
        self.failures = failures;
    }
}

/// When each of pending, running, succeeded, failed and terminating began.
fn phases(record: &Record) -> Vec<(&'static str, Duration)> {
    let stages = kinds::rules(&record.kind).possible_stages();
    let runs = stages.contains(&Stage::Started) || stages.contains(&Stage::Ready);
    let phase = |stage: Stage| match stage {
        Stage::Created | Stage::Resumed if !runs => Some("present"),
        Stage::Created | Stage::Suspended => Some("pending"),
        Stage::Started | Stage::Resumed => Some("running"),
        Stage::Ready if !stages.contains(&Stage::Started) => Some("running"),
        Stage::Completed => Some("succeeded"),
        Stage::Failed => Some("failed"),
        _ => None,
    };
    // A pod that is deleted while it runs ends as failed, which would blame it for being stopped.
    let before_deletion =
        record.stages.iter().filter(|(_, when)| record.terminating.is_none_or(|it| *when <= it));
    let mut phases: Vec<_> =
        before_deletion.filter_map(|(stage, when)| Some((phase(*stage)?, when.at))).collect();
    phases.extend(record.terminating.map(|when| ("terminating", when.at)));
    phases.dedup_by_key(|(phase, _)| *phase);
    phases
}
