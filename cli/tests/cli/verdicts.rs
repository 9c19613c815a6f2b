//! Each case of `fixtures/verdicts` gets the verdict that `expected.tsv` gives it.

use rstest::rstest;
use support::{assert_says, cli};

use crate::{BINARY, exits, kindtest};

#[rstest]
#[case("hpa-minimum-over-quota --simulate")]
#[case("hpa-minimum-over-quota --simulate --hold 40s")]
#[case("disabled-subchart-crd-chart")]
#[case("hook-sorted-by-name-rendered")]
#[case("hook-secret-deleted-rendered")]
#[case("capitalised-test-chart")]
#[case("hook-deployment-deleted-chart")]
#[case("hook-deployment-needs-the-rest")]
#[case("pod-crashes-chart --patience 45s")]
#[case("claim-for-cronjob-chart --trigger-cronjobs --timeout 40s")]
#[case("claim-for-cronjob-chart --simulate --trigger-cronjobs --timeout 40s")]
#[case("post-install-unblocks-chart --timeout 40s")]
#[case("replicas-share-host-port --simulate --timeout 40s")]
#[case("finished-pod --simulate --expect expect/finished-pod.yaml")]
#[case("sized-api --timeout 20s --expect expect/string-data.yaml")]
#[case("scaled-to-zero --timeout 15s --expect expect/zero-available.yaml")]
#[case("service-selects-nothing --simulate")]
#[case("zero-replicas")]
#[case("hook-crashes-server-chart --hold 1s")]
#[tokio::test]
async fn is_judged_rightly(#[case] case: &str) {
    cli::check(cli::case(BINARY, "verdicts", case)).await;
}

#[tokio::test]
async fn junit_holds_no_character_that_xml_forbids() {
    let folder = tempfile::tempdir().unwrap();
    exits(1, kindtest(&["run", "../verdicts/noncharacter-in-log.yaml", "--report-dir"]).arg(folder.path()))
        .await;
    let junit = std::fs::read_to_string(folder.path().join("junit.xml")).unwrap();
    assert_says(&junit, &["bad mark"]);
    assert!(!junit.contains('\u{fffe}'));
}
