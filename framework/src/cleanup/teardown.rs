//! Removes what a test made, in the order that is quickest and leaves no container running.
//!
//! 1. Whatever intercepts requests goes, since it could refuse the rest.
//! 2. What has a finalizer goes, owners before their children, while the test's operators still run.
//! 3. The operators stop. The Namespace is deleted, and at once its pods; all else goes alongside.
//! 4. What the test has overwritten is put back.
//!
//! Objects outside the namespace that no operator needs do not wait for step 3, and go beside step 2.

use std::collections::HashSet;

use tokio::sync::OnceCell;

use super::external::{ExternalObjects, Search};
use super::remover::{Finalizers, HURRY, Remover};
use super::volumes;
use super::{contents, leftovers};
use crate::base::sync::locked;
use crate::cluster::NamespaceLock;
use crate::host::signals;
use crate::isolation::Located;
use crate::isolation::finalizers::is_held;
use crate::state::TestState;
use crate::timeline::{Fields, Object, POD};
use crate::{Result, kinds};

/// An operator may make an object again just as its owner goes, so teardown looks again, up to this many times.
const MOST_PASSES: usize = 3;

/// What a test has done that teardown must reckon with. A test that has done none of it pays for none.
#[derive(Clone, Copy)]
#[allow(clippy::struct_excessive_bools, reason = "they are independent facts")]
struct Needs {
    /// Programs may have left claims, and pods on their way.
    has_run_programs: bool,
    may_have_releases: bool,
    /// Controllers or programs may have made objects of any kind in the namespace, or put finalizers on them.
    has_other_writers: bool,
    /// Controllers of its own run, in its process or in its pods, and end with it.
    has_operators: bool,
    may_have_interceptors: bool,
}

impl Needs {
    fn of(test: &TestState, external: &ExternalObjects) -> Self {
        let (has_tasks, has_run_programs) =
            (test.tasks.any_spawned(), test.openings.gave_kubeconfig.is_raised());
        let may_have_releases = has_run_programs && !test.openings.has_uninstalled.is_raised();
        let pods_may_write = may_have_releases || test.openings.gave_rights.is_raised();
        let runs_pods = !test.recorder.is_simulated()
            && test.recorder.timeline().of_kind(&POD).any(crate::timeline::Record::is_active);
        let included = locked(&test.included_logs).clone();
        let has_operator_elsewhere =
            included.iter().any(|it| it.recorder.namespace != test.recorder.namespace);
        let has_custom_resources = locked(&test.created).iter().any(|it| it.collection.kind.is_extension());
        Self {
            has_run_programs,
            may_have_releases,
            has_other_writers: has_tasks || pods_may_write || !included.is_empty(),
            has_operators: has_tasks || (pods_may_write && runs_pods) || external.has_workloads(),
            may_have_interceptors: has_tasks
                || pods_may_write
                || has_operator_elsewhere
                || has_custom_resources
                || !external.is_empty()
                || test.openings.can_serve_webhooks.is_raised()
                || test.written.may_intercept.is_raised(),
        }
    }
}

struct Teardown<'a> {
    test: &'a TestState,
    needs: Needs,
    remover: Remover,
    emptied: OnceCell<()>,
}

pub(crate) async fn tear_down(test: &TestState, lock: NamespaceLock, finalizers: Finalizers) -> Result {
    let mut external = ExternalObjects::of(&test.session);
    let teardown = Teardown::new(test, &external, finalizers);
    test.simulation.as_ref().inspect(|simulation| simulation.close());

    // The searches take a hundred requests, and after a signal the pods need most of the time left.
    let pods_meanwhile = async {
        signals::received().await;
        tokio::time::sleep(HURRY).await;
        teardown.delete_namespace_and_pods().await;
        std::future::pending::<std::convert::Infallible>().await
    };
    tokio::select! {
        () = Box::pin(teardown.run(&mut external)) => {}
        never = pods_meanwhile => match never {},
    }

    let remover = &teardown.remover;
    let outcome = remover.outcome(&format!("namespace {} could not be emptied", test.namespace()));
    if outcome.is_ok() {
        drop(std::fs::remove_dir_all(test.cluster().tools_folder(test.namespace())));
        external.forget();
        tracing::info!(elapsed = ?remover.progress.began.elapsed(), "torn down");
    }
    // Only force can help against a finalizer, so later tests should not queue up to try.
    if outcome.is_ok() || remover.is_only_held() {
        lock.release();
    }
    if outcome.is_ok() {
        test.session.turns.leave();
    }
    leftovers::stripped(test.namespace(), &outcome?)
}

/// For a namespace that is kept: ends all of its effect on other tests.
pub(crate) async fn end_effects(test: &TestState) -> Result {
    let mut external = ExternalObjects::of(&test.session);
    let Teardown { needs, remover, .. } = Teardown::new(test, &external, Finalizers::Await);
    if needs.may_have_interceptors {
        external.end_effects(&remover).await;
    }
    remover.outcome(&format!("namespace {} could not be kept from other tests", test.namespace())).map(drop)
}

impl<'a> Teardown<'a> {
    fn new(test: &'a TestState, external: &ExternalObjects, finalizers: Finalizers) -> Self {
        let remover = Remover::new(test.cluster(), &test.api, finalizers)
            .leaving(test.namespace(), &test.namespace_uid);
        Self { test, needs: Needs::of(test, external), remover, emptied: OnceCell::new() }
    }

