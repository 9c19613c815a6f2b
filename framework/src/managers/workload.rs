//! What Jobs, pods and StatefulSets have in common.

use std::fmt;
use std::sync::atomic::Ordering;
use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;

use super::ask::Answer;
use super::{Goal, Handle, SETTLING, Subject};
use crate::explain::{self, text};
use crate::recorder::Recorder;
use crate::timeline::{Attempt, JOB, POD, Record, RecordId, Timeline};
use crate::verdict::stuck::Needs;
use crate::verdict::{Verdict, job, lifecycle, pod, statefulset};
use crate::wait::Terms;
use crate::{Context, Error, ErrorKind, Result, Wait};

/// The kinds that run containers: `Job`, `Pod` and `StatefulSet`.
pub trait Workload: sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
}

impl sealed::Sealed for Job {}
impl sealed::Sealed for Pod {}
impl sealed::Sealed for StatefulSet {}
impl Workload for Job {}
impl Workload for Pod {}
impl Workload for StatefulSet {}

/// Why a workload failed or is stuck, for a test that expects it to. `Display` gives the evidence.
#[derive(Clone, Debug)]
pub struct Failure {
    reason: String,
    message: String,
    exit_codes: Vec<i32>,
    evidence: Vec<String>,
}

impl Failure {
    /// Kubernetes' reason, such as `BackoffLimitExceeded`, `OOMKilled` or `FailedMount`.
    #[must_use]
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Kubernetes' message, which may be empty.
    #[must_use]
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The exit codes so far, in the order of [`Lifecycle::exit_codes`](crate::Lifecycle::exit_codes).
    #[must_use]
    pub fn exit_codes(&self) -> &[i32] {
        &self.exit_codes
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.evidence.join("\n"))
    }
}

impl<K: Workload> Handle<K> {
    /// What its containers have printed, deleted pods and earlier attempts included, oldest first.
    ///
    /// Bytes that are not UTF-8 are replaced. Of an attempt that prints over 1 MiB, head and tail
    /// are kept and the cut is marked. A log that was lost is an [`ErrorKind::Unknown`].
    #[track_caller]
    pub fn logs(&self) -> Wait<String> {
        self.wait(async |subject, terms| {
            // A second read so soon after the first can wait 0.1 s for the API server's cache.
            if !subject.is_settled.load(Ordering::Relaxed) {
                subject.read(&terms, Goal::present("to have logs").of_pods(), |_, _| ()).await?;
            }
            Ok(join(subject.logs(&terms, &|_, _| true).await?))
        })
    }

    /// Waits until one of its containers has printed a line that contains `text`, and returns the line.
    #[track_caller]
    pub fn log_line(&self, text: &str) -> Wait<String> {
        let text = text.to_owned();
        self.wait(async move |subject, terms| subject.log_line(&terms, &text).await)
    }

    /// Waits until it is stuck, with the usual patience. Fails if it finishes or becomes ready.
    #[track_caller]
    pub fn stuck(&self) -> Wait<Failure> {
        self.wait(async |subject, terms| subject.stuck(&terms).await)
    }
}

pub(super) fn join(logs: Vec<String>) -> String {
    logs.into_iter().fold(String::new(), |mut all, log| {
        if !all.is_empty() && !all.ends_with('\n') {
            all.push('\n');
        }
        all + &log
    })
}

fn unfinished<T>(workload: &Record) -> Verdict<T> {
    match &workload.kind {
        kind if *kind == JOB => job::unfinished(&workload.latest),
        kind if *kind == POD => pod::unfinished(workload),
        _ => Verdict::Pending,
    }
}

impl Subject {
    pub(super) async fn failure(&self, terms: &Terms, reason: &str, message: &str) -> Result<Failure> {
        let evidence = self.evidence(&terms.context.overtime(SETTLING)).await;
        let exit_codes = self.read(terms, Goal::past("to exist"), lifecycle::exit_codes).await?;
        let evidence = evidence.iter().map(|line| text::line(line)).collect();
        Ok(Failure { reason: reason.to_owned(), message: text::line(message), exit_codes, evidence })
    }

