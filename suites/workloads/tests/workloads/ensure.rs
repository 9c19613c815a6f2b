use kindtest::patterns::{Ensure, Ensured, JobState};
use kindtest::prelude::*;
use rstest::rstest;
use support::proxy::{Fault, Proxy};
use support::{FOREVER, assert_says, pod_names};

fn addon(script: &str) -> JobBuilder {
    JobBuilder::new("addon").shell(script)
}

fn ensure(ns: &TestNamespace, script: &str) -> Ensure {
    Ensure::new(ns.client(), addon(script)).namespace(ns.name())
}

async fn uid(ns: &TestNamespace) -> Option<String> {
    ns.jobs().named("addon").object().await.unwrap().metadata.uid
}

#[rstest]
#[tokio::test]
async fn it_is_created_then_left_alone(ns: TestNamespace) -> kindtest::Result {
    assert_eq!(ensure(&ns, "true").state().await?, JobState::Absent);
    assert_eq!(ensure(&ns, "true").run().await?, Ensured::Created);
    let first = uid(&ns).await;
    assert_eq!(ensure(&ns, "true").state().await?, JobState::Complete);
    assert_eq!((ensure(&ns, "true").run().await?, uid(&ns).await), (Ensured::Unchanged, first));
    Ok(())
}

#[rstest]
#[case::changed("echo new", false)]
#[case::forced("true", true)]
#[tokio::test]
async fn a_complete_one_is_replaced_when(
    ns: TestNamespace,
    #[case] script: &str,
    #[case] force: bool,
) -> kindtest::Result {
    ensure(&ns, "true").run().await?;
    let first = uid(&ns).await;
    let again = if force { ensure(&ns, script).force() } else { ensure(&ns, script) };
    assert_eq!(again.run().await?, Ensured::Replaced);
    assert_ne!(uid(&ns).await, first);
    assert_eq!(pod_names(ns.cluster(), ns.name()).await.len(), 1);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_failed_one_is_reported_and_replaced(ns: TestNamespace) -> kindtest::Result {
    assert_says(&ensure(&ns, "exit 3").run().await.unwrap_err(), &["exit code 3", "was created"]);
    assert_eq!(ensure(&ns, "exit 3").state().await?, JobState::Failed);
    assert_says(&ensure(&ns, "exit 3").run().await.unwrap_err(), &["exit code 3", "was replaced"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn an_unfinished_one_is_replaced_once_its_pods_are_gone(ns: TestNamespace) -> kindtest::Result {
    let old = ns
        .jobs()
        .create_and_run(addon(FOREVER).pod_spec(json!({"terminationGracePeriodSeconds": 4})))
        .await?;
    assert_eq!(ensure(&ns, "true").state().await?, JobState::Unfinished);
    let proxy = Proxy::to(ns.cluster());
    let (run, old_pods) = (Ensure::new(proxy.client(), addon("true")).namespace(ns.name()).run(), old.pods());
    let (outcome, at_creation) = tokio::try_join!(run, async {
        proxy.sees(&["POST", "/jobs"], 1).await;
        old_pods.list().await
    })?;
    assert_eq!((outcome, at_creation.len()), (Ensured::Replaced, 0));
    Ok(())
}

#[rstest]
#[tokio::test]
async fn losing_the_race_to_create_it_still_waits_for_the_verdict(ns: TestNamespace) -> kindtest::Result {
    let proxy = Proxy::to(ns.cluster());
    proxy.harm(&["POST", "/jobs"], usize::MAX, Fault::Status(429));
    let loser = async {
        let outcome = Ensure::new(proxy.client(), addon("true")).namespace(ns.name()).run().await?;
        Ok((outcome, ensure(&ns, "true").state().await?))
    };
    let winner = async {
        proxy.sees(&["POST", "/jobs"], 1).await;
        let heal = async { ns.jobs().named("addon").created().await.map(|()| proxy.heal()) };
        tokio::try_join!(ensure(&ns, "true").run(), heal)
    };
    assert_eq!(
        tokio::try_join!(loser, winner)?,
        ((Ensured::Unchanged, JobState::Complete), (Ensured::Created, ()))
    );
    Ok(())
}

#[rstest]
#[case::awaits_it(false, Ensured::Unchanged)]
#[case::unless_forced(true, Ensured::Replaced)]
#[tokio::test]
async fn two_callers_of_one_manifest_both_see_it_complete_and_the_second(
    sim: TestNamespace,
    #[case] force: bool,
    #[case] outcome: Ensured,
) -> kindtest::Result {
    let proxy = Proxy::to(sim.cluster());
    let again = Ensure::new(proxy.client(), addon("true")).namespace(sim.name());
    let second = async {
        let first = sim.jobs().named("addon");
        first.running().await?;
        let release = async {
            proxy.sees(&["GET", "/pods"], 1).await;
            if force {
                first.gone().await?;
            }
            sim.pods().all().exit(0).await
        };
        tokio::try_join!(if force { again.force() } else { again }.run(), release)
    };
    let (_, (second, ())) = tokio::try_join!(ensure(&sim, "true").run(), second)?;
    assert_eq!(second, outcome);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_stuck_one_is_replaced(sim: TestNamespace) -> kindtest::Result {
    sim.script([], PodScript::new().fail_to_pull());
    let run = || ensure(&sim, "true").run().patience(Duration::from_secs(1));
    assert_eq!(run().await.unwrap_err().kind(), ErrorKind::Stuck);
    let first = uid(&sim).await;
    assert_says(&run().await.unwrap_err(), &["is stuck", "was replaced"]);
    assert_ne!(uid(&sim).await, first);
    Ok(())
}
