//! An operator on a Go client, with planted bugs.

use rstest::rstest;
use support::{assert_says, fixture_path};

use crate::{exits, kindtest};

/// `mode` plants a bug, and `verb` is the right to patch, or another.
fn run(mode: &str, verb: &str, flags: &[&str]) -> std::process::Command {
    let mut command = kindtest(&[
        "run",
        "app.yaml",
        "--simulate",
        "--override-namespace",
        "--instead-of=deployment/operator",
    ]);
    command
        .args([format!("--var=MODE={mode}"), format!("--var=VERB={verb}")])
        .current_dir(fixture_path("operators"));
    if !flags.contains(&"--operator") {
        command.args(["--operator", "./operator"]);
    }
    command.args(flags);
    command
}

const DONE: &str = "--expect=expect/done.yaml";

const UNDO: &str = r#"for state in done undone; do kubectl patch configmap blue -p "data: {state: $state}"; sleep 2; done; sleep 600"#;

#[rstest]
#[case::a_bug_that_needs_a_fault("forgetful", "patch", &[DONE], 0, &["matches", "PASS the operator has settled"])]
#[case::restless("restless", "patch", &[DONE, "--quiet-time=10s", "--timeout=30s"], 1, &["settle", "patch configmaps blue", "data.seen"])]
#[case::denied("sound", "watch", &[DONE, "--timeout=20s"], 1, &["denied: patch configmaps"])]
#[case::denied_with_nothing_expected("sound", "watch", &["--operator", "kubectl create configmap a; kubectl delete secret a; sleep 600"], 1, &["lacks a right; denied: delete secrets"])]
#[case::refused_for_ever("sound", "watch", &["--quiet-time=10s", "--timeout=30s"], 1, &["settle", "patch configmaps, refused with 403"])]
#[case::undone("sound", "patch", &[DONE, "--operator", UNDO, "--quiet-time=10s", "--timeout=30s"], 1, &["PASS expected", r#"seen "undone""#])]
#[case::a_client_of_its_own("sound", "patch", &["--operator", "sleep 600", "--patience=2s"], 1, &["has made no request"])]
#[case::idle("sound", "patch", &["--operator", "kubectl patch configmap blue -p {}; sleep 600", "--patience=60s"], 1, &["has changed nothing"])]
#[case::it_ends("sound", "patch", &[DONE, "--operator", "echo port $PORT; exit 3"], 1, &["ended with exit status: 3", "| port 21"])]
#[case::no_such_round("sound", "patch", &[DONE, "--crash-test", "--round=crash"], 2, &["--round is"])]
#[tokio::test]
async fn is_judged_rightly(
    #[case] mode: &str,
    #[case] verb: &str,
    #[case] flags: &[&str],
    #[case] code: i32,
    #[case] texts: &[&str],
) {
    assert_says(&exits(code, &mut run(mode, verb, flags)).await, texts);
}

#[tokio::test]
async fn a_sound_operator_passes_each_round_with_a_line_and_a_case() {
    let folder = tempfile::tempdir().unwrap();
    let output =
        exits(0, run("generated", "patch", &[DONE, "--crash-test", "--report-dir"]).arg(folder.path())).await;
    assert_says(
        &output,
        &[
            "PASS the round with a crash after create configmaps #1",
            "has injected 7 faults",
            "SKIP the round with a stale state",
        ],
    );
    let junit = std::fs::read_to_string(folder.path().join("junit.xml")).unwrap();
    assert_eq!(junit.matches(r#"<testcase name="the round with"#).count(), 7 + 2);
}

#[rstest]
#[case(&[], 1)]
#[case(&["--exempt=configmaps"], 0)]
#[tokio::test]
async fn one_round_finds_a_second_child(#[case] flags: &[&str], #[case] code: i32) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = run(
        "forgetful",
        "patch",
        &[DONE, "--crash-test", "--round=crash:create:configmaps:1", "--report-dir"],
    );
    let output = exits(code, command.arg(folder.path()).args(flags)).await;
    assert_eq!(output.contains("create configmaps: 2, and 1 in the clean round"), code == 1, "{output}");
    assert_eq!(folder.path().join("rounds/crash-create-configmaps-1/index.html").exists(), code == 1);
    let page = std::fs::read_to_string(folder.path().join("index.html")).unwrap();
    assert_says(&page, &[[r#""outcome":"passed""#, r#""outcome":"failed""#][usize::from(code == 1)]]);

    exits(2, kindtest(&["run", "absent.yaml", "--report-dir"]).arg(folder.path())).await;
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
