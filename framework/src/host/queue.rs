//! First come, first served, across processes.
//!
//! A file lock alone goes to whoever happens to try next, and shared holders can keep an exclusive
//! waiter out for ever. So each waiter puts a ticket into the queue's folder, and tries the lock only
//! when no earlier ticket is in its way.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::lock::{self, Access};
use crate::Result;
use crate::base::names;

/// Waiters renew their tickets. One that has not for this long is passed, so that a process that was
/// stopped with Ctrl-Z holds up nobody.
const STALE: Duration = Duration::from_secs(5);
/// A waiter sleeps one `lock::RETRY` more for each one ahead of it, up to this many. Dozens that
/// polled at full speed would take CPU from the tests that run.
const MOST_COUNTED: usize = 25;
const EXCLUSIVE: &str = "exclusive";

/// A locked file, whose name starts with the time of its arrival and ends with its access.
struct Ticket {
    path: PathBuf,
    file: File,
}

impl Ticket {
    fn new(queue: &Path, access: Access) -> Result<Self> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let access = if access == Access::Exclusive { EXCLUSIVE } else { "shared" };
        let path = queue.join(format!("{now:020}-{}.{access}", names::random(6)));
        Ok(Self { file: lock::create_locked(&path)?, path })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// Calls `attempt` whenever it is this waiter's turn, until that gives a value. Shared waiters are not
/// in each other's way. While `may_pass` is true, it is always this waiter's turn.
pub(crate) async fn wait<T>(
    queue: &Path,
    access: Access,
    may_pass: impl Fn() -> bool,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let mut ticket = None;
    loop {
        let ahead = if may_pass() { 0 } else { count_ahead(queue, access, ticket.as_ref()) };
        if ahead == 0
            && let Some(value) = attempt()?
        {
            return Ok(value);
        }
        match &ticket {
            Some(Ticket { file, .. }) => drop(file.set_modified(SystemTime::now())),
            None => ticket = Some(Ticket::new(queue, access)?),
        }
        tokio::time::sleep(lock::RETRY * u32::try_from(ahead + 1).unwrap_or(1)).await;
    }
}

fn count_ahead(queue: &Path, access: Access, own: Option<&Ticket>) -> usize {
    lock::files_in(queue)
        .filter(|path| own.is_none_or(|own| *path < own.path))
        .filter(|path| access == Access::Exclusive || path.extension().is_some_and(|it| it == EXCLUSIVE))
        .filter(|path| is_waiting(path))
        .take(MOST_COUNTED)
        .count()
}

/// Also removes the ticket of a process that has died.
fn is_waiting(ticket: &Path) -> bool {
    if !lock::is_held(ticket) {
        let _ = std::fs::remove_file(ticket);
        return false;
    }
    let renewed = ticket.metadata().and_then(|metadata| metadata.modified());
    renewed.is_ok_and(|renewed| renewed.elapsed().unwrap_or_default() < STALE)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::Access::{Exclusive, Shared};
    use super::*;

    #[rstest]
    #[case(Shared, Shared, 0)]
    #[case(Shared, Exclusive, 1)]
    #[case(Exclusive, Shared, 1)]
    #[case(Exclusive, Exclusive, 1)]
    fn only_an_earlier_ticket_is_in_the_way(
        #[case] first: Access,
        #[case] second: Access,
        #[case] ahead: usize,
    ) {
        let queue = tempfile::tempdir().unwrap();
        let queue = queue.path();
        let earlier = Ticket::new(queue, first).unwrap();
        assert_eq!(count_ahead(queue, second, None), ahead);
        let later = Ticket::new(queue, second).unwrap();
        assert_eq!(count_ahead(queue, second, Some(&later)), ahead);
        assert_eq!(count_ahead(queue, first, Some(&earlier)), 0);
    }

    #[test]
    fn a_stopped_waiter_is_passed_and_a_dead_one_removed() {
        let queue = tempfile::tempdir().unwrap();
        let [stopped, dead] = [(); 2].map(|()| Ticket::new(queue.path(), Exclusive).unwrap());
        stopped.file.set_modified(SystemTime::now() - STALE).unwrap();
        dead.file.unlock().unwrap();
        assert_eq!(count_ahead(queue.path(), Exclusive, None), 0);
        assert_eq!([stopped.path.exists(), dead.path.exists()], [true, false]);
    }
}
