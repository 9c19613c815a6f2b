//! Lets tests onto a cluster in turn: many together, or one alone where it asks for that.

use std::collections::HashMap;
use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::ThreadId;

use tokio::sync::OnceCell;

use super::folder::Folder;
use super::slot::Slot;
use crate::base::context::Clock;
use crate::base::names;
use crate::base::sync::locked;
use crate::host::announce_if_slow;
use crate::host::lock::{self, Access};
use crate::host::queue;
use crate::{Context, Error, ErrorKind, Result};

static TESTS: Mutex<Vec<Weak<Test>>> = Mutex::new(Vec::new());

/// What the namespaces of one test share, so that none of them queues behind another.
pub(crate) struct Test {
    /// It stands still while the test waits for its turn.
    pub clock: Arc<Clock>,
    own_id: String,
    thread: ThreadId,
    runtime: Option<tokio::runtime::Id>,
    namespaces: AtomicUsize,
    slot: OnceCell<Slot>,
    turns: Mutex<HashMap<String, Weak<Turn>>>,
}

/// A test's turn on one cluster. All its namespaces there share it, and it ends with the last of them.
pub(crate) struct Turn {
    pub access: Access,
    /// Set once the cluster has been found to work, and made ready for this test.
    pub begun: OnceCell<()>,
    test: Arc<Test>,
    folder: Folder,
    /// Holds `None` where an ancestor process has the cluster to itself, and so holds the lock.
    lock: OnceCell<Option<File>>,
}

impl Test {
    /// The test that runs on this thread or in this runtime.
    pub fn current() -> Arc<Self> {
        let thread = std::thread::current();
        let runtime = tokio::runtime::Handle::try_current().ok().map(|handle| handle.id());
        let mut tests = locked(&TESTS);
        tests.retain(|test| test.strong_count() > 0);
        let alive = || tests.iter().filter_map(Weak::upgrade);
        let same =
            alive().find(|test| test.thread == thread.id() || (runtime.is_some() && test.runtime == runtime));
        // A harness names its threads, so one without a name was started by some test.
        let starter = || alive().find(|test| thread.name().is_none() && test.slot.initialized());
        same.or_else(starter).unwrap_or_else(|| {
            let test = Self::new();
            tests.push(Arc::downgrade(&test));
            test
        })
    }

    /// A test that queues for a slot of its own, unless the current one has a slot and may be waiting for it.
    pub fn with_own_slot() -> Arc<Self> {
        let current = Self::current();
        if current.slot.initialized() { current } else { Self::new() }
    }

    fn new() -> Arc<Self> {
        Arc::new(Self {
            clock: Arc::default(),
            own_id: names::random(12),
            thread: std::thread::current().id(),
            runtime: tokio::runtime::Handle::try_current().ok().map(|handle| handle.id()),
            namespaces: 0.into(),
            slot: OnceCell::new(),
            turns: Mutex::default(),
        })
    }

    /// What tells it from all other tests. A child process has the ids of all the tests of its ancestors, since it
    /// cannot know which of them waits for it.
    pub fn ids(&self) -> Vec<String> {
        let ids = match self.slot.get() {
            Some(slot) => slot.test_ids.clone(),
            None => Slot::of_ancestors().map(|slot| slot.test_ids).unwrap_or_default(),
        };
        if ids.is_empty() { vec![self.own_id.clone()] } else { ids }
    }

    /// Numbers the test's namespaces from 1.
    pub fn next_namespace(&self) -> usize {
        self.namespaces.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Whether this test, or one that started this process, is on the cluster.
    pub fn is_on(&self, cluster: &str) -> bool {
        match self.slot.get() {
            Some(slot) => slot.is_on(cluster),
            None => Slot::of_ancestors().is_some_and(|slot| slot.is_on(cluster)),
        }
    }
}

impl Turn {
    /// The turn that the test has on the cluster, or else a new one.
    pub fn of(test: &Arc<Test>, folder: &Folder, access: Access) -> Arc<Self> {
        let mut turns = locked(&test.turns);
        turns.get(&folder.name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (begun, lock) = (OnceCell::new(), OnceCell::new());
            let turn = Arc::new(Self { access, begun, test: test.clone(), folder: folder.clone(), lock });
            turns.insert(folder.name.clone(), Arc::downgrade(&turn));
            turn
        })
    }

    /// Queues for one of `limit` slots and then for the cluster, unless the test has them.
    pub async fn wait(&self, context: &Context, wanted: Access, limit: usize) -> Result {
        let cluster = &self.folder.name;
        let slot = context
            .bound(
                "another test to end",
                self.test.slot.get_or_try_init(|| Slot::acquire(limit, &self.test.own_id)),
            )
            .await??;
        if wanted == Access::Exclusive
            && (self.access == Access::Shared || slot.inherits(cluster, Access::Shared))
        {
            return Err(Error::new(
                ErrorKind::Usage,
                "this test already shares the cluster that it asks for exclusively",
            )
            .advise("make its first namespace the exclusive one"));
        }
        let acquire = async || {
            if slot.inherits(cluster, Access::Exclusive) {
                return Ok(None);
            }
            // Those in the queue may be waiting for a test that is on some cluster already, so such a
            // test must not wait for them.
            let may_pass = || slot.is_on_any_cluster();
            let attempt = || lock::try_acquire(&self.folder.lock("tests"), self.access);
            let what = match self.access {
                Access::Shared => "an exclusive test to leave the cluster",
                Access::Exclusive => "other tests to leave the cluster, which this one wants for itself",
            };
            let queue = self.folder.queue();
            let lock =
                announce_if_slow(what, lock::USUAL_WAIT, queue::wait(&queue, self.access, may_pass, attempt))
                    .await?;
            slot.add((cluster.clone(), self.access))?;
            Ok::<_, Error>(Some(lock))
        };
        context.bound("other tests to leave the cluster", self.lock.get_or_try_init(acquire)).await?.map(drop)
    }

    /// Whether this is part of the turn of an ancestor process that has the cluster to itself.
    pub fn is_inherited(&self) -> bool {
        matches!(self.lock.get(), Some(None))
    }

    /// Whether the test or an ancestor was at work on the cluster before now.
    pub fn is_under_way(&self) -> bool {
        let shares = |slot: &Slot| slot.inherits(&self.folder.name, Access::Shared);
        self.begun.initialized() || self.is_inherited() || self.test.slot.get().is_some_and(shares)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let (Some(slot), Some(Some(_))) = (self.test.slot.get(), self.lock.get()) {
            slot.remove(&(self.folder.name.clone(), self.access));
        }
    }
}
