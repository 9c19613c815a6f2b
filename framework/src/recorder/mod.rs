//! The only code that watches: fills a timeline, and follows logs.

mod catching_up;
mod feed;
mod inotify;
mod listing;
mod logs;
mod nodes;
mod ownership;
mod simulated;

use std::cell::Cell;
use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use serde_json::Value;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use crate::api::{Api, Collection, Query};
use crate::base::settings;
use crate::base::sync::locked;
use crate::base::text::secrets::{self, Secrets};
use crate::base::uptime;
use crate::timeline::{Kind, Object, RecordId, SECRET, Timeline, Via};
use crate::{Context, Result, kinds};
use feed::Feed;
pub(crate) use logs::Logs;

/// Records objects of one namespace, or cluster-scoped ones, until it is dropped.
pub(crate) struct Recorder(Arc<Shared>);

pub(crate) struct Shared {
    api: Api,
    pub namespace: String,
    /// Watches whole kinds, rather than only what is asked about.
    whole: bool,
    follows_owners: AtomicBool,
    logs: Logs,
    simulated: OnceLock<simulated::Simulated>,
    log_streams: Semaphore,
    log_reads: Semaphore,
    pub secrets: Arc<Secrets>,
    /// The resource version with which the namespace was created.
    pub first_version: OnceLock<String>,
    /// The kinds of owners that have turned up, and are followed if they can be.
    owner_kinds: Mutex<HashSet<Kind>>,
    origin: Instant,
    pub started: SystemTime,
    timeline: Mutex<Timeline>,
    changed: watch::Sender<()>,
    feeds: Mutex<Vec<Arc<Feed>>>,
    /// Tells which objects are not to be recorded, since they are other tests'.
    pub sieve: OnceLock<Sieve>,
    /// The UIDs of those.
    hidden: Mutex<HashSet<String>>,
}

pub(crate) type Sieve = Box<dyn Fn(Value) -> BoxFuture<'static, bool> + Send + Sync>;

impl std::ops::Deref for Recorder {
    type Target = Arc<Shared>;

    fn deref(&self) -> &Arc<Shared> {
        &self.0
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.api.context.cancel();
    }
}

impl Recorder {
    pub fn new(api: &Api, namespace: &str, whole: bool, logs: Logs) -> Arc<Self> {
        Arc::new(Self(Arc::new(Shared {
            api: api.under(&Context::new()),
            namespace: namespace.to_owned(),
            whole,
            follows_owners: whole.into(),
            logs,
            simulated: OnceLock::new(),
            log_streams: Semaphore::new(logs::MOST_STREAMS),
            log_reads: Semaphore::new(logs::MOST_READS),
            secrets: Secrets::current(),
            first_version: OnceLock::new(),
            owner_kinds: Mutex::default(),
            origin: Instant::now(),
            started: SystemTime::now(),
            timeline: Mutex::new(Timeline::new(kinds::new_stages, settings::memory())),
            changed: watch::Sender::new(()),
            feeds: Mutex::default(),
            sieve: OnceLock::new(),
            hidden: Mutex::default(),
        })))
    }
}

