//! Prints on a thread of its own, so that a pipe that nobody reads holds up neither a verdict nor cleanup.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

/// With so many bytes unread, progress is dropped.
const MOST_UNREAD: usize = 32 << 20;

pub struct Printer {
    texts: mpsc::Sender<String>,
    unread: Arc<AtomicUsize>,
    thread: JoinHandle<()>,
}

impl Printer {
    pub fn new(write: impl Fn(&str) + Send + 'static) -> Self {
        let ((texts, received), unread) = (mpsc::channel::<String>(), Arc::<AtomicUsize>::default());
        let left = unread.clone();
        let thread = std::thread::spawn(move || {
            while let Ok(mut text) = received.recv() {
                // Live lines are drawn anew for each write.
                text.extend(received.try_iter());
                write(&text);
                left.fetch_sub(text.len(), Ordering::Relaxed);
            }
        });
        Self { texts, unread, thread }
    }

    pub fn print(&self, text: String) {
        self.unread.fetch_add(text.len(), Ordering::Relaxed);
        let _ = self.texts.send(text);
    }

    pub fn is_behind(&self) -> bool {
        self.unread.load(Ordering::Relaxed) > MOST_UNREAD
    }

    /// Returns once all is printed.
    pub fn finish(self) {
        drop(self.texts);
        let _ = self.thread.join();
    }
}
