//! `kindtest run --simulate`.

use rstest::rstest;
use support::assert_says;

use crate::{exits, kindtest};

#[rstest]
#[case::no_image("image-unpullable.yaml", 0, "PASS job image-unpullable completed")]
#[case::chart("../applications/shop-chart", 0, "PASS deployment")]
#[case::reference("missing-secret-volume.yaml", 1, "secret \"absent\" not found")]
#[case::quota("quota-exceeded.yaml", 1, "exceeded quota")]
#[tokio::test]
async fn it_judges_all_but_the_containers(#[case] file: &str, #[case] code: i32, #[case] verdict: &str) {
    let output = exits(code, &mut kindtest(&["run", "--simulate", "--patience", "2s", "--json", file])).await;
    assert_says(&output, &[verdict, "simulated: no container runs", r#""simulated": true"#]);
}

#[tokio::test]
async fn a_flag_that_does_nothing_is_warned_of_once() {
    let mut command = kindtest(&["run", "--simulate", "--hold=1s", "--trigger-cronjobs"]);
    let output = exits(0, command.arg(support::fixture_path("cases/succeeds.yaml"))).await;
    assert_eq!(["--hold", "--trigger-cronjobs"].map(|flag| output.matches(flag).count()), [1, 1], "{output}");
}
