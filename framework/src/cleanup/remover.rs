//! Deletes many objects side by side, so that one which is held delays no other, and keeps account of what stays.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;

use super::deletion::Deletion;
use super::leftovers::{self, Leftover};
use super::pending::{self, PendingDeletion, State};
use super::stall::StallTimer;
use super::volumes;
use super::{conversions, delete, killing, pods};
use crate::api::{AT_ONCE, Api, Collection, Removal};
use crate::base::sync::locked;
use crate::base::together::{self, ALL};
use crate::isolation::finalizers::is_held;
use crate::isolation::journal::Journal;
use crate::isolation::{DEFINITION, Located, lock_table, sharing};
use crate::recorder::{Logs, Recorder};
use crate::state::Scope;
use crate::timeline::{Fields, Object, POD};
use crate::wait::Terms;
use crate::waiting::Subject;
use crate::{Cluster, Error, ErrorKind, Result, kinds};

/// How long a finalizer's controller may make no progress, and the part of that while the test's operators run.
const FINALIZING: Duration = Duration::from_secs(30);
const WITH_OPERATORS: Duration = Duration::from_secs(24);
/// How long a controller gets before its finalizer is stripped, and after a signal.
pub(crate) const HURRY: Duration = Duration::from_secs(2);
/// On a busy cluster, a namespace waits this long in the controller's queue with no sign of progress.
const QUEUEING: Duration = Duration::from_secs(90);
/// A request about one object must not hold up the others for longer.
const ONE_REQUEST: Duration = Duration::from_secs(15);
const BETWEEN_LOOKS_INSIDE: Duration = Duration::from_secs(2);

/// What to do about a finalizer that its controller does not clear.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Finalizers {
    Await,
    /// For a test that has failed anyway, perhaps because that controller is broken, and for one that is dead.
    Strip,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    /// An operator would make a child again while its owner lives.
    OwnersFirst,
    AllAtOnce,
}

pub(crate) struct Remover {
    pub cluster: Cluster,
    /// Its context is that of `progress`.
    pub api: Api,
    pub progress: StallTimer,
    finalizers: Finalizers,
    /// The name and UID of the namespace whose test is leaving. What other tests share stays for them.
    leaver: Option<(String, String)>,
    /// The test's operators have had their time, and finalizers are still there.
    has_given_up: AtomicBool,
    account: Mutex<Account>,
}

#[derive(Default)]
struct Account {
    has_removed_any: bool,
    left: Vec<Leftover>,
    stripped: Vec<Leftover>,
    cause: Option<crate::base::error::StoredError>,
}

impl Remover {
    pub fn new(cluster: &Cluster, api: &Api, finalizers: Finalizers) -> Self {
        let progress = StallTimer::new(&api.context);
        let (api, has_given_up, account) = (api.under(&progress.context), false.into(), Mutex::default());
        Self { cluster: cluster.clone(), api, progress, finalizers, leaver: None, has_given_up, account }
    }

    /// For what a dead test has left. In a named cluster, a finalizer may guard something real, such as a load balancer.
    pub(crate) fn of_leftovers(cluster: &Cluster, api: &Api) -> Self {
        Self::new(cluster, api, if cluster.is_own() { Finalizers::Strip } else { Finalizers::Await })
    }

    pub fn leaving(self, namespace: &str, uid: &str) -> Self {
        Self { leaver: Some((namespace.to_owned(), uid.to_owned())), ..self }
    }

    /// Notes a step that has failed, so that the others can go on.
    pub fn go_on<T: Default>(&self, step: Result<T>) -> T {
        step.unwrap_or_else(|error| {
            locked(&self.account).cause.get_or_insert_with(|| error.stored());
            T::default()
        })
    }

    pub fn has_removed_any(&self) -> bool {
        locked(&self.account).has_removed_any
    }

    /// Whether it has failed for no other reason than a finalizer.
    pub fn is_only_held(&self) -> bool {
        let account = locked(&self.account);
        account.cause.is_none() && account.left.iter().any(Leftover::is_held)
    }

