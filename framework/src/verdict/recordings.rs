//! Verdicts on streams recorded from the real cluster by `scripts/record-streams`.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rstest::rstest;
use serde_json::Value;

use super::stuck::{self, Needs};
use super::{Verdict, job, lifecycle};
use crate::ErrorKind;
use crate::timeline::{JOB, POD, Timeline, Via};

fn stream(case: &str, resource: &str) -> Vec<Value> {
    let path = format!("{}/tests/streams/{case}.{resource}.jsonl", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Plays both streams, each in its own order, and checks at every step that no verdict is wrong.
fn replay(case: &str, streams: &[Vec<Value>; 2], takes_job: &[bool], completes: bool) -> lifecycle::History {
    let (mut jobs, mut pods, mut timeline) = (streams[0].iter(), streams[1].iter(), Timeline::default());
    let mut was_decided = false;
    for takes_job in takes_job {
        let (kind, event) =
            if *takes_job { (&JOB, jobs.next().unwrap()) } else { (&POD, pods.next().unwrap()) };
        let via = if event["type"] == "DELETED" { Via::Deletion } else { Via::Change };
        timeline.record(kind, event["object"].clone(), via, Duration::ZERO);
        let Some(record) = timeline.named(&JOB, case) else { continue };
        let verdicts =
            [job::completed(record), job::failed(record)].map(|it| it.unless_deleted(&timeline, record));
        let (right, wrong) = (&verdicts[usize::from(!completes)], &verdicts[usize::from(completes)]);
        assert!(
            matches!(wrong, Verdict::Pending | Verdict::Never(ErrorKind::Failed | ErrorKind::Completed, _)),
            "{wrong:?}"
        );
        assert!(*right == Verdict::Met(()) || (*right == Verdict::Pending && !was_decided), "{right:?}");
        assert_eq!(stuck::obstacle(&timeline, record, Needs::Start), None);
        was_decided = *right == Verdict::Met(());
    }
    assert!(was_decided);
    lifecycle::history(&timeline, timeline.named(&JOB, case).unwrap())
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
fn do_not_depend_on_how_the_streams_interleave(
    #[case] case: &str,
    #[case] completes: bool,
    #[case] exit_codes: &[i32],
) {
    let streams = [stream(case, "jobs"), stream(case, "pods")];
    let jobs_first = [vec![true; streams[0].len()], vec![false; streams[1].len()]].concat();
    let expected = replay(case, &streams, &jobs_first, completes);
    assert_eq!(expected.exit_codes, exit_codes);
    let pods_first: Vec<_> = jobs_first.iter().rev().copied().collect();
    assert_eq!(replay(case, &streams, &pods_first, completes), expected);

    let config =
        Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let agrees = |order: Vec<bool>| {
        prop_assert_eq!(&replay(case, &streams, &order, completes), &expected);
        Ok(())
    };
    TestRunner::new(config).run(&Just(jobs_first).prop_shuffle(), agrees).unwrap();
}
