//! Every case of `fixtures/` gets the verdict of its `expected.tsv`, and a message that a snapshot pins.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rstest::rstest;

use super::observer::Replay;
use super::stream::Stream;
use super::table::{self, Row};
use crate::base::names;
use crate::kinds::job::{self, JOB};
use crate::run::goals::Goals;
use crate::timeline::{Object, Record};
use crate::verdict::{Verdict, lifecycle};
use crate::{ErrorKind, Finding, Outcome, kinds};

const LAG: Duration = Duration::from_millis(900);

fn expected(name: &str) -> Row {
    let rows =
        |folder| table::rows(&PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../fixtures").join(folder));
    ["cases", "applications"]
        .into_iter()
        .flat_map(rows)
        .find(|row| names::slug(&row.command, 200) == name)
        .unwrap()
}

/// The verdicts of a run whose workloads do what the stream says, by their subjects.
async fn judge(stream: &Stream, hold: Option<Duration>) -> Vec<Finding> {
    let replay = Replay::new(stream, hold.unwrap_or_default());
    let is_applied = |record: &&Record| record.controller().is_none_or(|owner| owner["kind"] == "CronJob");
    let applied = replay.whole.records().iter().filter(is_applied);
    let workloads: Vec<_> =
        applied.filter(|record| kinds::goal(record).is_some()).map(|record| record.id).collect();

    let (collector, began) = (Arc::default(), tokio::time::Instant::now());
    let goals = Goals::new(&collector);
    drop(goals.await_all(&replay, &workloads).await);
    goals.await_together(&replay).await;
    goals.judge_ready(&replay, began, hold, crate::verdict::liveness::Probes::Run).await;

    let mut findings: Vec<_> = collector.findings().all().cloned().collect();
    findings.sort_by(|one, other| one.subject().cmp(other.subject()));
    findings
}

#[rstest]
#[tokio::test(start_paused = true)]
async fn a_case(#[files("tests/streams/*.jsonl")] path: PathBuf) {
    let name = path.file_stem().unwrap().to_str().unwrap();
    let (stream, row) = (Stream::read(name), expected(name));
    let hold = row.command.contains("--hold").then_some(Duration::from_secs(30));
    let findings = judge(&stream, hold).await;
    let text = findings.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n");
    assert_eq!(findings.iter().all(|finding| finding.outcome() == Outcome::Passed), row.code == 0, "{text}");
    // A passing run is known by its logs and by what it has not judged, which other steps tell.
    if row.code != 0 {
        row.assert_texts(&text);
    }
    insta::with_settings!({omit_expression => true, prepend_module_to_snapshot => false}, { insta::assert_snapshot!(name, text) });

    let kinds = |findings: &[Finding]| -> Vec<_> {
        findings
            .iter()
            .map(|finding| (finding.subject().to_owned(), finding.error().map(|error| error.kind())))
            .collect()
    };
    for seed in 0..4 {
        assert_eq!(
            kinds(&judge(&stream.clone().lagging(seed, LAG), hold).await),
            kinds(&findings),
            "seed {seed}"
        );
    }
}

#[rstest]
#[case("succeeds", true, &[0])]
#[case("fails", false, &[3])]
#[case("retry-then-succeeds", true, &[1, 0])]
#[case("on-failure-recovers", true, &[1, 0])]
#[case("ttl-zero-fails", false, &[3])]
#[case("success-policy", true, &[0, 137, 137])]
#[case("more-completions-than-parallelism", true, &[0, 0, 0, 0])]
#[case("init-container-fails", false, &[4])]
fn a_jobs_past_does_not_depend_on_how_the_watches_interleave(
    #[case] name: &str,
    #[case] completes: bool,
    #[case] exit_codes: &[i32],
) {
    let history = |stream: &Stream| {
        let timeline = stream.played().timeline;
        let job = timeline.named(&JOB, name).unwrap();
        let [right, wrong] =
            if completes { [job::completed(), job::failed()] } else { [job::failed(), job::completed()] };
        assert_eq!((right.judge)(&timeline, job, Duration::ZERO), Verdict::Met(()));
        assert!(matches!(
            (wrong.judge)(&timeline, job, Duration::ZERO),
            Verdict::Never(ErrorKind::Failed | ErrorKind::Completed, _)
        ));
        lifecycle::history(&timeline, job, &[job], &kinds::indexed_pods(&timeline, job))
    };
    let stream = Stream::read(name);
    let in_order = history(&stream);
    assert_eq!(in_order.exit_codes, exit_codes);
    for seed in 0..24 {
        assert_eq!(history(&stream.clone().lagging(seed, stream.end())), in_order, "seed {seed}");
    }
}
