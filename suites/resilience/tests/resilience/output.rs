//! Containers that print too much, or what they should not.

use kindtest::prelude::*;
use rstest::rstest;
use support::assert_says;
use support::child::{Child, told};

use crate::victim;

#[rstest]
#[case::more_than_it_may_hold("yes $(printf %016000d 0) | head -c $((150 << 20)); sleep 1")]
#[case::one_endless_line("head -c 8000000 /dev/zero | tr '\\0' x")]
#[tokio::test]
async fn a_flood_keeps_head_and_tail_in_bounded_memory(#[case] flood: &str) {
    let _alone = support::alone();
    let log = tempfile::NamedTempFile::new().unwrap();
    let script =
        format!("echo first; until [ -e /tmp/go ]; do sleep 0.2; done; {flood}; echo; echo last; exit 1");
    let (_, output) = Child::run(victim("floods_its_log").env("SCRIPT", script).env("LOG", log.path())).await;
    let peak: usize = told(&output, "peak").trim_end_matches(" kB").parse().unwrap();
    assert!(peak < 100 << 10 && output.len() < 50_000, "{peak} KiB, {} bytes printed", output.len());
    assert_says(&output, &["| last"]);
    let log = std::fs::read_to_string(log).unwrap();
    assert!(
        log.starts_with("first\n")
            && log.ends_with("\nlast\n")
            && log.contains("cut the middle")
            && log.len() < 2 << 20
    );
}

#[rstest]
#[tokio::test]
async fn terminal_escapes_are_shown_not_obeyed(ns: TestNamespace) {
    let script = r"printf '\033]0;title\007\033[2J\rgone' | tee /dev/termination-log; exit 1";
    let error =
        ns.jobs().create_and_complete(JobBuilder::new("job").shell(script)).await.unwrap_err().to_string();
    assert_says(&error, &[r"| \u{1b}]0;title\u{7}\u{1b}[2J\rgone"]);
    assert!(!error.contains(|character: char| character.is_control() && character != '\n'));
}
