//! Remembers where a thread panicked, which `Drop` cannot otherwise find out.

use std::any::Any;
use std::cell::RefCell;
use std::sync::Once;

use crate::error::Unhandled;
use crate::text;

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
            previous(info);
        }));
    });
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
