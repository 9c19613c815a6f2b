//! One list-and-watch. It is not kube's `watcher`, which hides where it had to skip changes.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::AsyncBufReadExt;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::Notify;

use super::Shared;
use super::listing::Listing;
use crate::api::Query;
use crate::base::error::StoredError;
use crate::base::sync::locked;
use crate::timeline::{Fields, Gap, Object, Via};
use crate::{Result, kinds};

/// For most kinds the server sends a bookmark every minute, so a longer silence may be a dead connection.
const LONGEST_SILENCE: Duration = Duration::from_secs(75);
/// In seconds. kube refuses more.
const LONGEST_WATCH: u32 = 290;
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long to go without a right before asking for it again. It may have been granted meanwhile.
const AFTER_REFUSAL: Duration = Duration::from_secs(5);

pub(crate) struct Feed {
    pub(super) query: Query,
    state: Mutex<State>,
    reconnect: Notify,
}

#[derive(Default)]
struct State {
    /// The version of its last list.
    listed: Option<u64>,
    refusal: Option<StoredError>,
    /// A flush is a watch that the server ends after a second: all that came before has then arrived.
    flushes_asked: u64,
    flushes_done: u64,
}

/// How one watch ended.
enum WatchEnd {
    /// The server ended it, so everything up to then was sent.
    Clean,
    Reconnect,
    Cut,
    Silent,
    Expired,
    Refused,
}

