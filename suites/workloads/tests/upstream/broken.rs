//! Ten scenarios on workloads that are broken. Each must fail, and name its cause.

use kindtest::prelude::*;
use rstest::rstest;
use support::assert_says;

use crate::rollouts::NEW;
use crate::{claims, indexed_jobs, jobs, rollouts, statefulsets};

enum Fault {
    Script(PodScript),
    /// A ResourceQuota that allows so many of these.
    Quota(&'static str, u32),
}

/// It wins over the scenario's own scripts, by having more conditions.
fn main_container() -> PodScript {
    PodScript::new().for_container("main")
}

#[rstest]
#[case::an_image_that_cannot_be_pulled(jobs::all_pods_succeed, Fault::Script(main_container().fail_to_pull()), &["job job is stuck", "busybox:1.37"])]
#[case::too_little_memory(jobs::a_failed_pod_is_retried_with_a_new_one, Fault::Script(main_container().out_of_memory()), &["BackoffLimitExceeded", "OOMKilled"])]
#[case::no_room_for_a_pod(jobs::suspending_deletes_its_pods, Fault::Quota("pods", 0), &["job job is stuck", "exceeded quota"])]
#[case::a_job_that_succeeds(jobs::it_fails_when_its_retries_are_used_up, Fault::Script(main_container().exit(0)), &["job job completed", "FailureTarget"])]
#[case::another_exit_code(indexed_jobs::an_ignored_exit_code_costs_no_retry, Fault::Script(main_container().for_index(2).print("no such table").exit(7)), &["exit code 7", "| no such table"])]
#[case::another_index_fails(indexed_jobs::every_index_runs_though_some_fail, Fault::Script(main_container().for_index(0).print("disk full").exit(3)), &["failedIndexes", "| disk full"])]
#[case::a_replica_that_crashes(statefulsets::a_start_ordinal_is_set, Fault::Script(main_container().for_index(3).print("bad peer").exit(1)), &["pod web-3", "CrashLoopBackOff", "| bad peer"])]
#[case::no_room_for_a_third_replica(statefulsets::parallel_scaling_passes_an_unready_pod, Fault::Quota("pods", 2), &["statefulset web is stuck", "exceeded quota"])]
#[case::a_new_version_that_crashes(rollouts::it_rolls_forward_and_back, Fault::Script(main_container().for_image(NEW).print("FATAL: old data").exit(1)), &["to roll out", "pod web-2", "| FATAL: old data"])]
#[case::no_room_for_a_claim(claims::they_go_with_the_set, Fault::Quota("persistentvolumeclaims", 1), &["data-web-1", "exceeded quota"])]
#[kindtest::test]
async fn it_fails_with_its_cause(
    sim: TestNamespace,
    #[case] scenario: impl AsyncFn(&TestNamespace) -> kindtest::Result,
    #[case] fault: Fault,
    #[case] cause: &[&str],
) -> kindtest::Result {
    match fault {
        Fault::Script(script) => sim.script([], script),
        Fault::Quota(resource, most) => {
            let spec = json!({"hard": {resource: most}});
            sim.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "quota"}, "spec": spec})).await?;
        }
    }
    let error = scenario(&sim).await.unwrap_err();
    assert_ne!(error.kind(), ErrorKind::TimedOut, "{error}");
    assert_says(&error, cause);
    Ok(())
}