impl Shared {
    pub fn timeline(&self) -> MutexGuard<'_, Timeline> {
        assert!(!ASKING.get(), "a predicate must not use kindtest's handles");
        locked(&self.timeline)
    }

    pub fn now(&self) -> Duration {
        uptime::elapsed(self.origin)
    }

    pub fn edit<T>(&self, change: impl FnOnce(&mut Timeline) -> T) -> T {
        let result = change(&mut self.timeline());
        self.changed.send_replace(());
        result
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.api.context.spawn(Box::pin(self.secrets.over(task)));
    }

    pub fn record(self: &Arc<Self>, kind: &Kind, object: Value, via: Via) -> RecordId {
        if *kind == SECRET {
            secrets::learn(&object);
        } else if self
            .timeline()
            .find(kind, object.name(), object.uid())
            .is_none_or(|known| known.generation() != object.generation())
        {
            secrets::learn_from_containers(&object);
        }
        self.follow_owners(kind, &object);
        self.look_at_nodes(kind, &object);
        let (id, new_attempts, dependents) = self.edit(|timeline| {
            let known = timeline.find(kind, object.name(), object.uid()).map(|record| record.attempts.len());
            let id = timeline.record(kind, object, via, self.now());
            self.simulated.get().inspect(|simulated| simulated.changed(timeline, id));
            let record = timeline.get(id);
            let dependents = if known.is_none() { self.dependents_of(record) } else { Vec::new() };
            (id, known.unwrap_or(0)..record.attempts.len(), dependents)
        });
        for query in dependents {
            self.follow(query);
        }
        for attempt in
            new_attempts.filter(|_| !self.is_simulated() || !self.timeline().get(id).is_simulated())
        {
            self.spawn(logs::follow(self.clone(), id, attempt));
        }
        id
    }

    /// What is on record stays so. What was hidden may become the test's too, but not on its way out.
    async fn hides(&self, kind: &Kind, object: &Value, via: Via) -> bool {
        let Some(sieve) = self.sieve.get() else { return false };
        if self.timeline().find(kind, object.name(), object.uid()).is_some() {
            return false;
        }
        let is_going = via == Via::Deletion || object.is_terminating();
        let was_hidden = locked(&self.hidden).contains(object.uid());
        let is_hidden = (is_going && was_hidden) || sieve(object.clone()).await;
        if is_hidden {
            locked(&self.hidden).insert(object.uid().to_owned());
            self.edit(|_| ());
        }
        is_hidden
    }

    /// The record of an object that was read outside the watch. A known one is left as it is, since
    /// the read could overtake states that the watch has yet to deliver.
    pub fn find_or_record(self: &Arc<Self>, kind: &Kind, object: &Value) -> RecordId {
        let known = self.timeline().find(kind, object.name(), object.uid()).map(|it| it.id);
        known.unwrap_or_else(|| self.record(kind, object.clone(), Via::Snapshot))
    }

    /// The Events about an object and its dependents, whose names start with (most of) its own.
    pub fn events_about(&self, name: &str) -> Query {
        let prefix = name.chars().take(40).collect();
        Query { name_prefix: Some(prefix), ..Collection::of("Event", &self.namespace).all() }
    }

    /// Starts recording what the query selects, unless that is under way.
    pub fn follow(self: &Arc<Self>, query: Query) -> Arc<Feed> {
        let query = if self.whole { query.collection.all() } else { query };
        let mut feeds = locked(&self.feeds);
        if let Some(feed) = feeds.iter().find(|feed| feed.query.includes(&query)) {
            return feed.clone();
        }
        let feed = Arc::new(Feed::new(query));
        feeds.push(feed.clone());
        self.spawn(feed::run(self.clone(), feed.clone(), None));
        feed
    }

    /// As `follow`, but with no list: a new namespace is empty, so a watch from its first version misses nothing. That
    /// holds only where all kinds are in one etcd, as in kindtest's own clusters.
    pub fn follow_from_the_start(self: &Arc<Self>, query: Query) {
        let feed = Arc::new(Feed::new(query));
        locked(&self.feeds).push(feed.clone());
        self.spawn(feed::run(self.clone(), feed, self.first_version.get().cloned()));
    }

    fn feeds_of(&self, kind: &Kind) -> Vec<Arc<Feed>> {
        locked(&self.feeds).iter().filter(|feed| feed.query.collection.kind == *kind).cloned().collect()
    }

    /// Fails if the server refuses to show objects of that kind.
    pub fn permitted(&self, kind: &Kind) -> Result {
        self.feeds_of(kind).iter().try_for_each(|feed| feed.permitted())
    }

    /// The one wait loop: asks again after every change, and at the time that `ask` names.
    pub async fn until<T>(
        &self,
        context: &Context,
        what: &str,
        mut ask: impl FnMut(&Timeline, Duration) -> ControlFlow<T, Option<Duration>> + Send,
    ) -> Result<T> {
        let asking = async {
            let mut changes = self.changed.subscribe();
            loop {
                changes.mark_unchanged();
                let began = Instant::now();
                let answer = {
                    let (timeline, _asking) = (self.timeline(), Asking::begin());
                    ask(&timeline, self.now())
                };
                let wake = match answer {
                    ControlFlow::Break(answer) => return answer,
                    ControlFlow::Continue(wake) => wake,
                };
                // Asking about n pods after each of their changes would cost n squared.
                let cost = began.elapsed();
                if cost > Duration::from_micros(300) {
                    tokio::time::sleep((cost * 50).min(Duration::from_millis(500))).await;
                }
                match wake {
                    Some(wake) => {
                        drop(tokio::time::timeout(wake.saturating_sub(self.now()), changes.changed()).await);
                    }
                    None => drop(changes.changed().await),
                }
            }
        };
        context.bound(what, asking).await
    }

    pub async fn until_some<T>(
        &self,
        context: &Context,
        what: &str,
        mut ask: impl FnMut(&Timeline) -> Option<T> + Send,
    ) -> Result<T> {
        let ask =
            |timeline: &Timeline, _| ask(timeline).map_or(ControlFlow::Continue(None), ControlFlow::Break);
        self.until(context, what, ask).await
    }
}

thread_local! {
    static ASKING: Cell<bool> = const { Cell::new(false) };
}

/// Turns what would be a deadlock in a test's predicate into a panic.
struct Asking;

impl Asking {
    fn begin() -> Self {
        ASKING.set(true);
        Self
    }
}

impl Drop for Asking {
    fn drop(&mut self) {
        ASKING.set(false);
    }
}
