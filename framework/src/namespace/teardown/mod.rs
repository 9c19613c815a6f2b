//! Removes what a test made, in the order that is quickest and leaves no container running.

mod finalizers;
mod leftovers;
mod outside;
mod pods;

use std::time::Duration;

pub(super) use finalizers::strip_finalizers;
pub(super) use leftovers::{Leftover, failure, foreign_finalizers};
pub(super) use outside::remove as remove_outside;
pub(super) use pods::empty;

use super::environment::Environment;
use crate::api::Api;
use crate::cluster::NamespaceLock;
use crate::operator::webhook_removal;
use crate::sync::locked;
use crate::timeline::{Fields, POD, Record};
use crate::waiting::Created;
use crate::{Cluster, Context, Result, signals, tools};

pub(super) const BOUND: Duration = Duration::from_secs(30);
/// The server deletes pods one by one, and the node their containers.
const EACH_CONTAINER: Duration = Duration::from_millis(100);
/// The part of the bound for controllers to clear their finalizers.
const FINALIZING: Duration = Duration::from_secs(24);
/// The same after a signal, and before finalizers are stripped.
const FINALIZING_IN_A_HURRY: Duration = Duration::from_secs(2);

/// What to do about a finalizer in the test's namespace that its controller does not clear.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Finalizers {
    Await,
    /// For a test that has failed anyway, perhaps because that controller is broken.
    Strip,
}

pub(super) async fn tear_down(
    environment: &Environment,
    lock: NamespaceLock,
    finalizers: Finalizers,
) -> Result {
    let Environment { cluster, scope, test, operators, toolbox, .. } = environment;
    let (recorder, began) = (&test.recorder, tokio::time::Instant::now());
    let count = |pod: &Record| pod.latest["spec"]["containers"].items().len();
    let containers: usize = recorder.timeline().of_kind(&POD).filter(|pod| pod.exists()).map(count).sum();
    let api = scope.api.under(
        &Context::new().with_timeout(BOUND + EACH_CONTAINER * u32::try_from(containers).unwrap_or(u32::MAX)),
    );

    test.simulation.get().inspect(|simulation| simulation.close());
    // The search for finalizers takes a hundred requests, and after a signal the pods need most of the time left.
    let pods_meanwhile = async {
        signals::received().await;
        tokio::time::sleep(FINALIZING_IN_A_HURRY).await;
        drop(Box::pin(empty(cluster, &api, recorder, true)).await);
        std::future::pending().await
    };
    let Finalized { held, is_cleared, unlisted } = tokio::select! {
        finalized = Box::pin(finalize(environment, &api, finalizers)) => finalized,
        never = pods_meanwhile => never,
    };
    // A controller that has finalizers on pods is needed until those are gone.
    let holds_pods = recorder
        .timeline()
        .of_kind(&POD)
        .any(|pod| pod.exists() && !foreign_finalizers(&pod.latest).is_empty());
    let strips = finalizers == Finalizers::Strip && (holds_pods || !is_cleared);
    if strips || !holds_pods {
        operators.tasks.stop().await;
    }
    let creates_pods = toolbox.was_used() || !locked(&test.included_logs).is_empty();
    let strip =
        async { if strips { strip_finalizers(&api, &scope.namespace).await } else { Ok(Vec::new()) } };
    let inside = async {
        let (emptied, stripped) = tokio::join!(empty(cluster, &api, recorder, creates_pods), strip);
        emptied?;
        if let Some(simulation) = test.simulation.get() {
            simulation.remove(&api).await?;
        }
        finalizers::await_gone(&api, &held).await.and(stripped)
    };
    let emptied = async {
        let outside = outside::remove(cluster, &api, &test.namespace_uid, outside::created(test));
        let (stripped, outside) = tokio::join!(inside, outside);
        stripped.and_then(|stripped| outside.and(unlisted).map(|()| stripped))
    };
    let cause = match emptied.await {
        Ok(mut stripped) => {
            drop(std::fs::remove_dir_all(cluster.tools_folder(&scope.namespace)));
            lock.release();
            tracing::info!(elapsed = ?began.elapsed(), "torn down");
            // Only these were given the time to be cleared.
            stripped.retain(|stripped| !is_cleared && held.iter().any(|held| held.uid == stripped.uid));
            return leftovers::stripped(&scope.namespace, &stripped);
        }
        Err(cause) => cause,
    };
    let api = api.under(&Context::new().with_timeout(Duration::from_secs(3)));
    let mut left = Leftover::pods(&recorder.timeline());
    for object in held.into_iter().filter(|it| it.collection.kind != POD).chain(outside::created(test)) {
        let Ok(Some(state)) = api.get(&object.collection, &object.name).await else { continue };
        if !left.iter().any(|known| known.uid == object.uid) {
            left.push(Leftover::new(&object.collection.kind, &state));
        }
    }
    // Only --force can help against a finalizer, so later tests should not queue up to try.
    if left.iter().any(Leftover::is_held) {
        lock.release();
    }
    Err(failure(&scope.namespace, began.elapsed(), &left, &cause))
}

struct Finalized {
    /// What had a finalizer, and has been deleted.
    held: Vec<Created>,
    is_cleared: bool,
    /// An error if something outside the namespace could not be looked for.
    unlisted: Result,
}

/// The part of teardown that needs the test's controllers.
async fn finalize(environment: &Environment, api: &Api, finalizers: Finalizers) -> Finalized {
    let Environment { cluster, scope, test, toolbox, .. } = environment;
    let mut unlisted = Ok(());
    if toolbox.was_used() {
        // A server of the test's own may have stopped with it.
        unlisted = webhook_removal::remove_admission(api, &scope.namespace).await;
        let released = tools::left_outside(cluster, api, &scope.namespace)
            .await
            .map(|objects| locked(&test.created).extend(objects));
        unlisted = unlisted.and(released);
    }
    let finalizing = api.under(&api.context.with_timeout(FINALIZING));
    let held = finalizers::delete_held(environment, &finalizing).await;
    let hurry = async {
        if finalizers == Finalizers::Await {
            signals::received().await;
        }
        tokio::time::sleep(FINALIZING_IN_A_HURRY).await;
    };
    let is_cleared = tokio::select! {
        cleared = finalizers::await_gone(&finalizing, &held) => cleared.is_ok(),
        () = hurry => false,
    };
    if toolbox.was_used() {
        unlisted = unlisted.and(webhook_removal::restore_conversion(api, &scope.namespace).await);
    }
    Finalized { held, is_cleared, unlisted }
}

/// For a namespace whose test is over, but which stays or is not torn down by that test.
pub(super) async fn remove_webhooks(cluster: &Cluster, api: &Api, namespace: &str) -> Result {
    if cluster.tools_folder(namespace).exists() {
        webhook_removal::remove_admission(api, namespace).await?;
        webhook_removal::restore_conversion(api, namespace).await?;
    }
    Ok(())
}
