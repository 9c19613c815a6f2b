//! The only code that watches: fills a timeline, and follows logs.

mod feed;
mod logs;

use std::cell::Cell;
use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;
use tracing::Instrument;

use crate::api::{Api, Collection, Query};
use crate::explain::secrets;
use crate::sync::locked;
use crate::timeline::{EVENT, Fields, Kind, POD, Record, RecordId, SECRET, Timeline, Via};
use crate::{Context, Result};
use feed::Feed;
pub(crate) use logs::Logs;

/// Records objects of one namespace, or cluster-scoped ones, until it is dropped.
pub(crate) struct Recorder(Arc<Shared>);

pub(crate) struct Shared {
    api: Api,
    pub namespace: String,
    /// Watches whole kinds, rather than only what is asked about.
    whole: bool,
    logs: Logs,
    log_slots: Semaphore,
    origin: Instant,
    pub started: SystemTime,
    timeline: Mutex<Timeline>,
    changed: watch::Sender<()>,
    feeds: Mutex<Vec<Arc<Feed>>>,
}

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
            logs,
            log_slots: Semaphore::new(256),
            origin: Instant::now(),
            started: SystemTime::now(),
            timeline: Mutex::default(),
            changed: watch::Sender::new(()),
            feeds: Mutex::default(),
        })))
    }
}

