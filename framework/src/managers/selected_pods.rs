//! Gives `pods().select()` the waits of a [`PodSelection`].

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;

use super::pod_selection::PodSelection;
use super::selection::Selection;
use crate::Wait;

impl Selection<Pod> {
    fn pods(&self) -> PodSelection {
        PodSelection(self.choice.clone())
    }

    /// As [`PodSelection::started`].
    #[track_caller]
    pub fn started(&self) -> Wait {
        self.pods().started()
    }

    /// As [`PodSelection::ready`].
    #[track_caller]
    pub fn ready(&self) -> Wait {
        self.pods().ready()
    }

    /// As [`PodSelection::succeeded`].
    #[track_caller]
    pub fn succeeded(&self) -> Wait {
        self.pods().succeeded()
    }

    /// As [`PodSelection::failed`].
    #[track_caller]
    pub fn failed(&self) -> Wait {
        self.pods().failed()
    }

    /// As [`PodSelection::until`].
    #[track_caller]
    pub fn until(&self, predicate: impl FnMut(&Pod) -> bool + Send + 'static) -> Wait {
        self.pods().until(predicate)
    }

    /// As [`PodSelection::stays`].
    #[track_caller]
    pub fn stays(&self, predicate: impl FnMut(&Pod) -> bool + Send + 'static, duration: Duration) -> Wait {
        self.pods().stays(predicate, duration)
    }

    /// As [`PodSelection::delete`].
    #[track_caller]
    pub fn delete(&self) -> Wait {
        self.pods().delete()
    }

    /// As [`PodSelection::logs`].
    #[track_caller]
    pub fn logs(&self) -> Wait<String> {
        self.pods().logs()
    }

    /// As [`PodSelection::log_line`].
    #[track_caller]
    pub fn log_line(&self, text: &str) -> Wait<String> {
        self.pods().log_line(text)
    }
}
