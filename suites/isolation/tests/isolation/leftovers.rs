//! What killed and kept tests leave.

use kindtest::Sweep;
use kindtest::prelude::*;
use rstest::rstest;
use support::child::{self, Child};

use crate::objects::{
    Chart, all, as_hook, dead_api_service, dead_webhook, definition, held, namespace, role, widget, within,
};
use crate::{Stage, simulated, stage, test, test_from, until};

#[tokio::test]
#[ignore = "a child process"]
async fn spoils_the_cluster() -> kindtest::Result {
    let (ns, name) = (simulated().create().await?, std::env::var("NAME").unwrap());
    let (webhook, api) =
        (held(dead_webhook(&name, "clusterroles", ns.name())), dead_api_service(&name, ns.name()));
    let (definition, widget) = (held(definition(&name, &["v1"])), held(widget(&name)));
    ns.apply(all(&[&webhook, &api, &definition, &widget, &role(&name, "delete")])).await?;
    child::tell("namespace", ns.name());
    std::future::pending().await
}

#[rstest]
#[tokio::test]
async fn after_a_kill_the_next_test_starts_on_a_sound_cluster(stage: Stage) -> kindtest::Result {
    let theirs = role(&stage.name, "get");
    stage.create(&theirs).await;
    let mut victim = Child::start(child::test("leftovers::spoils_the_cluster").env("NAME", &stage.name));
    let dead = victim.says("namespace=").await;
    drop(victim);

    let next = test();
    stage.assert_gone(&[&dead_webhook(&stage.name, "", ""), &dead_api_service(&stage.name, "")]).await;
    assert_eq!(stage.get(&theirs).await["rules"], theirs["rules"]);
    next.apply(definition(&stage.name, &["v1"])).await?;
    stage.assert_gone(&[&within(widget(&stage.name), &dead)]).await;
    next.close().await?;
    until("its namespace to go", async || stage.get(&namespace(&dead)).await.is_null()).await;
    stage.delete(&theirs).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_forced_sweep_ends_with_a_clean_cluster(stage: Stage) -> kindtest::Result {
    let mut victim = Child::start(child::test("leftovers::spoils_the_cluster").env("NAME", &stage.name));
    let dead = namespace(&victim.says("namespace=").await);
    drop(victim);
    stage.cluster.sweep(Sweep::default().force()).await?;
    // A test that has started meanwhile may have taken the sweep of this namespace on itself.
    let lock = stage
        .cluster
        .kubeconfig()
        .unwrap()
        .ancestors()
        .nth(3)
        .unwrap()
        .join("live")
        .join(stage.cluster.name())
        .join(dead["metadata"]["name"].as_str().unwrap());
    until("that sweep to end", async || !lock.exists()).await;
    stage.cluster.sweep(Sweep::default().force()).await?;
    let (webhook, api) = (dead_webhook(&stage.name, "", ""), dead_api_service(&stage.name, ""));
    stage.assert_gone(&[&dead, &webhook, &api, &definition(&stage.name, &[]), &role(&stage.name, "")]).await;
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_kept_namespace_holds_no_turn(stage: Stage) -> kindtest::Result {
    let kept = test_from(simulated().keep(When::Always));
    let [applied, released, hook] =
        ["applied", "released", "hook"].map(|it| role(&format!("{}-{it}", stage.name), "get"));
    let (webhook, name) = (dead_webhook(&stage.name, "configmaps", kept.name()), kept.name().to_owned());
    let chart = Chart::new(&[&released, &as_hook(hook.clone(), "pre-install")], &[]);
    kept.apply(all(&[&applied, &webhook])).await?;
    chart.on(&kept).install().await?;
    kept.close().await?;
    stage.assert_gone(&[&webhook]).await;
    assert!(stage.get(&applied).await.is_object() && stage.get(&released).await.is_object());

    let later = test();
    later.dynamic(crate::objects::RBAC, "ClusterRole").create(applied.clone()).await?;
    chart.on(&later).install().await?;
    later.close().await?;
    stage.assert_gone(&[&applied, &released, &hook]).await;
    stage.delete(&namespace(&name)).await;
    stage.cluster.sweep(Sweep::default()).await.map(drop)
}

#[rstest]
#[tokio::test]
async fn a_damaged_journal_is_not_taken_for_an_empty_one(stage: Stage) -> kindtest::Result {
    let installed = role(&stage.name, "get");
    stage.cluster.install(installed.clone()).await?;
    let mut victim = Child::start(child::test("leftovers::spoils_the_cluster").env("NAME", &stage.name));
    let dead = victim.says("namespace=").await;
    let journals = stage.cluster.kubeconfig().unwrap().with_file_name("outside").read_dir()?.flatten();
    let journal =
        journals.map(|file| file.path()).find(|path| path.to_string_lossy().contains(&dead)).unwrap();
    std::fs::File::options().write(true).open(journal)?.set_len(40)?;
    drop(victim);

    let next = test();
    stage.assert_gone(&[&dead_webhook(&stage.name, "", ""), &dead_api_service(&stage.name, "")]).await;
    next.install(installed.clone()).await?;
    assert_eq!(stage.get(&installed).await["rules"], installed["rules"]);
    next.close().await?;
    stage.cluster.uninstall(installed).await
}
