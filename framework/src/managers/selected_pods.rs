//! Gives `pods().select()` the waits of a [`PodSelection`].

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;

use super::pod_selection::PodSelection;
use super::selection::Selection;
use crate::Wait;

impl Selection<Pod> {
    #[track_caller]
    fn as_pods<T: Send + 'static>(
        &self,
        wait: impl FnOnce(PodSelection) -> Wait<T> + Send + 'static,
    ) -> Wait<T> {
        let filter = self.filter.clone();
        Wait::new(&self.filter.scope.defaults, async move |terms| {
            let pods = PodSelection(filter.subject(&terms).await?);
            wait(pods).on(&terms).await
        })
    }

    /// As [`PodSelection::started`].
    #[track_caller]
    pub fn started(&self) -> Wait {
        self.as_pods(|pods| pods.started())
    }

    /// As [`PodSelection::ready`].
    #[track_caller]
    pub fn ready(&self) -> Wait {
        self.as_pods(|pods| pods.ready())
    }

    /// As [`PodSelection::succeeded`].
    #[track_caller]
    pub fn succeeded(&self) -> Wait {
        self.as_pods(|pods| pods.succeeded())
    }

    /// As [`PodSelection::failed`].
    #[track_caller]
    pub fn failed(&self) -> Wait {
        self.as_pods(|pods| pods.failed())
    }

    /// As [`PodSelection::until`].
    #[track_caller]
    pub fn until(&self, predicate: impl FnMut(&Pod) -> bool + Send + 'static) -> Wait {
        self.as_pods(|pods| pods.until(predicate))
    }

    /// As [`PodSelection::stays`].
    #[track_caller]
    pub fn stays(&self, predicate: impl FnMut(&Pod) -> bool + Send + 'static, duration: Duration) -> Wait {
        self.as_pods(move |pods| pods.stays(predicate, duration)).allowing(duration)
    }

    /// As [`PodSelection::delete`].
    #[track_caller]
    pub fn delete(&self) -> Wait {
        self.as_pods(|pods| pods.delete())
    }

    /// As [`PodSelection::logs`].
    #[track_caller]
    pub fn logs(&self) -> Wait<String> {
        self.as_pods(|pods| pods.logs())
    }

    /// As [`PodSelection::log_line`].
    #[track_caller]
    pub fn log_line(&self, text: &str) -> Wait<String> {
        let text = text.to_owned();
        self.as_pods(move |pods| pods.log_line(&text))
    }
}