impl Shared {
    pub fn timeline(&self) -> MutexGuard<'_, Timeline> {
        assert!(!ASKING.get(), "a predicate must not use kindtest's handles");
        locked(&self.timeline)
    }

    pub fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    pub fn edit<T>(&self, change: impl FnOnce(&mut Timeline) -> T) -> T {
        let result = change(&mut self.timeline());
        self.changed.send_replace(());
        result
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let context = self.api.context.clone();
        tokio::spawn(async move { drop(context.bound("the recorder", task).await) }.in_current_span());
    }

    pub fn record(self: &Arc<Self>, kind: &Kind, object: Value, via: Via) -> RecordId {
        if *kind == SECRET {
            secrets::learn(&object);
        }
        let (id, attempts, pods) = self.edit(|timeline| {
            let metadata = &object["metadata"];
            let known = timeline.find(kind, metadata["name"].text(), metadata["uid"].text());
            let (is_new, followed) = (known.is_none(), known.map_or(0, |record| record.pod.attempts.len()));
            let id = timeline.record(kind, object, via, self.now());
            let record = timeline.get(id);
            (
                id,
                followed..record.pod.attempts.len(),
                (is_new && kind.owns_pods()).then(|| self.pods_of(record)),
            )
        });
        if let Some(pods) = pods {
            self.follow(pods);
        }
        for attempt in attempts {
            self.spawn(logs::follow(self.clone(), id, attempt));
        }
        id
    }

    /// The record of an object that was read outside the watch. A known one is left as it is, since
    /// the read could overtake states that the watch has yet to deliver.
    pub fn find_or_record(self: &Arc<Self>, kind: &Kind, object: &Value) -> RecordId {
        let metadata = &object["metadata"];
        let known =
            self.timeline().find(kind, metadata["name"].text(), metadata["uid"].text()).map(|it| it.id);
        known.unwrap_or_else(|| self.record(kind, object.clone(), Via::Snapshot))
    }

    /// At least the pods of a workload. A pod stands for itself.
    pub fn pods_of(&self, workload: &Record) -> Query {
        let pods = Collection::of("Pod", &self.namespace).all();
        if workload.kind == POD {
            pods.named(&workload.name)
        } else {
            pods.labelled(workload.latest["spec"]["selector"]["matchLabels"].pairs())
        }
    }

    /// The Warnings about an object and its pods, whose names start with (most of) its own.
    pub fn warnings_about(&self, name: &str) -> Query {
        let prefix = name.chars().take(40).collect();
        Query { warnings_about: Some(prefix), ..Collection::of("Event", &self.namespace).all() }
    }

    /// Starts recording what the query selects, unless that is under way.
    pub fn follow(self: &Arc<Self>, query: Query) -> Arc<Feed> {
        let query = if self.whole { query.collection.all() } else { query };
        let mut feeds = locked(&self.feeds);
        if let Some(feed) = feeds.iter().find(|feed| feed.query == query) {
            return feed.clone();
        }
        let feed = Arc::new(Feed::new(query));
        feeds.push(feed.clone());
        self.spawn(feed::run(self.clone(), feed.clone()));
        feed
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
                    Some(wake) => drop(tokio::time::timeout_at(self.origin + wake, changes.changed()).await),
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

    /// Follows the query and returns once it has been listed, so that nothing later is missed.
    pub async fn attend(self: &Arc<Self>, context: &Context, query: Query) -> Result {
        let what = format!("the API server to {}", query.collection.what("list"));
        let feed = self.follow(query);
        self.until_some(context, &what, |_| feed.listed()).await?
    }

    /// Returns once the timeline is as new as a read made now.
    pub async fn catch_up(self: &Arc<Self>, context: &Context, query: &Query) -> Result {
        self.attend(context, query.clone()).await?;
        let (kind, feed) = (&query.collection.kind, self.follow(query.clone()));
        let mut listing: Listing = self.api.under(context).json(&query.list().metadata_only()).await?;
        let mut behind: Vec<_> =
            listing.items.take().into_iter().flatten().map(|item| item.metadata).collect();
        behind.retain(|item| query.admits(&item.name));
        let listed: HashSet<_> = behind.iter().map(|item| item.uid.clone()).collect();
        let mut nudge = self.now() + Duration::from_millis(500);
        let ask = |timeline: &Timeline, now| {
            if let Err(refusal) = self.permitted(kind) {
                return ControlFlow::Break(Err(refusal));
            }
            // After a later list, what is still missing has come and gone unseen.
            let is_overtaken = feed.listed_version() > listing.metadata.version();
            behind.retain(|item| match timeline.find(kind, &item.name, &item.uid) {
                Some(record) => record.exists() && record.version < item.version(),
                None => !is_overtaken,
            });
            let lingers = |record: &Record| {
                record.exists()
                    && record.version <= listing.metadata.version()
                    && !listed.contains(&record.uid)
                    && query.covers(record)
            };
            if behind.is_empty() && !timeline.of_kind(kind).any(lingers) {
                return ControlFlow::Break(Ok(()));
            }
            if now >= nudge {
                // The watch may be hanging. Opening it again loses nothing.
                self.feeds_of(kind).iter().for_each(|feed| feed.reconnect());
                nudge = now + Duration::from_secs(3);
            }
            ControlFlow::Continue(Some(nudge))
        };
        self.until(context, &format!("the watch on {} to catch up", kind.label("objects")), ask).await?
    }

    /// Returns once every change made so far is recorded or known to be lost. Unlike a read, this
    /// accounts for objects that have come and gone. Takes a second.
    pub async fn flush(&self, context: &Context, kinds: &[&Kind]) -> Result {
        let feeds: Vec<_> = kinds.iter().flat_map(|kind| self.feeds_of(kind)).collect();
        let tickets: Vec<_> = feeds.iter().map(|feed| feed.ask_to_flush()).collect();
        let done =
            |_: &Timeline| feeds.iter().zip(&tickets).all(|(feed, it)| feed.flushed(*it)).then_some(());
        self.until_some(context, "the watches to catch up", done).await?;
        kinds.iter().filter(|kind| ***kind != EVENT).try_for_each(|kind| self.permitted(kind))
    }

    /// Returns once the logs of these pods' ended containers are in.
    pub async fn drain(&self, context: &Context, pods: &[RecordId]) -> Result {
        let drained = |timeline: &Timeline| {
            let mut attempts = pods.iter().flat_map(|id| &timeline.get(*id).pod.attempts);
            attempts.all(|attempt| attempt.exit.is_none() || attempt.log.end.is_some()).then_some(())
        };
        self.until_some(context, "logs", drained).await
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

#[derive(Deserialize)]
struct Listing<Item = Listed> {
    metadata: Metadata,
    items: Option<Vec<Item>>,
}

#[derive(Deserialize)]
struct Listed {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
}

impl Metadata {
    fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or_default()
    }
}
