//! Every case of `fixtures/` gets the verdict of its `expected.tsv`, and a message that a snapshot pins.

use std::path::PathBuf;
use std::time::Duration;

use futures::FutureExt;
use rstest::rstest;

use super::stream::{Replayed, Stream};
use crate::base::names;
use crate::kinds::job::{self, JOB};
use crate::kinds::judging;
use crate::timeline::{Object, Record};
use crate::verdict::{Verdict, lifecycle};
use crate::{Error, ErrorKind, Result, Stage, kinds};

const LAG: Duration = Duration::from_millis(900);

/// The columns of the case's row: the command line, the exit code, and texts.
fn expected(name: &str) -> Vec<String> {
    let table = |folder| {
        std::fs::read_to_string(format!("{}/../fixtures/{folder}/expected.tsv", env!("CARGO_MANIFEST_DIR")))
            .unwrap()
    };
    let tables = table("cases") + &table("applications");
    let row = tables.lines().find(|row| names::slug(row.split('\t').next().unwrap(), 200) == name);
    row.unwrap().split('\t').map(str::to_owned).collect()
}

/// Asks each workload for its goal. One that is ready gets the last look at the stream's end, or is held at once.
fn judge(stream: &Stream, holds: bool) -> Vec<(String, Result<Stage>)> {
    let all = stream.played().timeline;
    let is_own = |record: &&Record| record.controller().is_none_or(|owner| owner["kind"] == "CronJob");
    let verdict = |workload: &Record| {
        let (stage, question) = kinds::goal(workload)?;
        let mut player = stream.player();
        let mut outcome = player.wait(workload, &question.goal, question.judge);
        if stage == Stage::Ready && outcome.is_ok() {
            if !holds {
                player.play_until(stream.end());
            }
            let hold = holds.then_some(Duration::from_secs(30));
            outcome = judging::confirm(&mut Replayed(player, workload), question, Duration::ZERO, hold)
                .now_or_never()
                .unwrap()
                .map(drop);
        }
        Some((workload.label(), outcome.map(|()| stage)))
    };
    let mut verdicts: Vec<_> = all.records().iter().filter(is_own).filter_map(verdict).collect();
    verdicts.sort_by(|one, other| one.0.cmp(&other.0));
    verdicts
}

#[rstest]
fn a_case(#[files("tests/streams/*.jsonl")] path: PathBuf) {
    let name = path.file_stem().unwrap().to_str().unwrap();
    let (stream, row) = (Stream::read(name), expected(name));
    let holds = row[0].contains("--hold");
    let verdicts = judge(&stream, holds);
    let lines = verdicts.iter().map(|(label, outcome)| {
        outcome.as_ref().map_or_else(Error::to_string, |stage| format!("{label}: {stage}"))
    });
    let text = lines.collect::<Vec<_>>().join("\n");
    assert_eq!(verdicts.iter().all(|(_, outcome)| outcome.is_ok()), row[1] == "0", "{text}");
    // What a passing run prints comes from the CLI.
    for wanted in row[2..].iter().filter(|_| row[1] != "0") {
        assert_eq!(
            text.contains(wanted.trim_start_matches('!')),
            !wanted.starts_with('!'),
            "{wanted:?} in {text}"
        );
    }
    insta::with_settings!({omit_expression => true, prepend_module_to_snapshot => false}, { insta::assert_snapshot!(name, text) });

    let kinds = |verdicts: Vec<(String, Result<Stage>)>| -> Vec<_> {
        verdicts.into_iter().map(|(label, it)| (label, it.map_err(|error| error.kind()))).collect()
    };
    let in_order = kinds(verdicts);
    for seed in 0..4 {
        assert_eq!(kinds(judge(&stream.clone().lagging(seed, LAG), holds)), in_order, "seed {seed}");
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
