//! Lets only so many tests run at once, across processes, and one alone where it asks for that.

use std::collections::HashMap;
use std::fs::File;
use std::future::ready;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::ThreadId;

use tokio::sync::OnceCell;

use super::Cluster;
use super::lock::{self, Access};
use crate::sync::locked;
use crate::{Context, Error, ErrorKind, Result, settings};

static TESTS: Mutex<Vec<Weak<Test>>> = Mutex::new(Vec::new());

/// What the namespaces of one test share, so that none of them queues behind another.
pub(crate) struct Test {
    thread: ThreadId,
    runtime: Option<tokio::runtime::Id>,
    namespaces: AtomicUsize,
    /// `None` within the cell: it runs on an ancestor process's slot.
    slot: OnceCell<Option<File>>,
    stays: Mutex<HashMap<String, Weak<Stay>>>,
}

/// A test's presence on one cluster.
pub(crate) struct Stay {
    pub access: Access,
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
        let borrowed = same.is_none() && starter().is_some();
        same.unwrap_or_else(|| {
            let slot = OnceCell::new_with(borrowed.then_some(None));
            let test = Arc::new(Self {
                thread: thread.id(),
                runtime,
                namespaces: 0.into(),
                slot,
                stays: Mutex::default(),
            });
            tests.push(Arc::downgrade(&test));
            test
        })
    }

    /// Numbers the test's namespaces from 1.
    pub fn next_namespace(&self) -> usize {
        self.namespaces.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Queues for a slot, and then for the cluster.
    pub async fn admit(&self, context: &Context, cluster: &Cluster, access: Access) -> Result<Arc<Stay>> {
        let is_guest = self.slot.get_or_try_init(|| slot(context)).await?.is_none();
        let stay = {
            let mut stays = locked(&self.stays);
            let known = stays.get(cluster.name()).and_then(Weak::upgrade);
            let stay = known.unwrap_or_else(|| Arc::new(Stay { access, lock: OnceCell::new() }));
            stays.insert(cluster.name().to_owned(), Arc::downgrade(&stay));
            stay
        };
        if access == Access::Exclusive && stay.access == Access::Shared {
            return Err(Error::new(
                ErrorKind::Usage,
                "this test already shares the cluster that it asks for exclusively",
            )
            .advise("make its first namespace the exclusive one"));
        }
        let enter = async || {
            let path = cluster.folder().lock("tests");
            let lock = match access {
                // Its parent may be the one who has the cluster to itself.
                Access::Shared if is_guest => lock::try_acquire(&path, access)?,
                _ => Some(lock::acquire(context, "other tests to leave the cluster", &path, access).await?),
            };
            if lock.is_some() {
                // A test that was killed may have left them disturbed.
                cluster.restore_nodes(context).await?;
            }
            if access == Access::Exclusive {
                cluster.remember_nodes(context).await?;
            }
            Ok::<_, Error>(lock)
        };
        stay.lock.get_or_try_init(enter).await?;
        Ok(stay)
    }
}

async fn slot(context: &Context) -> Result<Option<File>> {
    let settings = settings::get()?;
    let folder = settings.home.join("locks");
    let ancestors = ancestors();
    // The lock shows that its holder lives; the number only shows whose child this is.
    let is_ancestors = |entry: std::fs::DirEntry| {
        let holder = std::fs::read_to_string(entry.path()).ok()?.trim().parse().ok()?;
        Some(ancestors.contains(&holder) && File::open(entry.path()).ok()?.try_lock_shared().is_err())
    };
    let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
    if entries
        .filter(|it| it.file_name().as_encoded_bytes().starts_with(b"slot-"))
        .any(|it| is_ancestors(it) == Some(true))
    {
        return Ok(None);
    }
    let try_each = || {
        for number in 0..settings.parallel {
            if let Some(slot) = lock::try_acquire(&folder.join(format!("slot-{number}")), Access::Exclusive)?
            {
                slot.write_all_at(format!("{:<10}", std::process::id()).as_bytes(), 0)?;
                return Ok(Some(slot));
            }
        }
        Ok(None)
    };
    context.poll("another test to end", lock::RETRY, || ready(try_each())).await.map(Some)
}

/// Where there is no `/proc`, only the parent.
fn ancestors() -> Vec<u32> {
    let parent_of = |pid: &u32| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
    };
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent_of).take(64).collect()
}
