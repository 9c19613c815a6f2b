//! Remembers where a thread panicked, which `Drop` cannot otherwise find out.

use std::cell::Cell;
use std::sync::Once;

use crate::explain::text;
use crate::report::Finding;

thread_local! {
    static LAST: Cell<Option<Finding>> = const { Cell::new(None) };
}

/// Chains a panic hook in front of the current one.
pub(super) fn listen() {
    static INSTALL: Once = Once::new();
    if std::thread::panicking() {
        return;
    }
    INSTALL.call_once(|| {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let finding = Finding {
                message: panic.payload_as_str().unwrap_or("panicked").to_owned(),
                file: panic.location().map(|location| location.file().to_owned()),
                line: panic.location().map(std::panic::Location::line),
            };
            let _ = LAST.try_with(|last| last.set(Some(finding)));
            previous(panic);
        }));
    });
}

/// This thread's latest panic.
pub(super) fn last() -> Finding {
    let unknown = || Finding { message: "panicked".to_owned(), file: None, line: None };
    LAST.try_with(|last| {
        let finding = last.take();
        last.set(finding.clone());
        finding
    })
    .ok()
    .flatten()
    .unwrap_or_else(unknown)
}

/// The panic as it may be shown, with its place.
pub(super) fn described(panic: &Finding) -> Finding {
    let place = panic.file.as_ref().zip(panic.line).map(|(file, line)| format!(" at {file}:{line}"));
    let lines: Vec<_> = panic.message.lines().take(200).map(text::line).collect();
    Finding {
        message: format!("panicked{}: {}", place.unwrap_or_default(), lines.join("\n")),
        ..panic.clone()
    }
}