/// Since when changes have gone unrecorded, and why.
type OpenGap = (Duration, &'static str);

impl Feed {
    pub(super) fn new(query: Query) -> Self {
        Self { query, state: Mutex::default(), reconnect: Notify::new() }
    }

    pub(super) fn permitted(&self) -> Result {
        locked(&self.state).refusal.clone().map_or(Ok(()), |refusal| Err(refusal.into()))
    }

    /// `None` until its first list has been answered.
    pub(super) fn has_begun(&self) -> Option<Result> {
        let permitted = self.permitted();
        (permitted.is_err() || locked(&self.state).listed.is_some()).then_some(permitted)
    }

    pub(super) fn listed_version(&self) -> u64 {
        locked(&self.state).listed.unwrap_or_default()
    }

    pub(super) fn reconnect(&self) {
        self.reconnect.notify_one();
    }

    /// Returns the ticket for `has_flushed`.
    pub(super) fn ask_to_flush(&self) -> u64 {
        let mut state = locked(&self.state);
        state.flushes_asked += 1;
        self.reconnect();
        state.flushes_asked
    }

    pub(super) fn has_flushed(&self, ticket: u64) -> bool {
        let state = locked(&self.state);
        state.flushes_done >= ticket || state.refusal.is_some()
    }
}

struct Watcher {
    recorder: Arc<Shared>,
    feed: Arc<Feed>,
    /// Where the next watch starts.
    version: String,
    /// When the recording was last known to be complete.
    heard: Duration,
    /// After a refused watch, it polls until then.
    polls_until: Duration,
}

/// With `empty_at`, a version at which there was nothing to list, it begins with a watch from there.
pub(super) async fn run(recorder: Arc<Shared>, feed: Arc<Feed>, empty_at: Option<String>) {
    // The server remembers recent changes. So a workload that is first watched late has its whole past.
    let is_late = kinds::is_workload(&feed.query.collection.kind);
    let mut replay_from = recorder.first_version.get().filter(|_| is_late).cloned();
    let mut watcher = Watcher {
        recorder,
        feed,
        version: String::new(),
        heard: Duration::ZERO,
        polls_until: Duration::ZERO,
    };
    let mut gap = None;
    if let Some(version) = empty_at {
        watcher.update(|state| state.listed = Some(version.parse().unwrap_or_default()));
        (watcher.version, replay_from) = (version, None);
        gap = Some(watcher.watch_until_gap().await);
    }
    loop {
        let refusal = watcher.list(gap, replay_from.take()).await.err().map(|error| error.stored());
        if refusal.is_none() {
            gap = Some(watcher.watch_until_gap().await);
        } else {
            watcher.update(|state| state.refusal = refusal);
            gap.get_or_insert((watcher.recorder.now(), "listing was refused"));
            watcher.pause(AFTER_REFUSAL).await;
        }
    }
}

impl Watcher {
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut locked(&self.feed.state));
        self.recorder.edit(|_| ());
    }

    async fn pause(&self, duration: Duration) {
        drop(tokio::time::timeout(duration, self.feed.reconnect.notified()).await);
    }

    async fn list(&mut self, gap: Option<OpenGap>, replay_from: Option<String>) -> Result {
        let (recorder, query) = (&self.recorder, &self.feed.query);
        let (kind, flushes_asked) = (&query.collection.kind, locked(&self.feed.state).flushes_asked);
        let listing: Listing<Box<RawValue>> = recorder.api.json(&query.list()).await?;
        let items = listing.items.as_deref().unwrap_or_default();
        if let Some(version) = replay_from.filter(|_| !items.is_empty()) {
            (self.version, self.heard) = (version, recorder.now());
            self.update(|state| state.listed = Some(0));
            return Ok(());
        }
        gap.inspect(|gap| self.close_gap(*gap));
        let mut present = HashSet::new();
        for item in items {
            let object: Value = serde_json::from_str(item.get())?;
            if query.admits(object.name()) && !recorder.hides(kind, &object, Via::Snapshot).await {
                present.insert(recorder.record(kind, object, Via::Snapshot));
            }
        }
        let missing: Vec<_> = {
            let timeline = recorder.timeline();
            let older =
                timeline.of_kind(kind).filter(|it| it.exists() && it.version <= listing.metadata.version());
            let missing = older.filter(|it| !present.contains(&it.id) && query.covers(it));
            missing.map(|it| (it.id, it.name.clone(), it.uid.clone())).collect()
        };
        for (id, name, uid) in missing {
            if !self.was_relabelled(&name, &uid).await {
                recorder.edit(|timeline| {
                    timeline.vanish(id, recorder.now());
                    recorder.simulated.get().inspect(|simulated| simulated.changed(timeline, id));
                });
            }
        }
        self.update(|state| {
            (state.listed, state.refusal, state.flushes_done) =
                (Some(listing.metadata.version()), None, flushes_asked);
        });
        (self.version, self.heard) = (listing.metadata.resource_version, self.recorder.now());
        Ok(())
    }

    fn close_gap(&self, (from, cause): OpenGap) {
        let gap = Gap { kind: self.feed.query.collection.kind.clone(), from, to: self.recorder.now(), cause };
        tracing::debug!(kind = %gap.kind.name, cause, "gap in the recording");
        self.recorder.edit(|timeline| {
            match timeline.gaps.iter_mut().rfind(|it| it.kind == gap.kind && it.cause == cause) {
                Some(last) if last.to + POLL_INTERVAL >= from => last.to = gap.to,
                _ => timeline.gaps.push(gap),
            }
        });
    }

    /// An object that loses a selected label leaves the watch just as a deleted one does. Such a one
    /// is followed by its name from here on.
    async fn was_relabelled(&self, name: &str, uid: &str) -> bool {
        if self.feed.query.labels.is_empty() {
            return false;
        }
        let by_name = self.feed.query.collection.clone().all().named(name);
        let found = self.recorder.api.list(&by_name).await.unwrap_or_default();
        let Some(object) = found.into_iter().find(|object| object.uid() == uid) else { return false };
        self.recorder.record(&by_name.collection.kind, object, Via::Change);
        self.recorder.follow(by_name);
        true
    }

    /// Watches again and again, until it has to list.
    async fn watch_until_gap(&mut self) -> OpenGap {
        // The server's version after a long silence. See below.
        let mut quiet_version = None;
        loop {
            if self.recorder.now() < self.polls_until {
                self.pause(POLL_INTERVAL).await;
                return (self.heard, "watching is not allowed, so it is polled");
            }
            let feed = self.feed.clone();
            let State { flushes_asked, flushes_done, .. } = *locked(&feed.state);
            let seconds =
                if flushes_asked > flushes_done || quiet_version.is_some() { 1 } else { LONGEST_WATCH };
            let began = self.recorder.now();
            let end = tokio::select! {
                biased;
                () = feed.reconnect.notified() => WatchEnd::Reconnect,
                end = self.watch(seconds) => end,
            };
            match end {
                // A server that is shutting down ends its watches cleanly too, but early.
                WatchEnd::Clean if self.recorder.now() >= began + Duration::from_secs(1) => {
                    let is_later = |version: &u64| self.version.parse().is_ok_and(|own: u64| own < *version);
                    if let Some(version) = quiet_version.take().filter(is_later) {
                        self.version = version.to_string();
                    }
                    self.heard = self.recorder.now();
                    self.update(|state| state.flushes_done = flushes_asked);
                }
                WatchEnd::Clean | WatchEnd::Cut => tokio::time::sleep(Duration::from_millis(100)).await,
                // Events get no bookmarks, and a watch cannot resume from a version that is minutes old.
                // A flush shows that nothing is missing up to the present version, which then takes its place.
                WatchEnd::Silent => {
                    let listing: Result<Listing> =
                        self.recorder.api.json(&feed.query.list().metadata_only()).await;
                    quiet_version = listing.ok().map(|listing| listing.metadata.version());
                }
                WatchEnd::Reconnect => {}
                WatchEnd::Expired => {
                    // A server that answers every watch so must not be flooded.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    return (self.heard, "the watch expired");
                }
                WatchEnd::Refused => self.polls_until = self.recorder.now() + AFTER_REFUSAL,
            }
        }
    }

    async fn watch(&mut self, seconds: u32) -> WatchEnd {
        let (recorder, query) = (&self.recorder, &self.feed.query);
        let mut stream = match recorder.api.stream(&query.watch(&self.version, seconds)).await {
            Ok(stream) => stream,
            // The list that follows reports a kind that is gone.
            Err(error) if matches!(error.code(), Some(404 | 410)) => return WatchEnd::Expired,
            Err(_) => return WatchEnd::Refused,
        };
        let silence = LONGEST_SILENCE.min(Duration::from_secs(u64::from(seconds) + 5));
        let mut line = Vec::new();
        loop {
            line.clear();
            match tokio::time::timeout(silence, stream.read_until(b'\n', &mut line)).await {
                Ok(Ok(0)) => return WatchEnd::Clean,
                Ok(Ok(_)) => {}
                Ok(Err(_)) => return WatchEnd::Cut,
                Err(_) => return WatchEnd::Silent,
            }
            let Ok(mut event @ Value::Object(_)) = serde_json::from_slice(&line) else {
                return WatchEnd::Cut;
            };
            let object = event["object"].take();
            let version = object["metadata"]["resourceVersion"].text().to_owned();
            let via = match event["type"].text() {
                "ADDED" | "MODIFIED" => Some(Via::Change),
                "DELETED" => {
                    (!self.was_relabelled(object.name(), object.uid()).await).then_some(Via::Deletion)
                }
                "BOOKMARK" => None,
                _ if object["code"] == 410 => return WatchEnd::Expired,
                _ => return WatchEnd::Cut,
            };
            (self.version, self.heard) = (version, recorder.now());
            if let Some(via) = via.filter(|_| query.admits(object.name()))
                && !recorder.hides(&query.collection.kind, &object, via).await
            {
                recorder.record(&query.collection.kind, object, via);
            }
        }
    }
}
