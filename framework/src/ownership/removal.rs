//! Deletes many objects side by side, so that one which is held delays no other, and keeps account of what stays.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;

use super::doomed::{self, Doomed, State};
use super::journal::Journal;
use super::leftovers::{self, Leftover, is_held};
use super::name::{DEFINITION, Located};
use super::progress::Progress;
use super::{conversions, killing, pods, seats, sharing};
use crate::api::{AT_ONCE, Api, Collection, Removal};
use crate::base::sync::locked;
use crate::base::together::{self, ALL};
use crate::recorder::{Logs, Recorder};
use crate::timeline::{Fields, Object, POD};
use crate::wait::Terms;
use crate::waiting::{Scope, Subject};
use crate::writing::delete;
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
    pub progress: Progress,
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
        let progress = Progress::new(&api.context);
        let (api, has_given_up, account) = (api.under(&progress.context), false.into(), Mutex::default());
        Self { cluster: cluster.clone(), api, progress, finalizers, leaver: None, has_given_up, account }
    }

    /// For what a dead test has left. In a named cluster, a finalizer may guard something real, such as a load balancer.
    pub(super) fn of_leftovers(cluster: &Cluster, api: &Api) -> Self {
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
    pub async fn empty(&self, recorder: &Recorder, creates_pods: bool) {
        let emptying = Box::pin(pods::empty(&self.cluster, &self.api, recorder, creates_pods));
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
        left.retain(|it| it.state != State::Refused || self.is_outside(&it.it));
        locked(&self.account).left.extend(left.iter().flat_map(Doomed::leftovers));
        if let Some(fault) = fault.filter(|_| !left.iter().all(Doomed::is_held)) {
            self.go_on(Err::<(), _>(fault));
        }
    }

    /// As `remove`, and their pods go quickly too.
    pub async fn remove_with_pods(&self, objects: Vec<Located>) {
        let (namespaces, mut others): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|it| it.is_a("Namespace"));
        let mut namespaces: Vec<_> = namespaces.into_iter().map(Doomed::new).collect();
        for namespace in &mut namespaces {
            self.go_on(self.delete(namespace).await);
        }
        namespaces.retain(|it| it.state != State::Done);
        let is_workload =
            |it: &Located| kinds::is_workload(&it.collection.kind) && !it.is_terminating() && !is_held(it);
        others.retain(|it| {
            !(is_workload(it) && namespaces.iter().any(|going| going.it.name() == it.namespace()))
        });
        let (workloads, others): (Vec<_>, Vec<_>) = others.into_iter().partition(is_workload);

        let remove_namespace = async |namespace: Doomed| {
            self.empty(&Recorder::new(&self.api, namespace.it.name(), true, Logs::None), true).await;
            self.await_namespace(namespace.it.object).await;
        };
        let remove_workload =
            async |workload: Located| self.go_on(Box::pin(self.remove_workload(&workload)).await);
        let mut homes: HashSet<_> = workloads.iter().map(|it| it.namespace().to_owned()).collect();
        homes.extend(namespaces.iter().map(|it| it.it.name().to_owned()));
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
            never = Box::pin(pods::end_played(&self.cluster, &self.api, &homes, leaver)) => match never {},
        }
    }

    /// Returns once a namespace that has been emptied of its pods is gone.
    pub async fn await_namespace(&self, object: serde_json::Value) {
        let namespace = Doomed::new(Located { collection: Collection::of("Namespace", ""), object });
        namespace.nudge(&self.api).await;
        self.remove(vec![namespace.it]).await;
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
        match self.ending_overdue(&overdue, delete::delete(&subject, &terms)).await {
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
    async fn try_to_remove(&self, objects: Vec<Located>, order: Order) -> (Vec<Doomed>, Option<Error>) {
        let mut pending: Vec<_> = objects.into_iter().map(Doomed::new).collect();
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
                let is_due = |it: &&Doomed| it.is_held() && it.held_contents.is_empty();
                steps = steps
                    .and(self.strip(pending.iter().filter(is_due).map(|it| &it.it).collect(), true).await);
            }
            fault = steps.err().or(fault);

            let steps_left = pending.iter().map(Doomed::steps_left).sum();
            let is_queued =
                |it: &Doomed| it.it.is_a("Namespace") && !it.is_held() && began.elapsed() < QUEUEING;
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

    fn has_stalled(&self, pending: &[Doomed], order: Order) -> bool {
        let limit = match order {
            Order::OwnersFirst => WITH_OPERATORS,
            Order::AllAtOnce if self.has_given_up.load(Ordering::Relaxed) => {
                FINALIZING.saturating_sub(WITH_OPERATORS)
            }
            Order::AllAtOnce => FINALIZING,
        };
        let awaits_its_owner = |it: &Doomed| order == Order::OwnersFirst && it.state == State::Untouched;
        let are_held = pending.iter().all(|it| it.is_held() || awaits_its_owner(it));
        self.api.context.is_done() || (are_held && self.progress.has_stalled_for(limit))
    }

    fn one_request(&self) -> Api {
        self.api.under(&self.api.context.on_clock(&std::sync::Arc::default()).overtime(ONE_REQUEST))
    }

    fn is_outside(&self, it: &Located) -> bool {
        self.leaver.as_ref().is_none_or(|(namespace, _)| it.namespace() != namespace)
    }

    async fn delete_those_due(&self, pending: &mut [Doomed], order: Order) -> Result {
        let uids: HashSet<_> = pending.iter().map(|it| it.it.uid().to_owned()).collect();
        let has_custom_resources = pending.iter().any(|it| it.it.collection.kind.is_extension());
        let has_to_wait = |it: &Located| {
            it.owner_references()
                .iter()
                .any(|owner| owner["uid"] != it.uid() && uids.contains(owner["uid"].text()))
                || (has_custom_resources && (it.is_a(DEFINITION) || it.is_a("Namespace")))
        };
        let is_due = |it: &&mut Doomed| {
            it.state == State::Untouched && (order == Order::AllAtOnce || !has_to_wait(&it.it))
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

    async fn delete(&self, doomed: &mut Doomed) -> Result {
        let deleted = if self.is_outside(&doomed.it) {
            self.delete_outside(doomed).await
        } else {
            let (it, how) = (
                &doomed.it,
                if doomed.it.collection.kind == POD { Removal::Quick } else { Removal::Background },
            );
            self.one_request()
                .delete(&it.collection, it.name(), Some(it.uid()), how)
                .await
                .map(|()| State::Deleted)
        };
        match deleted {
            Ok(state) => doomed.state = state,
            Err(error) => {
                doomed.state =
                    if error.kind() == ErrorKind::Forbidden { State::Refused } else { State::Untouched };
                return Err(error);
            }
        }
        locked(&self.account).has_removed_any |= doomed.state == State::Deleted;
        self.progress.note();
        Ok(())
    }

    async fn delete_outside(&self, doomed: &mut Doomed) -> Result<State> {
        let (api, it) = (self.one_request(), &doomed.it);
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
                doomed.instances = doomed::instances_of(&definition, None);
            }
            return Ok(State::Deleted);
        }
        Ok(State::Done)
    }

    async fn read_again(&self, pending: &mut [Doomed]) -> Result {
        let mut by_collection: HashMap<_, Vec<_>> = HashMap::new();
        for doomed in pending.iter_mut().filter(|it| matches!(it.state, State::Untouched | State::Deleted)) {
            by_collection.entry(doomed.it.collection.clone()).or_default().push(doomed);
        }
        let read = async |(collection, group): (Collection, Vec<&mut Doomed>)| {
            let listed = if group.len() > AT_ONCE {
                doomed::list(&self.one_request(), &collection).await.ok()
            } else {
                None
            };
            let mut listed = listed.map(|all| {
                all.into_iter().map(|it| (it.uid().to_owned(), it.object)).collect::<HashMap<_, _>>()
            });
            for doomed in group {
                let now = match &mut listed {
                    Some(listed) => listed.remove(doomed.it.uid()),
                    None => match self.one_request().get_metadata(&collection, doomed.it.name()).await {
                        Err(error) if error.kind() == ErrorKind::Forbidden => {
                            doomed.state = State::Refused;
                            continue;
                        }
                        read => read?,
                    },
                };
                match now.filter(|now| now.uid() == doomed.it.uid()) {
                    Some(now) => doomed.it.object = now,
                    None => doomed.state = State::Done,
                }
            }
            Ok(())
        };
        all_steps(by_collection.into_iter().map(read)).await
    }

    /// Finds what holds a CRD or a namespace from inside, and strips it where that is allowed.
    async fn free_contents(&self, pending: &mut [Doomed], waited: Duration) -> Result {
        let strips = self.finalizers == Finalizers::Strip;
        let free = async |doomed: &mut Doomed| {
            doomed.look_inside(&self.one_request()).await?;
            let (mut own, mut abandoned) = (Vec::new(), Vec::new());
            for content in &doomed.held_contents {
                match self.other_test_with(content) {
                    // That test has its own verdict on the finalizer to give.
                    Some(test) if seats::is_taken(self.cluster.folder(), &test) => self.progress.note(),
                    Some(_) if self.cluster.is_own() => abandoned.push(content),
                    _ if strips => own.push(content),
                    _ => {}
                }
            }
            self.strip(abandoned, false).await.and(self.strip(own, true).await)
        };
        let is_due = |it: &&mut Doomed| it.state == State::Deleted && (strips || it.is_overdue(waited));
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
            let stripped = doomed::strip(&self.one_request(), it).await?;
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