    async fn run(&self, external: &mut ExternalObjects) {
        let Self { needs, remover, .. } = self;
        if needs.has_run_programs {
            external.add_unfinished_hooks(&remover.api).await;
        }
        if needs.may_have_interceptors {
            Box::pin(external.remove_interceptors(remover)).await;
        }

        let search = Search { releases: needs.may_have_releases, dependents: false };
        let conversions = async {
            if needs.may_have_interceptors && !needs.has_operators {
                external.release_conversions(remover).await;
            }
        };
        let (outside, inside, ()) = tokio::join!(external.find(remover, search), self.list(), conversions);
        // Somebody else's operator may need a CRD in order to let go of another kind's object.
        let awaits_operator = inside.iter().any(|it| is_held(it) && it.collection.kind.is_extension());
        let is_needed =
            |it: &Located| needs.has_operators || (awaits_operator && it.is_a("CustomResourceDefinition"));
        let (needed_by_operators, free_to_go): (Vec<_>, Vec<_>) = outside.into_iter().partition(is_needed);
        let in_order = async {
            let inside = Box::pin(self.finalize(inside, &needed_by_operators)).await;
            if needs.may_have_interceptors && needs.has_operators {
                external.release_conversions(remover).await;
            }
            self.stop_operators().await;
            tokio::join!(
                Box::pin(self.remove_inside(inside)),
                Box::pin(remover.remove_with_pods(needed_by_operators))
            );
        };
        tokio::join!(in_order, Box::pin(remover.remove_with_pods(free_to_go)));

        if self.test.tasks.any_spawned() || !self.test.session.journal().is_empty() {
            self.test.tasks.stop().await;
            let late = external.find_clients_last(&self.test.session, remover).await;
            Box::pin(remover.remove_with_pods(late)).await;
        }
        if needs.has_operators {
            // One of them may have registered its webhook again.
            Box::pin(external.remove_interceptors(remover)).await;
        }
        external.put_back_all(remover).await;
    }

    async fn list(&self) -> Vec<Located> {
        Box::pin(contents::list(self.test, &self.remover.api, self.needs.has_other_writers)).await
    }

    /// Removes what needs a controller in order to go, and returns what the namespace still has.
    async fn finalize(&self, mut inside: Vec<Located>, outside: &[Located]) -> Vec<Located> {
        let mut outside = outside;
        for _ in 0..MOST_PASSES {
            let unwanted =
                self.in_need_of_controllers(inside.iter().chain(std::mem::take(&mut outside)).collect());
            if unwanted.is_empty() {
                break;
            }
            let hurry = async {
                signals::received().await;
                tokio::time::sleep(HURRY * 2).await;
            };
            let have_gone = tokio::select! {
                have_gone = self.remover.remove_owners_first(unwanted) => have_gone,
                () = hurry => false,
            };
            inside = self.list().await;
            if !have_gone {
                break;
            }
        }
        inside
    }

    /// Those with a finalizer, those on which the test's operator may be about to put one, and their owners.
    fn in_need_of_controllers(&self, mut others: Vec<&Located>) -> Vec<Located> {
        let is_custom = |it: &Located| self.needs.has_operators && it.collection.kind.is_extension();
        let mut unwanted: Vec<_> = others.extract_if(.., |it| is_held(*it) || is_custom(it)).collect();
        // An operator runs in these, or cannot do without them.
        others.retain(|it| {
            !kinds::is_workload(&it.collection.kind)
                && !it.is_a("Namespace")
                && !it.is_a("CustomResourceDefinition")
        });
        loop {
            let owners: HashSet<_> =
                unwanted.iter().flat_map(|it| it.owner_references()).map(|it| it["uid"].text()).collect();
            let more: Vec<_> = others.extract_if(.., |it| owners.contains(it.uid())).collect();
            if more.is_empty() {
                return unwanted.into_iter().cloned().collect();
            }
            unwanted.extend(more);
        }
    }

    /// A controller that has finalizers on pods is needed until those are gone.
    async fn stop_operators(&self) {
        let test = self.test;
        if !test.recorder.timeline().of_kind(&POD).any(|pod| pod.exists() && is_held(pod)) {
            test.tasks.stop().await;
        }
    }

    async fn remove_inside(&self, mut objects: Vec<Located>) {
        // Kubernetes would delete custom resources only seconds later, and the next test's operator would meet them.
        objects.retain(|it| is_held(it) || it.collection.kind.is_extension());
        let (held, custom) = objects.into_iter().partition(is_held);
        let pods_first = async {
            self.delete_namespace_and_pods().await;
            tokio::join!(self.remover.remove(custom), Box::pin(self.release_volumes()));
        };
        tokio::join!(pods_first, self.remover.remove(held));
    }

    /// Call it once the pods are gone, since each may bring a volume about.
    async fn release_volumes(&self) {
        let Self { test, remover, needs, .. } = self;
        let has_made_claim =
            locked(&test.created).iter().any(|it| it.collection.kind.name == "PersistentVolumeClaim");
        if needs.has_other_writers
            || needs.has_run_programs
            || has_made_claim
            || volumes::shows_claims(&test.recorder.timeline())
        {
            let journal = test.session.journal().clone();
            remover.go_on(volumes::release(&remover.api, test.namespace(), &journal).await);
        }
    }

    async fn delete_namespace_and_pods(&self) {
        let Self { test, remover, .. } = self;
        let empty = async || {
            let creates_pods = self.needs.has_run_programs || !locked(&test.included_logs).is_empty();
            test.simulation.as_ref().inspect(|simulation| simulation.is_emptying.raise());
            Box::pin(remover.delete_namespace_and_pods(&test.recorder, creates_pods)).await;
            if let Some(simulation) = test.simulation.as_ref() {
                remover.progress.note();
                remover.go_on(simulation.remove(&remover.api).await);
            }
        };
        self.emptied.get_or_init(empty).await;
    }
}
