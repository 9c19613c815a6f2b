//! What a test has yet to look at: waits that it has not awaited, failed commands, and error responses.
//! Whatever is left when it ends fails it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::sync::locked;

#[derive(Default)]
pub(crate) struct Unchecked {
    next_id: AtomicU64,
    entries: Mutex<BTreeMap<u64, Entry>>,
}

enum Entry {
    Wait(&'static Location<'static>),
    Failure(String),
}

/// Takes one entry off the list. The default has none.
#[derive(Clone, Default)]
pub(crate) struct Receipt {
    list: Weak<Unchecked>,
    id: u64,
}

thread_local! {
    static OF_THIS_TEST: RefCell<Weak<Unchecked>> = RefCell::default();
}

impl Unchecked {
    /// From now on it also gets this thread's waits that belong to no namespace, such as a cluster's.
    pub fn belong_to_this_thread(self: &Arc<Self>) {
        OF_THIS_TEST.set(Arc::downgrade(self));
    }

    pub fn of_this_thread() -> Option<Arc<Self>> {
        OF_THIS_TEST.try_with(|list| list.borrow().upgrade()).ok().flatten()
    }

    pub fn add_wait(self: &Arc<Self>, location: &'static Location<'static>) -> Receipt {
        self.add(Entry::Wait(location))
    }

    #[cfg_attr(not(feature = "exec"), expect(dead_code))]
    pub fn add_failure(self: &Arc<Self>, message: String) -> Receipt {
        self.add(Entry::Failure(message))
    }

    fn add(self: &Arc<Self>, entry: Entry) -> Receipt {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        locked(&self.entries).insert(id, entry);
        Receipt { list: Arc::downgrade(self), id }
    }

    /// A message for each failure. These may explain why a test has failed later.
    pub fn failures(&self) -> Vec<String> {
        let message = |entry: &Entry| match entry {
            Entry::Failure(message) => Some(message.clone()),
            Entry::Wait(_) => None,
        };
        locked(&self.entries).values().filter_map(message).collect()
    }

    /// A message for each line that has made a wait in vain.
    pub fn waits(&self) -> Vec<String> {
        let message = |entry: &Entry| match entry {
            Entry::Wait(at) => Some(format!(
                "a call was never awaited, so it has done nothing ({}:{})\nnext: add `.await?`, or `.discard()` if that is meant",
                at.file(),
                at.line()
            )),
            Entry::Failure(_) => None,
        };
        let mut messages: Vec<_> = locked(&self.entries).values().filter_map(message).collect();
        messages.dedup();
        messages
    }
}

impl Receipt {
    pub fn check_off(&self) {
        if let Some(list) = self.list.upgrade() {
            locked(&list.entries).remove(&self.id);
        }
    }
}
