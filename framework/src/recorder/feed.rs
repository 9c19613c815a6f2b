//! One list-and-watch. Not kube's `watcher`, which hides where it had to skip.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::AsyncBufReadExt;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::Notify;

use super::{Listing, Shared};
use crate::api::{Call, Query};
use crate::sync::locked;
use crate::timeline::{Fields, Gap, Via};
use crate::{Error, ErrorKind, Result};

/// The server sends a bookmark every minute, so a longer silence is a dead connection.
const LONGEST_SILENCE: Duration = Duration::from_secs(75);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Feed {
    pub(super) query: Query,
    state: Mutex<State>,
    nudge: Notify,
}

#[derive(Default)]
struct State {
    /// The version of its last list.
    listed: Option<u64>,
    /// Kept as text: a live `Error` would mark the test as failed.
    refusal: Option<(ErrorKind, String)>,
    flushes_asked: u64,
    flushes_done: u64,
}

enum Ending {
    /// The server ended it, so everything up to then was sent.
    Clean,
    Nudged,
    Cut,
    Expired,
    Forbidden,
}

impl Feed {
    pub(super) fn new(query: Query) -> Self {
        Self { query, state: Mutex::default(), nudge: Notify::new() }
    }

    pub(super) fn permitted(&self) -> Result {
        let Some((kind, text)) = locked(&self.state).refusal.clone() else { return Ok(()) };
        Err(Error::new(kind, text.replace("\n  ", "\n")))
    }

    pub(super) fn listed(&self) -> Option<Result> {
        let permitted = self.permitted();
        (permitted.is_err() || locked(&self.state).listed.is_some()).then_some(permitted)
    }

    pub(super) fn listed_version(&self) -> u64 {
        locked(&self.state).listed.unwrap_or_default()
    }

    pub(super) fn reconnect(&self) {
        self.nudge.notify_one();
    }

    pub(super) fn ask_to_flush(&self) -> u64 {
        let mut state = locked(&self.state);
        state.flushes_asked += 1;
        self.reconnect();
        state.flushes_asked
    }

    pub(super) fn flushed(&self, ticket: u64) -> bool {
        let state = locked(&self.state);
        state.flushes_done >= ticket || state.refusal.is_some()
    }

    fn update(&self, recorder: &Shared, change: impl FnOnce(&mut State)) {
        change(&mut locked(&self.state));
        recorder.edit(|_| ());
    }
}

pub(super) async fn run(recorder: Arc<Shared>, feed: Arc<Feed>) {
    let mut gap = None;
    let mut polling = false;
    loop {
        let asked = locked(&feed.state).flushes_asked;
        let mut version = match list(&recorder, &feed.query, gap).await {
            Ok(version) => version,
            Err(error) => {
                let refusal = (error.kind(), format!("{error:#}"));
                drop(error);
                feed.update(&recorder, |state| state.refusal = Some(refusal));
                gap.get_or_insert((recorder.now(), "listing was refused"));
                // Permission may be granted, or the kind installed, later.
                drop(tokio::time::timeout(Duration::from_secs(5), feed.nudge.notified()).await);
                continue;
            }
        };
        feed.update(&recorder, |state| {
            (state.listed, state.refusal, state.flushes_done) =
                (Some(version.parse().unwrap_or_default()), None, asked);
        });
        let mut heard = recorder.now();
        gap = loop {
            if polling {
                drop(tokio::time::timeout(POLL_INTERVAL, feed.nudge.notified()).await);
                break Some((heard, "watching is not allowed, so it is polled"));
            }
            let State { flushes_asked: asked, flushes_done: done, .. } = *locked(&feed.state);
            let seconds = if asked > done { 1 } else { 3600 };
            let began = recorder.now();
            let ending = tokio::select! {
                biased;
                () = feed.nudge.notified() => Ending::Nudged,
                ending = watch(&recorder, &feed.query, seconds, &mut version, &mut heard) => ending,
            };
            match ending {
                // A server that is shutting down ends its watches cleanly too, but early.
                Ending::Clean if recorder.now() >= began + Duration::from_secs(1) => {
                    heard = recorder.now();
                    feed.update(&recorder, |state| state.flushes_done = asked);
                }
                Ending::Clean | Ending::Cut => tokio::time::sleep(Duration::from_millis(100)).await,
                Ending::Nudged => {}
                Ending::Expired => break Some((heard, "the watch expired")),
                Ending::Forbidden => polling = true,
            }
        };
    }
}

async fn list(
    recorder: &Arc<Shared>,
    query: &Query,
    gap: Option<(Duration, &'static str)>,
) -> Result<String> {
    let kind = &query.collection.kind;
    let listing: Listing<Box<RawValue>> = recorder.api.json(&query.list()).await?;
    if let Some((from, cause)) = gap {
        tracing::debug!(kind = %kind.name, cause, "gap in the recording");
        let gap = Gap { kind: kind.clone(), from, to: recorder.now(), cause };
        recorder.edit(|timeline| {
            match timeline.gaps.iter_mut().find(|it| it.kind == *kind && it.cause == cause) {
                Some(last) if last.to + POLL_INTERVAL >= from => last.to = gap.to,
                _ => timeline.gaps.push(gap),
            }
        });
    }
    let mut present = HashSet::new();
    for item in listing.items.iter().flatten() {
        let object: Value = serde_json::from_str(item.get())?;
        if query.admits(object["metadata"]["name"].text()) {
            present.insert(recorder.record(kind, object, Via::Snapshot));
        }
    }
    recorder.edit(|timeline| {
        let older =
            timeline.of_kind(kind).filter(|it| it.exists() && it.version <= listing.metadata.version());
        let missing = older.filter(|record| !present.contains(&record.id) && query.covers(record));
        for id in missing.map(|record| record.id).collect::<Vec<_>>() {
            timeline.vanish(id, recorder.now());
        }
    });
    Ok(listing.metadata.resource_version)
}

async fn watch(
    recorder: &Arc<Shared>,
    query: &Query,
    seconds: u32,
    version: &mut String,
    heard: &mut Duration,
) -> Ending {
    let url = format!(
        "{}watch=1&allowWatchBookmarks=1&timeoutSeconds={seconds}&resourceVersion={version}",
        query.url()
    );
    let mut stream = match recorder.api.stream(&Call::get(query.collection.what("watch"), url)).await {
        Ok(stream) => stream,
        Err(error) if matches!(error.code(), Some(403 | 405)) => return Ending::Forbidden,
        // The list that follows reports whatever else is wrong.
        Err(_) => return Ending::Expired,
    };
    let silence = LONGEST_SILENCE.min(Duration::from_secs(u64::from(seconds) + 5));
    let mut line = Vec::new();
    loop {
        line.clear();
        match tokio::time::timeout(silence, stream.read_until(b'\n', &mut line)).await {
            Ok(Ok(0)) => return Ending::Clean,
            Ok(Ok(_)) => {}
            _ => return Ending::Cut,
        }
        let Ok(mut event @ Value::Object(_)) = serde_json::from_slice(&line) else { return Ending::Cut };
        let object = event["object"].take();
        let via = match event["type"].text() {
            "ADDED" | "MODIFIED" => Some(Via::Change),
            "DELETED" => Some(Via::Deletion),
            "BOOKMARK" => None,
            _ if object["code"] == 410 => return Ending::Expired,
            _ => return Ending::Cut,
        };
        object["metadata"]["resourceVersion"].text().clone_into(version);
        *heard = recorder.now();
        if let Some(via) = via.filter(|_| query.admits(object["metadata"]["name"].text())) {
            recorder.record(&query.collection.kind, object, via);
        }
    }
}