    async fn stuck(&self, terms: &Terms) -> Result<Failure> {
        let goal = Goal::present("to be stuck").of_pods();
        let mut judge = |timeline: &Timeline, now| {
            let Some(record) = self.record(timeline) else { return Verdict::Pending };
            let ready = match &record.kind {
                kind if *kind == JOB => Verdict::Pending,
                kind if *kind == POD => pod::ready(record, now),
                _ => statefulset::ready(timeline, record, now),
            };
            match ready {
                Verdict::Met(()) => Verdict::never(ErrorKind::Mismatch, "became ready"),
                Verdict::Pending => unfinished(record),
                other => other,
            }
            .unless_deleted(timeline, record)
        };
        let goal = goal.needing(if self.kind == JOB { Needs::Start } else { Needs::Readiness });
        match self.answer(terms, &goal, &mut judge).await? {
            Answer::Stuck(obstacle) => {
                let mut failure = self.failure(terms, &obstacle.reason, &obstacle.message).await?;
                failure.evidence.insert(0, text::line(&explain::obstacle(&obstacle)));
                Ok(failure)
            }
            answer => Err(self.refusal(terms, &goal, answer).await),
        }
    }

    /// The logs of the chosen attempts, complete as of now.
    pub(super) async fn logs(
        &self,
        terms: &Terms,
        chosen: &(dyn Fn(&Record, &Attempt) -> bool + Sync),
    ) -> Result<Vec<String>> {
        let (context, recorder) = (&terms.context, &self.attach(&terms.context).await?.recorder);
        let mut attempts = Vec::new();
        for pod in self.pods(&recorder.timeline()) {
            let indexes = (0..pod.pod.attempts.len()).filter(|index| chosen(pod, &pod.pod.attempts[*index]));
            attempts.extend(indexes.map(|index| (pod.id, index)));
        }
        let mut logs = Vec::new();
        for (pod, index) in attempts {
            let what = format!("the logs of {}", self.label());
            logs.push(context.bound(&what, log_now(recorder, pod, index)).await??);
        }
        Ok(logs)
    }

    pub(super) async fn log_line(&self, terms: &Terms, text: &str) -> Result<String> {
        let judge = |timeline: &Timeline, _| {
            let pods = self.pods(timeline);
            let logs = || pods.iter().flat_map(|pod| &pod.pod.attempts).map(|attempt| &attempt.log);
            for log in logs() {
                let all = log.text();
                let whole = if log.end.is_some() {
                    &all
                } else {
                    all.rsplit_once('\n').map_or("", |(whole, _)| whole)
                };
                if let Some(line) = whole.lines().find(|line| line.contains(text)) {
                    return Verdict::Met(line.to_owned());
                }
            }
            let silent = pods.iter().all(|pod| pod.finished().is_some() || !pod.exists())
                && logs().all(|it| it.end.is_some());
            let Some(workload) = self.workload(timeline).filter(|_| silent) else { return Verdict::Pending };
            match unfinished(workload).unless_deleted(timeline, workload) {
                Verdict::Never(..) if logs().any(|log| log.is_cut() || log.end != Some(Ok(()))) => {
                    Verdict::never(ErrorKind::Unknown, "ended with part of its log unknown")
                }
                verdict => verdict,
            }
        };
        self.ask_surely(terms, Goal::present(format!("to print {text:?}")).needing(Needs::Readiness), judge)
            .await
    }
}

/// The log of an attempt that has ended, once it is in; of one that runs, as it stands.
async fn log_now(recorder: &Recorder, pod: RecordId, index: usize) -> Result<String> {
    let look = |timeline: &Timeline| {
        let (pod, attempt) = (timeline.get(pod), &timeline.get(pod).pod.attempts[index]);
        let never_ran = attempt.exit.as_ref().is_some_and(|exit| exit.reason == "StartError");
        match &attempt.log.end {
            Some(Err(why)) if !never_ran => {
                let message =
                    format!("the log of {} is not known in full: {why}", explain::attempt_name(pod, attempt));
                Some(Some(Err(Error::new(ErrorKind::Unknown, message))))
            }
            Some(_) => Some(Some(Ok(attempt.log.text()))),
            None => (pod.exists() && attempt.exit.is_none()).then_some(None),
        }
    };
    loop {
        if let Some(log) = recorder.until_some(&Context::new(), "a log", look).await? {
            return log;
        } else if let Some(text) = recorder.read_log(pod, index).await {
            return Ok(text);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
