//! What a kubelet does with one pod. Times are since the Unix epoch, and always passed in.
//!
//! `references`, `mounts`, `mistakes` and `image` say what keeps a container from starting, `run` is one run of one,
//! `container` starts and restarts it, `pod` orders the containers, and `status` words the result.

mod container;
mod image;
mod mistakes;
mod mounts;
mod objects;
mod pod;
mod references;
mod run;
mod status;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(super) use objects::Objects;
pub(super) use pod::{Addresses, Pod};
pub(crate) use references::referenced;
pub(crate) use references::{Need, impossible, needs};
pub(super) use status::{BACKDATING, is_overwritten, timestamp};

use super::script::Scripts;

/// All that the model knows beyond the pod itself.
pub(super) struct Surroundings<'a> {
    pub now: Duration,
    pub scripts: &'a mut Scripts,
    pub objects: &'a Objects,
    /// Whether retries wait as long as they really do.
    pub is_real_time: bool,
    /// Whether the pod's Job will fail once it sees this many restarts of the pod.
    pub exhausts_job: &'a dyn Fn(u32) -> bool,
    /// The test is over, so nothing takes time to stop.
    pub is_closing: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Event {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
    /// Such as `spec.containers{main}`, or empty for the whole pod.
    pub field_path: String,
}

/// What has happened beside changes of status.
#[derive(Default)]
pub(super) struct Effects {
    pub events: Vec<Event>,
    /// Texts, each after the id of the run that printed it.
    pub printed: Vec<(String, String)>,
}

impl Effects {
    fn tell(&mut self, field_path: &str, reason: &'static str, message: String) {
        self.events.push(Event { is_warning: false, reason, message, field_path: field_path.to_owned() });
    }

    fn warn(&mut self, field_path: &str, reason: &'static str, message: String) {
        self.events.push(Event { is_warning: true, reason, message, field_path: field_path.to_owned() });
    }
}
