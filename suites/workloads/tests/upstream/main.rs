//! Every scenario of Kubernetes' own `job.go`, `ttl_after_finished.go` and `statefulset.go` that 1.34 has on by default,
//! and that needs no third party's image. They are written as a user would, from the manual.
//!
//! Each is a plain function, so that `broken` can run it on a workload that is broken.

/// Makes a test of each scenario, in a module of that name, with a namespace from that fixture.
macro_rules! scenarios {
    ($tier:ident, $fixture:ident: $($scenario:ident),* $(,)?) => {
        mod $tier {
            use kindtest::{TestNamespace, $fixture};
            $(
                #[rstest::rstest]
                #[kindtest::test]
                async fn $scenario($fixture: TestNamespace) -> kindtest::Result {
                    super::$scenario(&$fixture).await
                }
            )*
        }
    };
}

mod broken;
mod claims;
mod indexed_jobs;
mod jobs;
mod rollouts;
mod statefulsets;
mod verbs;
