//! Every hard case of `fixtures/cases` gets the verdict that `expected.tsv` gives it.

use std::path::PathBuf;

use kindtest::prelude::*;
use rstest::rstest;
use support::child::Child;
use support::{assert_says, fixture_path};

use crate::{exits, kindtest};

/// The exit code, and the texts that the output must contain.
fn expected(case: &str) -> (i32, Vec<&'static str>) {
    let table = std::fs::read_to_string(fixture_path("cases/expected.tsv")).unwrap().leak();
    let mut row =
        table.lines().find_map(|row| row.strip_prefix(case)?.strip_prefix('\t')).unwrap().split('\t');
    (row.next().unwrap().parse().unwrap(), row.collect())
}

#[rstest]
#[tokio::test]
async fn is_judged_rightly(
    #[files("../fixtures/cases/*.yaml")]
    #[exclude("/(deadline|stuck-finalizer).yaml")]
    path: PathBuf,
) {
    let (code, texts) = expected(path.file_stem().unwrap().to_str().unwrap());
    let mut command = kindtest(&["run", path.to_str().unwrap()]);
    if texts.contains(&"timed out") {
        command.arg("--timeout=10s");
    } else if texts.contains(&"stuck") {
        command.arg("--patience=5s");
    }
    assert_says(&exits(code, &mut command).await, &texts);
}

#[tokio::test]
async fn a_finalizer_is_named_and_then_swept() {
    // State of its own, so that only this is swept.
    let (cluster, home) = (Cluster::shared().await.unwrap(), tempfile::tempdir().unwrap());
    let apart = [("KINDTEST_HOME", home.path()), ("KINDTEST_KUBECONFIG", cluster.kubeconfig().unwrap())];
    let (code, texts) = expected("stuck-finalizer");
    assert_says(&exits(code, kindtest(&["run", "stuck-finalizer.yaml"]).envs(apart)).await, &texts);
    let swept = exits(0, kindtest(&["sweep", "--force"]).envs(apart)).await;
    assert_says(&swept, &["removed namespace stuck-finalizer-"]);
}

/// A busy node can take longer to start the pod than the file's deadline allows, so the deadline is
/// set once the pod runs.
#[tokio::test]
async fn a_missed_deadline_keeps_the_log() -> kindtest::Result {
    let mut job = support::case("deadline").objects()?.remove(0);
    job.data["spec"]["activeDeadlineSeconds"].take();
    job.data["spec"]["template"]["spec"]["containers"][0]["command"][2] =
        json!("echo started in $(cat /var/run/secrets/kubernetes.io/serviceaccount/namespace); sleep 600");
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, json!(job).to_string())?;
    let mut child = Child::start(&mut kindtest(&["run", file.path().to_str().unwrap()]));
    let namespace = child.says("| started in ").await;
    let jobs = JobManager::new(Cluster::shared().await?.client()?, &namespace);
    jobs.named("deadline").patch(json!({"spec": {"activeDeadlineSeconds": 1}})).await?;
    let ((status, output), (code, texts)) = (child.finish().await, expected("deadline"));
    assert_eq!(status.code(), Some(code), "{output}");
    assert_says(&output.split_once("FAIL job deadline").unwrap().1, &texts);
    Ok(())
}
