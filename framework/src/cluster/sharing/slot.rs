//! Lets only `KINDTEST_PARALLEL` tests run at once, across processes.
//!
//! A slot is a locked file. It holds its process's id, its test's id, and a line for each cluster that the test is on.
//! A child process reads those of its ancestors, and so does not queue behind the test that waits for it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Mutex, Once};
use std::time::Duration;

use crate::Result;
use crate::base::settings;
use crate::base::sync::locked;
use crate::host::announce;
use crate::host::lock::{self, Access};
use crate::host::queue;

/// A cluster's name, and how a test is on it.
type Entry = (String, Access);

/// Tests queue for their slots all the time, so only a longer wait is announced.
const USUAL_WAIT: Duration = Duration::from_secs(30);
static ANNOUNCED: Once = Once::new();

/// The start of the line with the test's id.
const TEST: &str = "test ";

pub(super) struct Slot {
    /// Its test's id, or those of all the tests whose slots it stands for.
    pub test_ids: Vec<String>,
    /// `None` if an ancestor's slot serves this process too.
    file: Option<File>,
    own: Mutex<Vec<Entry>>,
    inherited: Vec<Entry>,
}

impl Slot {
    pub async fn acquire(limit: usize, test_id: &str) -> Result<Self> {
        if let Some(slot) = Self::of_ancestors() {
            return Ok(slot);
        }
        let settings = settings::get()?;
        let take_any = || {
            let take = |number| {
                lock::try_acquire(&settings.home.join(format!("locks/slot-{number}")), Access::Exclusive)
            };
            // From the top, so that tests with a high limit leave the low slots to the others.
            (0..limit).rev().find_map(|number| take(number).transpose()).transpose()
        };
        // A queue for each limit, or a test with a low one would hold up those for which a slot is free.
        let queue = settings.home.join(format!("queues/slots-{limit}"));
        let mut wait = std::pin::pin!(queue::wait(&queue, Access::Exclusive, || false, take_any));
        let file = if let Ok(file) = tokio::time::timeout(USUAL_WAIT, &mut wait).await {
            file?
        } else {
            ANNOUNCED.call_once(|| {
                announce(&format!(
                    "tests are waiting for their slots, since only {limit} run at once (KINDTEST_PARALLEL)"
                ));
            });
            wait.await?
        };
        let slot = Self {
            test_ids: vec![test_id.to_owned()],
            file: Some(file),
            own: Mutex::default(),
            inherited: Vec::new(),
        };
        slot.write(&[])?;
        Ok(slot)
    }

    /// The slots that this process's ancestors hold, as one.
    pub fn of_ancestors() -> Option<Self> {
        let ancestors = ancestors();
        // The lock shows that its holder lives. The id only shows whose child this process is.
        let lines_of = |path: PathBuf| {
            let text = std::fs::read_to_string(&path).ok()?;
            let mut lines = text.lines();
            let is_ancestors = ancestors.contains(&lines.next()?.parse().ok()?) && lock::is_held(&path);
            is_ancestors.then(|| lines.map(str::to_owned).collect::<Vec<_>>())
        };
        let is_slot =
            |path: &PathBuf| path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"slot-"));
        let slots = lock::files_in(&settings::get().ok()?.home.join("locks")).filter(is_slot);
        let held: Vec<_> = slots.filter_map(lines_of).collect();
        let lines = || held.iter().flatten();
        (!held.is_empty()).then(|| Self {
            test_ids: lines().filter_map(|line| line.strip_prefix(TEST)).map(str::to_owned).collect(),
            file: None,
            own: Mutex::default(),
            inherited: lines().filter_map(|line| parse(line)).collect(),
        })
    }

    /// Whether an ancestor is on the cluster in this way.
    pub fn inherits(&self, cluster: &str, access: Access) -> bool {
        self.inherited.contains(&(cluster.to_owned(), access))
    }

    /// Whether the test or an ancestor is on the cluster.
    pub fn is_on(&self, cluster: &str) -> bool {
        locked(&self.own).iter().chain(&self.inherited).any(|(name, _)| name == cluster)
    }

    pub fn is_on_any_cluster(&self) -> bool {
        !(self.inherited.is_empty() && locked(&self.own).is_empty())
    }

    pub fn add(&self, entry: Entry) -> Result {
        let mut own = locked(&self.own);
        own.push(entry);
        self.write(&own)
    }

    pub fn remove(&self, entry: &Entry) {
        let mut own = locked(&self.own);
        if let Some(position) = own.iter().position(|it| it == entry) {
            own.remove(position);
            drop(self.write(&own));
        }
    }

    fn write(&self, entries: &[Entry]) -> Result {
        let (Some(file), Some(test_id)) = (&self.file, self.test_ids.first()) else { return Ok(()) };
        let lines = entries.iter().map(|(cluster, access)| format!("{cluster} {}\n", word(*access)));
        let text: String =
            std::iter::once(format!("{}\n{TEST}{test_id}\n", std::process::id())).chain(lines).collect();
        // Overwritten before it is cut, so that a child never finds it empty.
        file.write_all_at(text.as_bytes(), 0)?;
        Ok(file.set_len(text.len() as u64)?)
    }
}

/// As it stands in a slot's file.
fn word(access: Access) -> &'static str {
    match access {
        Access::Shared => "Shared",
        Access::Exclusive => "Exclusive",
    }
}

fn parse(line: &str) -> Option<Entry> {
    let (cluster, access) = line.split_once(' ')?;
    let access = [Access::Shared, Access::Exclusive].into_iter().find(|it| word(*it) == access)?;
    Some((cluster.to_owned(), access))
}

/// Where there is no `/proc`, only the parent.
fn ancestors() -> Vec<u32> {
    let parent_of = |pid: &u32| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
    };
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent_of).take(64).collect()
}
