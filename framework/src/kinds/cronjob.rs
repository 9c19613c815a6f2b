//! A CronJob has no goal of its own: each of its Jobs is judged by itself.

use serde_json::{Value, json};

use super::job::JOB;
use super::other::Other;
use super::{Entry, Labels, Pods, Rules};
use crate::timeline::{Event, Fields, Kind, Object, Record, Stage, Timeline};
use crate::verdict::goal::Aim;
use crate::verdict::pending::Cause;

pub(crate) static CRONJOB: Kind = Kind::known("batch/v1", "CronJob");
pub(super) static ENTRY: Entry = Entry { kind: &CRONJOB, plural: "cronjobs", rules: &CronJob };

/// kubectl marks a Job that it makes from a CronJob in the same way.
const MANUAL: (&str, &str) = ("cronjob.kubernetes.io/instantiate", "manual");

struct CronJob;

impl Rules for CronJob {
    fn pods_are(&self) -> Pods {
        Pods::Through(&JOB)
    }

    fn selector(&self, cronjob: &Value, dependent: &Kind) -> Labels {
        let job = &cronjob["spec"]["jobTemplate"];
        let template = if *dependent == JOB { job } else { &job["spec"]["template"] };
        template["metadata"]["labels"].pairs()
    }

    fn trigger(&self, cronjob: &Value) -> Option<Value> {
        let template = &cronjob["spec"]["jobTemplate"];
        let mut annotations = template["metadata"]["annotations"].pairs();
        annotations.insert(MANUAL.0.to_owned(), MANUAL.1.to_owned());
        let owner = json!({
            "apiVersion": CRONJOB.api_version, "kind": CRONJOB.name,
            "name": cronjob.name(), "uid": cronjob.uid(), "controller": true,
        });
        // A CronJob's name has 52 characters at most, which leaves room for this and an index.
        let metadata = json!({
            "generateName": format!("{}-", cronjob.name()), "ownerReferences": [owner],
            "labels": template["metadata"]["labels"].pairs(), "annotations": annotations,
        });
        Some(
            json!({"apiVersion": JOB.api_version, "kind": JOB.name, "metadata": metadata, "spec": template["spec"]}),
        )
    }

    fn wants_more_pods(&self, timeline: &Timeline, cronjob: &Record, aim: Aim) -> bool {
        Other.wants_more_pods(timeline, cronjob, aim)
    }

    fn why_pending(&self, _: &Timeline, cronjob: &Record) -> Option<Cause> {
        let spec = &cronjob.latest["spec"];
        Some(if spec["suspend"] == true {
            Cause::at_rest("it is suspended", "resume it")
        } else {
            Cause::new(
                format!("it runs on the schedule {}", spec["schedule"]),
                "wait for as long as that takes, or run it now with `trigger()`",
            )
        })
    }

    fn possible_stages(&self) -> &'static [Stage] {
        &[Stage::Resumed, Stage::Suspended]
    }

    fn shows(&self, cronjob: &Record, _: Stage) -> bool {
        cronjob.latest["spec"]["suspend"] == true
    }

    fn summary(&self, cronjob: &Record) -> Vec<String> {
        let mut parts = vec![format!("{} active", cronjob.latest["status"]["active"].items().len())];
        parts.extend(self.shows(cronjob, Stage::Suspended).then(|| "suspended".to_owned()));
        parts
    }

    fn is_news(&self, warning: Event<'_>) -> bool {
        // The controller says this of every Job that was triggered.
        warning.reason() != "UnexpectedJob"
    }
}

/// The Jobs that its schedule has started, oldest first.
pub(crate) fn scheduled_jobs<'a>(
    timeline: &'a Timeline,
    cronjob: &Record,
) -> impl Iterator<Item = &'a Record> {
    timeline
        .dependents(&cronjob.uid)
        .filter(|job| job.kind == JOB && job.annotation(MANUAL.0) != Some(MANUAL.1))
}
