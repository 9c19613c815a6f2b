//! Remembers where a thread panicked, which `Drop` cannot otherwise find out.

use std::any::Any;
use std::cell::RefCell;
use std::sync::{Mutex, Once};

use tokio::runtime::{Handle, Id};
use tokio::sync::mpsc;

use crate::base::error::Unhandled;
use crate::base::sync::locked;
use crate::base::text;

#[derive(Clone)]
pub(crate) struct Panic {
    message: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// It is the `unwrap()` of a kindtest error that has its own evidence and advice.
    pub is_explained: bool,
    /// It stands for an error of another kind than kindtest's, which the test has returned.
    is_returned: bool,
}

thread_local! {
    static LAST: RefCell<Option<Panic>> = const { RefCell::new(None) };
}

/// Chains a panic hook in front of the current one.
pub(crate) fn listen() {
    static INSTALL: Once = Once::new();
    if std::thread::panicking() {
        return;
    }
    INSTALL.call_once(|| {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            let message = info.payload_as_str().unwrap_or("panicked").to_owned();
            // The hook runs before unwinding, so an error that was unwrapped is still alive.
            let is_quoted = |error: &crate::Error| error.has_advice() && message.contains(&error.to_string());
            remember(Panic {
                is_explained: Unhandled::on_this_thread().iter().any(is_quoted),
                file: info.location().map(|location| location.file().to_owned()),
                line: info.location().map(std::panic::Location::line),
                message,
                is_returned: false,
            });
            OfTasks::tell(last());
            previous(info);
        }));
    });
}

static LISTENERS: Mutex<Vec<(Id, mpsc::UnboundedSender<Panic>)>> = Mutex::new(Vec::new());

/// The panics of the tasks of one runtime, blocking ones too.
pub(crate) struct OfTasks(mpsc::UnboundedReceiver<Panic>);

impl OfTasks {
    pub fn on_this_runtime() -> Self {
        let ((sender, receiver), mut listeners) = (mpsc::unbounded_channel(), locked(&LISTENERS));
        listeners.retain(|(_, sender)| !sender.is_closed());
        listeners.push((Handle::current().id(), sender));
        Self(receiver)
    }

    pub async fn first(&mut self) -> Panic {
        self.0.recv().await.unwrap_or_else(last)
    }

    fn tell(panic: Panic) {
        let Some(runtime) = tokio::task::try_id().and(Handle::try_current().ok()) else { return };
        if let Some((_, sender)) = locked(&LISTENERS).iter().rfind(|(id, _)| *id == runtime.id()) {
            drop(sender.send(panic));
        }
    }
}

fn remember(panic: Panic) {
    let _ = LAST.try_with(|last| last.replace(Some(panic)));
}

/// This thread's latest panic.
pub(crate) fn last() -> Panic {
    let unknown = || Panic { is_returned: false, ..Panic::returned("panicked".to_owned()) };
    LAST.try_with(|last| last.borrow().clone()).ok().flatten().unwrap_or_else(unknown)
}

/// Goes on with a panic of another thread. That runs no hook, so the panic is remembered here.
pub(crate) fn resume(payload: Box<dyn Any + Send>, panic: Panic) -> ! {
    remember(panic);
    std::panic::resume_unwind(payload)
}

impl Panic {
    pub fn returned(message: String) -> Self {
        Self { message, file: None, line: None, is_explained: false, is_returned: true }
    }

    /// As it may be shown, with its place.
    pub fn describe(&self) -> String {
        let place = self.file.as_ref().zip(self.line).map(|(file, line)| format!(" at {file}:{line}"));
        let lines: Vec<_> = self.message.lines().take(200).map(text::line).collect();
        let how = if self.is_returned { "returned an error" } else { "panicked" };
        format!("{how}{}: {}", place.unwrap_or_default(), lines.join("\n"))
    }
}
