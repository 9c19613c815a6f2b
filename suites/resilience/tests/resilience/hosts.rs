//! What other machines do differently.

use kindtest::prelude::*;
use rstest::rstest;
use support::proxy::{Fault, Proxy};

#[rstest]
#[tokio::test]
async fn a_kubelet_without_inotify_adds_nothing_to_a_log_and_loses_nothing(
    ns: TestNamespace,
) -> kindtest::Result {
    let proxy = Proxy::to(ns.cluster());
    proxy.harm(&["/log?", "follow=true"], usize::MAX, Fault::NoInotify);
    let behind = proxy.namespace().await;
    // The container ends on the kubelet's very words.
    let last = "failed to create fsnotify watcher: too many open files";
    let script =
        format!("echo first; until [ -e /tmp/go ]; do sleep 0.1; done; echo second; printf '{last}'");
    let pod = behind.pods().create(PodBuilder::new("pod").shell(&script)).await?;
    pod.log_line("first").await?;
    proxy.sees(&["/log?", "follow=true"], 2).await;
    PodManager::new(ns.client(), behind.name()).named("pod").exec(["touch", "/tmp/go"]).await?;
    pod.succeeded().await?;
    assert_eq!(pod.logs().await?, format!("first\nsecond\n{last}"));
    behind.close().await
}
