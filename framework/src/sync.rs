use std::sync::{Mutex, MutexGuard, PoisonError};

/// Teardown must work after a test's predicate has panicked under a lock.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