    /// The objects that were freed by stripping, if nothing is left. `what` begins the error.
    pub fn outcome(&self, what: &str) -> Result<Vec<Leftover>> {
        let (account, mut seen) = (locked(&self.account), HashSet::new());
        if account.left.is_empty() && account.cause.is_none() {
            return Ok(account.stripped.clone());
        }
        let mut left = account.left.clone();
        left.retain(|it| seen.insert(it.uid.clone()));
        Err(leftovers::failure(
            what,
            self.progress.began.elapsed(),
            &left,
            account.cause.clone().map(Error::from).as_ref(),
        ))
    }

    /// Deletes the recorder's namespace and its pods. It does not wait for the namespace object.
    pub async fn delete_namespace_and_pods(&self, recorder: &Recorder, creates_pods: bool) {
        let emptying =
            Box::pin(pods::delete_namespace_and_pods(&self.cluster, &self.api, recorder, creates_pods));
        let overdue = || {
            let timeline = recorder.timeline();
            killing::overdue(&self.progress, &timeline, timeline.of_kind(&POD))
        };
        let emptied = self.ending_overdue(&overdue, self.progress.following(recorder, emptying)).await;
        let collection = Collection::of("Pod", &recorder.namespace);
        let pods: Vec<_> = (recorder.timeline().of_kind(&POD).filter(|pod| pod.exists()))
            .map(|pod| Located { collection: collection.clone(), object: pod.latest.clone() })
            .collect();
        if emptied.is_ok() {
            self.remove(pods).await;
        } else {
            locked(&self.account).left.extend(pods.iter().map(|pod| Leftover::new(&POD, &pod.object)));
            self.go_on(emptied);
        }
    }

    /// Deletes each object once its owners among them are gone, and returns whether all went. What stays is not yet
    /// a failure.
    pub async fn remove_owners_first(&self, objects: Vec<Located>) -> bool {
        let (left, _) = self.try_to_remove(objects, Order::OwnersFirst).await;
        let has_stalled = left.iter().any(|it| it.state != State::Refused);
        self.has_given_up.fetch_or(has_stalled, Ordering::Relaxed);
        self.progress.note();
        !has_stalled
    }

    /// Deletes them all at once, and returns when they are gone or get no further.
    pub async fn remove(&self, objects: Vec<Located>) {
        let (mut left, fault) = self.try_to_remove(objects, Order::AllAtOnce).await;
        // What the test may not delete goes with its namespace.
        left.retain(|it| it.state != State::Refused || self.is_outside(&it.target));
        locked(&self.account).left.extend(left.iter().flat_map(PendingDeletion::leftovers));
        if let Some(fault) = fault.filter(|_| !left.iter().all(PendingDeletion::is_held)) {
            self.go_on(Err::<(), _>(fault));
        }
    }

    /// As `remove`, and their pods go quickly too.
    pub async fn remove_with_pods(&self, objects: Vec<Located>) {
        let (namespaces, mut others): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|it| it.is_a("Namespace"));
        let mut namespaces: Vec<_> = namespaces.into_iter().map(PendingDeletion::new).collect();
        for namespace in &mut namespaces {
            self.go_on(self.delete(namespace).await);
        }
        namespaces.retain(|it| it.state != State::Done);
        let is_workload =
            |it: &Located| kinds::is_workload(&it.collection.kind) && !it.is_terminating() && !is_held(it);
        others.retain(|it| {
            !(is_workload(it) && namespaces.iter().any(|going| going.target.name() == it.namespace()))
        });
        let (workloads, others): (Vec<_>, Vec<_>) = others.into_iter().partition(is_workload);

