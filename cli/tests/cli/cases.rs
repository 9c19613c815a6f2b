//! Every hard case of `fixtures/cases` gets the verdict that `expected.tsv` gives it.

use std::path::PathBuf;

use rstest::rstest;

use crate::{exits, kindtest};

#[rstest]
#[tokio::test]
async fn is_judged_rightly(#[files("../fixtures/cases/*.yaml")] path: PathBuf) {
    let table = std::fs::read_to_string(path.with_file_name("expected.tsv")).unwrap();
    let rows = table.lines().map(|row| row.split('\t').collect::<Vec<_>>());
    let row = rows.into_iter().find(|row| path.file_stem().unwrap() == row[0]).unwrap();
    let timeout = if row.contains(&"timed out") { "2s" } else { "120s" };
    let mut command = kindtest(&["run", "--timeout", timeout, "--patience", "5s", path.to_str().unwrap()]);
    // State of its own for the case that leaves something, so that only that is swept.
    let (home, leaves_something) = (tempfile::tempdir().unwrap(), row[0] == "stuck-finalizer");
    let cluster = kindtest::Cluster::shared().await.unwrap();
    let apart = [("KINDTEST_HOME", home.path()), ("KINDTEST_KUBECONFIG", cluster.kubeconfig().unwrap())];
    command.envs(apart.into_iter().filter(|_| leaves_something));
    support::assert_says(&exits(row[1].parse().unwrap(), &mut command).await, &row[2..]);
    if leaves_something {
        support::assert_says(
            &exits(0, kindtest(&["sweep", "--force"]).envs(apart)).await,
            &["removed namespace stuck-finalizer-"],
        );
    }
}
