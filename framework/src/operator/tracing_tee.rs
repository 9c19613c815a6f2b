//! A subscriber that records a controller's events, and passes everything on to the user's own.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Dispatch, Event, Level, Metadata, Subscriber};

use crate::base::sync::locked;
use crate::timeline::ControllerRecord;

/// Below `INFO`, these only tell of connections and watches.
const PLUMBING: [&str; 8] =
    ["h2", "hyper", "hyper_util", "kube_client", "kube_runtime", "rustls", "tower", "tower_http"];

pub(super) struct Tee {
    pub users: Dispatch,
    pub record: Arc<Mutex<ControllerRecord>>,
}

fn is_recorded(metadata: &Metadata<'_>) -> bool {
    let is_plumbing = PLUMBING.contains(&metadata.target().split("::").next().unwrap_or_default());
    metadata.is_event() && *metadata.level() <= if is_plumbing { Level::INFO } else { Level::DEBUG }
}

/// Spans are the user's alone, so their ids need no translating.
impl Subscriber for Tee {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        is_recorded(metadata) || self.users.enabled(metadata)
    }

    fn event(&self, event: &Event<'_>) {
        let metadata = event.metadata();
        if is_recorded(metadata) {
            let mut line = format!("{} {}:", metadata.level(), metadata.target());
            event.record(&mut |field: &Field, value: &dyn Debug| {
                let _ = if field.name() == "message" {
                    write!(line, " {value:?}")
                } else {
                    write!(line, " {field}={value:?}")
                };
            });
            locked(&self.record).print(&line);
        }
        if self.users.enabled(metadata) {
            self.users.event(event);
        }
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.users.new_span(span)
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        self.users.record(span, values);
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        self.users.record_follows_from(span, follows);
    }

    fn enter(&self, span: &Id) {
        self.users.enter(span);
    }

    fn exit(&self, span: &Id) {
        self.users.exit(span);
    }

    fn clone_span(&self, span: &Id) -> Id {
        self.users.clone_span(span)
    }

    fn try_close(&self, span: Id) -> bool {
        self.users.try_close(span)
    }

    fn current_span(&self) -> tracing_core::span::Current {
        self.users.current_span()
    }
}