        let remove_namespace = async |namespace: PendingDeletion| {
            self.delete_namespace_and_pods(
                &Recorder::new(&self.api, namespace.target.name(), true, Logs::None),
                true,
            )
            .await;
            self.go_on(
                volumes::release(&self.api, namespace.target.name(), &Journal::of(&namespace.target.object))
                    .await,
            );
            self.await_namespace(namespace.target.object).await;
        };
        let remove_workload =
            async |workload: Located| self.go_on(Box::pin(self.remove_workload(&workload)).await);
        let mut homes: HashSet<_> = workloads.iter().map(|it| it.namespace().to_owned()).collect();
        homes.extend(namespaces.iter().map(|it| it.target.name().to_owned()));
        let removals = async {
            tokio::join!(
                together::all(ALL, namespaces.into_iter().map(remove_namespace)),
                together::all(ALL, workloads.into_iter().map(remove_workload)),
                self.remove(others)
            );
        };
        let leaver = self.leaver.as_ref().map(|(namespace, _)| namespace.as_str());
        tokio::select! {
            () = removals => {}
            never = Box::pin(pods::end_simulated(&self.cluster, &self.api, &homes, leaver)) => match never {},
        }
    }

    /// Returns once a namespace that has been emptied of its pods is gone.
    pub async fn await_namespace(&self, object: serde_json::Value) {
        let namespace = PendingDeletion::new(Located { collection: Collection::of("Namespace", ""), object });
        namespace.nudge(&self.api).await;
        self.remove(vec![namespace.target]).await;
    }

    async fn remove_workload(&self, it: &Located) -> Result {
        if self.last_to_leave(&self.api, it).await?.is_none() {
            return Ok(());
        }
        let scope = Scope::on(self.api.clone(), it.namespace()).without_logs();
        let subject = Subject::named(scope, it.collection.kind.clone(), it.name());
        let overdue = || {
            let Some(source) = subject.known_source() else { return Vec::new() };
            let timeline = source.recorder.timeline();
            killing::overdue(&self.progress, &timeline, subject.select(&timeline).pods())
        };
        let terms = Terms::background(self.api.context.clone());
        match self.ending_overdue(&overdue, delete::delete(&subject, &terms, &Deletion::quick())).await {
            Err(error) if error.kind() == ErrorKind::NeverSeen => Ok(()),
            deleted => deleted.inspect(|()| self.progress.note()),
        }
    }

    /// Runs `work`, which waits for pods to go, and kills those that are overdue meanwhile.
    async fn ending_overdue(
        &self,
        overdue: &(dyn Fn() -> Vec<killing::Placed> + Sync),
        work: impl Future<Output = Result>,
    ) -> Result {
        tokio::select! {
            outcome = work => outcome,
            never = Box::pin(killing::end_overdue(&self.cluster, &self.api, overdue)) => match never {},
        }
    }

    /// Returns what stays, and the last request that has failed.
    async fn try_to_remove(
        &self,
        objects: Vec<Located>,
        order: Order,
    ) -> (Vec<PendingDeletion>, Option<Error>) {
        let mut pending: Vec<_> = objects.into_iter().map(PendingDeletion::new).collect();
        let (began, mut fewest_steps, mut fault, mut refused) =
            (Instant::now(), usize::MAX, None, Vec::new());
        let mut next_look_inside = began + HURRY;
        while !pending.is_empty() {
            let mut steps = self.delete_those_due(&mut pending, order).await;
            steps = steps.and(self.read_again(&mut pending).await);
            refused.extend(pending.extract_if(.., |it| it.state == State::Refused));
            pending.retain(|it| it.state != State::Done);
            if Instant::now() >= next_look_inside {
                steps = steps.and(self.free_contents(&mut pending, began.elapsed()).await);
                next_look_inside = Instant::now() + BETWEEN_LOOKS_INSIDE;
            }
            if self.finalizers == Finalizers::Strip && began.elapsed() >= HURRY {
                let is_due = |it: &&PendingDeletion| it.is_held() && it.held_contents.is_empty();
                steps = steps.and(
                    self.strip(pending.iter().filter(is_due).map(|it| &it.target).collect(), true).await,
                );
            }
            fault = steps.err().or(fault);

            let steps_left = pending.iter().map(PendingDeletion::steps_left).sum();
            let is_queued = |it: &PendingDeletion| {
                it.target.is_a("Namespace") && !it.is_held() && began.elapsed() < QUEUEING
            };
            if steps_left < fewest_steps || pending.iter().any(is_queued) {
                fewest_steps = steps_left;
                self.progress.note();
            } else if self.has_stalled(&pending, order) {
                break;
            }
            if !pending.is_empty() {
                tokio::time::sleep(
                    (began.elapsed() / 4).clamp(Duration::from_millis(3), Duration::from_millis(250)),
                )
                .await;
            }
        }
        pending.extend(refused);
        (pending, fault)
    }

    fn has_stalled(&self, pending: &[PendingDeletion], order: Order) -> bool {
        let limit = match order {
            Order::OwnersFirst => WITH_OPERATORS,
            Order::AllAtOnce if self.has_given_up.load(Ordering::Relaxed) => {
                FINALIZING.saturating_sub(WITH_OPERATORS)
            }
            Order::AllAtOnce => FINALIZING,
        };
        let awaits_its_owner =
            |it: &PendingDeletion| order == Order::OwnersFirst && it.state == State::Untouched;
        let are_held = pending.iter().all(|it| it.is_held() || awaits_its_owner(it));
        self.api.context.is_done() || (are_held && self.progress.has_stalled_for(limit))
    }

    fn one_request(&self) -> Api {
        self.api.under(&self.api.context.on_clock(&std::sync::Arc::default()).overtime(ONE_REQUEST))
    }

    fn is_outside(&self, it: &Located) -> bool {
        self.leaver.as_ref().is_none_or(|(namespace, _)| it.namespace() != namespace)
    }

    async fn delete_those_due(&self, pending: &mut [PendingDeletion], order: Order) -> Result {
        let uids: HashSet<_> = pending.iter().map(|it| it.target.uid().to_owned()).collect();
        let has_custom_resources = pending.iter().any(|it| it.target.collection.kind.is_extension());
        let has_to_wait = |it: &Located| {
            it.owner_references()
                .iter()
                .any(|owner| owner["uid"] != it.uid() && uids.contains(owner["uid"].text()))
                || (has_custom_resources && (it.is_a(DEFINITION) || it.is_a("Namespace")))
        };
        let is_due = |it: &&mut PendingDeletion| {
            it.state == State::Untouched && (order == Order::AllAtOnce || !has_to_wait(&it.target))
        };
        all_steps(pending.iter_mut().filter(is_due).map(|it| self.delete(it))).await
    }

    /// The object as it is now, unless it is gone or stays for another test.
    async fn last_to_leave(&self, api: &Api, it: &Located) -> Result<Option<serde_json::Value>> {
        match &self.leaver {
            Some((_, uid)) => sharing::leave(self.cluster.folder(), api, uid, it).await,
            None => {
                Ok(api.get_metadata(&it.collection, it.name()).await?.filter(|now| now.uid() == it.uid()))
            }
        }
    }

    async fn delete(&self, deletion: &mut PendingDeletion) -> Result {
        let deleted = if self.is_outside(&deletion.target) {
            self.delete_outside(deletion).await
        } else {
            let (it, how) = (
                &deletion.target,
                if deletion.target.collection.kind == POD { Removal::Quick } else { Removal::Background },
            );
            self.one_request()
                .delete(&it.collection, it.name(), Some(it.uid()), how)
                .await
                .map(|()| State::Deleted)
        };
        match deleted {
            Ok(state) => deletion.state = state,
            Err(error) => {
                deletion.state =
                    if error.kind() == ErrorKind::Forbidden { State::Refused } else { State::Untouched };
                return Err(error);
            }
        }
        locked(&self.account).has_removed_any |= deletion.state == State::Deleted;
        self.progress.note();
        Ok(())
    }

    async fn delete_outside(&self, deletion: &mut PendingDeletion) -> Result<State> {
        let (api, it) = (self.one_request(), &deletion.target);
        while let Some(now) = self.last_to_leave(&api, it).await? {
            let deleted =
                if now.is_terminating() { Ok(()) } else { api.delete_unchanged(&it.collection, &now).await };
            match deleted {
                // Another test may just have applied it.
                Err(error) if error.code() == Some(409) => continue,
                deleted => deleted?,
            }
            if it.is_a(DEFINITION)
                && let Some(definition) =
                    api.get(&it.collection, it.name()).await?.filter(|now| now.uid() == it.uid())
            {
                conversions::switch_off(&api, &definition).await?;
                deletion.instances = pending::instances_of(&definition, None);
            }
            return Ok(State::Deleted);
        }
        Ok(State::Done)
    }

    async fn read_again(&self, pending: &mut [PendingDeletion]) -> Result {
        let mut by_collection: HashMap<_, Vec<_>> = HashMap::new();
        for deletion in pending.iter_mut().filter(|it| matches!(it.state, State::Untouched | State::Deleted))
        {
            by_collection.entry(deletion.target.collection.clone()).or_default().push(deletion);
        }
        let read = async |(collection, group): (Collection, Vec<&mut PendingDeletion>)| {
            let listed = if group.len() > AT_ONCE {
                pending::list(&self.one_request(), &collection).await.ok()
            } else {
                None
            };
            let mut listed = listed.map(|all| {
                all.into_iter().map(|it| (it.uid().to_owned(), it.object)).collect::<HashMap<_, _>>()
            });
            for deletion in group {
                let now = match &mut listed {
                    Some(listed) => listed.remove(deletion.target.uid()),
                    None => {
                        match self.one_request().get_metadata(&collection, deletion.target.name()).await {
                            Err(error) if error.kind() == ErrorKind::Forbidden => {
                                deletion.state = State::Refused;
                                continue;
                            }
                            read => read?,
                        }
                    }
                };
                match now.filter(|now| now.uid() == deletion.target.uid()) {
                    Some(now) => deletion.target.object = now,
                    None => deletion.state = State::Done,
                }
            }
            Ok(())
        };
        all_steps(by_collection.into_iter().map(read)).await
    }

    /// Finds what holds a CRD or a namespace from inside, and strips it where that is allowed.
    async fn free_contents(&self, pending: &mut [PendingDeletion], waited: Duration) -> Result {
        let strips = self.finalizers == Finalizers::Strip;
        let free = async |deletion: &mut PendingDeletion| {
            deletion.look_inside(&self.one_request()).await?;
            let (mut own, mut abandoned) = (Vec::new(), Vec::new());
            for content in &deletion.held_contents {
                match self.other_test_with(content) {
                    // That test has its own verdict on the finalizer to give.
                    Some(test) if lock_table::is_live(self.cluster.folder(), &test) => self.progress.note(),
                    Some(_) if self.cluster.is_own() => abandoned.push(content),
                    _ if strips => own.push(content),
                    _ => {}
                }
            }
            self.strip(abandoned, false).await.and(self.strip(own, true).await)
        };
        let is_due =
            |it: &&mut PendingDeletion| it.state == State::Deleted && (strips || it.is_overdue(waited));
        all_steps(pending.iter_mut().filter(is_due).map(free)).await
    }

    /// The namespace of another test that has left this object in a CRD that they have shared.
    fn other_test_with(&self, content: &Located) -> Option<String> {
        let home = Some(content.namespace().to_owned())
            .filter(|it| !it.is_empty() && Journal::exists(self.cluster.folder(), it));
        let test = home.or_else(|| sharing::makers(&self.cluster, content).pop())?;
        self.leaver.as_ref().is_none_or(|(own, _)| *own != test).then_some(test)
    }

    async fn strip(&self, objects: Vec<&Located>, is_reported: bool) -> Result {
        let strip = async |it: &Located| {
            let stripped = pending::strip(&self.one_request(), it).await?;
            // A pod's controller has not had its time, since that begins only when the pod has stopped.
            locked(&self.account)
                .stripped
                .extend(stripped.filter(|_| is_reported && it.collection.kind != POD));
            Ok(())
        };
        all_steps(objects.into_iter().map(strip)).await
    }
}

/// Runs them all, a few at a time, and returns the first error.
fn all_steps<'a>(
    steps: impl Iterator<Item = impl Future<Output = Result> + Send + 'a>,
) -> impl Future<Output = Result> {
    together::all(AT_ONCE, steps).map(Result::from_iter)
}
