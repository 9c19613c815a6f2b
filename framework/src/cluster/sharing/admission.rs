//! Lets only so many tests run at once, across processes, and one alone where it asks for that.

use std::collections::HashMap;
use std::fs::File;
use std::future::ready;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::ThreadId;

use tokio::sync::OnceCell;

use super::folder::Folder;
use super::lock::{self, Access};
use crate::sync::locked;
use crate::{Context, Error, ErrorKind, Result, settings};

static TESTS: Mutex<Vec<Weak<Test>>> = Mutex::new(Vec::new());
/// Only the first of a process's queueing tests polls the slots. Dozens would take CPU from those that run.
static QUEUE: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// What the namespaces of one test share, so that none of them queues behind another.
pub(crate) struct Test {
    thread: ThreadId,
    runtime: Option<tokio::runtime::Id>,
    namespaces: AtomicUsize,
    slot: OnceCell<Slot>,
    admissions: Mutex<HashMap<String, Weak<Admission>>>,
}

/// A slot's file holds its process's id, and a line for each cluster that the test is on.
enum Slot {
    Own(File),
    /// The text of the slots that this process's ancestors hold.
    Ancestors(String),
}

/// A test's right to be on one cluster, which all its namespaces there share.
pub(crate) struct Admission {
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
        same.or_else(starter).unwrap_or_else(|| {
            let (slot, admissions) = (OnceCell::new(), Mutex::default());
            let test =
                Arc::new(Self { thread: thread.id(), runtime, namespaces: 0.into(), slot, admissions });
            tests.push(Arc::downgrade(&test));
            test
        })
    }

    /// Numbers the test's namespaces from 1.
    pub fn next_namespace(&self) -> usize {
        self.namespaces.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Queues for a slot, and then for the cluster. `on_entry` runs if the test was not on it yet.
    pub(in crate::cluster) async fn queue(
        &self,
        context: &Context,
        folder: &Folder,
        access: Access,
        on_entry: impl Future<Output = Result>,
    ) -> Result<Arc<Admission>> {
        let slot = self.slot.get_or_try_init(|| slot(context)).await?;
        let entry = |access| format!("{} {access:?}\n", folder.name);
        let inherits = |access| matches!(slot, Slot::Ancestors(entries) if entries.contains(&entry(access)));
        let admission = {
            let mut admissions = locked(&self.admissions);
            let known = admissions.get(&folder.name).and_then(Weak::upgrade);
            let admission = known.unwrap_or_else(|| Arc::new(Admission { access, lock: OnceCell::new() }));
            admissions.insert(folder.name.clone(), Arc::downgrade(&admission));
            admission
        };
        if access == Access::Exclusive && (admission.access == Access::Shared || inherits(Access::Shared)) {
            return Err(Error::new(
                ErrorKind::Usage,
                "this test already shares the cluster that it asks for exclusively",
            )
            .advise("make its first namespace the exclusive one"));
        }
        let enter = async || {
            if inherits(Access::Exclusive) {
                return Ok(None);
            }
            let path = folder.lock("tests");
            let lock = lock::acquire(context, "other tests to leave the cluster", &path, access).await?;
            if let Slot::Own(file) = slot {
                file.write_all_at(entry(access).as_bytes(), file.metadata()?.len())?;
            }
            on_entry.await?;
            Ok::<_, Error>(Some(lock))
        };
        admission.lock.get_or_try_init(enter).await?;
        Ok(admission)
    }
}

async fn slot(context: &Context) -> Result<Slot> {
    let settings = settings::get()?;
    let folder = settings.home.join("locks");
    let ancestors = ancestors();
    // The lock shows that its holder lives; the number only shows whose child this is.
    let of_ancestor = |entry: std::fs::DirEntry| {
        let text = std::fs::read_to_string(entry.path()).ok()?;
        let is_kin = ancestors.contains(&text.lines().next()?.parse().ok()?);
        (is_kin && File::open(entry.path()).ok()?.try_lock_shared().is_err()).then_some(text)
    };
    let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
    let slots = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"slot-"));
    let inherited: String = slots.filter_map(of_ancestor).collect();
    if !inherited.is_empty() {
        return Ok(Slot::Ancestors(inherited));
    }
    let try_each = || {
        for number in 0..settings.parallel {
            if let Some(file) = lock::try_acquire(&folder.join(format!("slot-{number}")), Access::Exclusive)?
            {
                file.set_len(0)?;
                file.write_all_at(format!("{}\n", std::process::id()).as_bytes(), 0)?;
                return Ok(Some(Slot::Own(file)));
            }
        }
        Ok(None)
    };
    let what = "another test to end";
    let _first_in_line = context.bound(what, QUEUE.lock()).await?;
    context.poll(what, lock::RETRY, || ready(try_each())).await
}

/// Where there is no `/proc`, only the parent.
fn ancestors() -> Vec<u32> {
    let parent_of = |pid: &u32| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
    };
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent_of).take(64).collect()
}
