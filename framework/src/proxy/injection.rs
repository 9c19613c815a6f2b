//! A fault that a test has chosen for a request of its operators.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::request::Request;
use crate::base::sync::locked;
use crate::base::text;
use crate::state::TestState;
use crate::{Error, ErrorKind, Result, Wait};

const VERBS: [&str; 8] = ["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"];

/// What is to go wrong with an operator's request. For [`TestNamespace::inject`](crate::TestNamespace::inject).
///
/// A request is named as failures and the report name it: `create configmaps`, `patch widgets.example.com/status`.
///
/// ```no_run
/// # use kindtest::{prelude::*, RequestFault};
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// let refusal = ns.inject(RequestFault::refuse("create configmaps", 500))?;
/// ns.apply(Manifest::file("widget.yaml")?).await?;
/// refusal.fired().await
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RequestFault {
    request: String,
    name: Option<String>,
    times: usize,
    effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Refuse(u16),
    Delay(Duration),
    Lose,
    LoseReply,
}

impl RequestFault {
    fn new(request: &str, effect: Effect) -> Self {
        Self { request: request.to_owned(), name: None, times: 1, effect }
    }

    /// It is answered with that status, from 400 to 599, and the server sees nothing of it.
    pub fn refuse(request: &str, status: u16) -> Self {
        Self::new(request, Effect::Refuse(status))
    }

    /// It reaches the server so much later.
    pub fn delay(request: &str, delay: Duration) -> Self {
        Self::new(request, Effect::Delay(delay))
    }

    /// The connection breaks before the server has it.
    pub fn lose(request: &str) -> Self {
        Self::new(request, Effect::Lose)
    }

    /// The connection breaks after the server has carried it out.
    pub fn lose_reply(request: &str) -> Self {
        Self::new(request, Effect::LoseReply)
    }

    /// Only for the object of that name. A create, a list and a watch have no name in their path, and cannot be told by one.
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    /// For so many requests, and not only the next.
    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    fn why_unusable(&self) -> Option<&'static str> {
        let (verb, resource) = self.request.split_once(' ').unwrap_or_default();
        let is_resource = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || ".-/".contains(it);
        if !VERBS.contains(&verb) || resource.is_empty() || !resource.chars().all(is_resource) {
            Some("expected a verb and a resource, such as \"patch widgets.example.com/status\"")
        } else if self.name.is_some()
            && matches!(verb, "create" | "list" | "watch" | "deletecollection")
            && !resource.contains('/')
        {
            Some("such a request has no name in its path")
        } else if matches!(self.effect, Effect::Refuse(status) if !(400..600).contains(&status)) {
            Some("a refusal has a status from 400 to 599")
        } else {
            (self.times == 0).then_some("it must come once at least")
        }
    }
}

/// A fault that is waiting for its request. If that never comes, the test fails.
#[derive(Clone)]
pub struct InjectedFault {
    test: Arc<TestState>,
    request: String,
    fired: CancellationToken,
}

impl InjectedFault {
    /// Waits until it has met a request.
    #[track_caller]
    pub fn fired(&self) -> Wait {
        let Self { test, request, fired } = self.clone();
        Wait::new(&self.test.defaults(), async move |terms| {
            let outcome = terms.context.bound(&format!("an operator to {request}"), fired.cancelled()).await;
            outcome.map_err(|error| {
                error.details([requests_so_far(&test)]).advise("name the request as it is listed here")
            })
        })
    }
}

impl fmt::Debug for InjectedFault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "InjectedFault({})", self.request)
    }
}

pub(crate) struct Pending {
    fault: RequestFault,
    fired: CancellationToken,
}

#[derive(Default)]
pub(crate) struct Injections(Mutex<Vec<Pending>>);

impl Injections {
    pub fn add(&self, test: &Arc<TestState>, fault: RequestFault) -> Result<InjectedFault> {
        if let Some(why) = fault.why_unusable() {
            return Err(Error::new(
                ErrorKind::Usage,
                format!("cannot inject a fault into {:?}: {why}", fault.request),
            ));
        }
        let injected = InjectedFault {
            test: test.clone(),
            request: fault.request.clone(),
            fired: CancellationToken::new(),
        };
        locked(&self.0).push(Pending { fault, fired: injected.fired.clone() });
        Ok(injected)
    }

    /// Uses up one of the faults that match.
    pub(crate) fn take(&self, request: &Request) -> Option<Effect> {
        let mut all = locked(&self.0);
        let Pending { fault, fired } = all.iter_mut().find(|Pending { fault, .. }| {
            fault.times > 0
                && fault.request == request.to_string()
                && (fault.name.is_none() || fault.name == request.name)
        })?;
        fault.times -= 1;
        fired.cancel();
        Some(fault.effect)
    }

    /// Ends the faults, so that none meets teardown. Returns a complaint for each that has met no request.
    pub fn withdraw(&self, test: &TestState) -> Vec<String> {
        let unfired = std::mem::take(&mut *locked(&self.0)).into_iter().filter(|it| !it.fired.is_cancelled());
        let complaint = |it: Pending| {
            format!(
                "the fault for {} never fired, so the test proves nothing about it\n{}",
                it.fault.request,
                requests_so_far(test)
            )
        };
        unfired.map(complaint).collect()
    }
}

fn requests_so_far(test: &TestState) -> String {
    let all: Vec<_> = locked(&test.controllers).iter().flat_map(|it| locked(it).rights.clone()).collect();
    text::line(&format!("its requests: {}", if all.is_empty() { "none".to_owned() } else { all.join(", ") }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case(RequestFault::lose("patch widgets.example.com/status").named("a"), true)]
    #[case(RequestFault::lose("create pods/eviction").named("a"), true)]
    #[case(RequestFault::lose("post configmaps"), false)]
    #[case(RequestFault::lose("create ConfigMap"), false)]
    #[case(RequestFault::lose("create configmaps").named("a"), false)]
    #[case(RequestFault::lose("get pods").times(0), false)]
    #[case(RequestFault::refuse("get pods", 200), false)]
    fn a_fault_that_could_never_fire_is_refused(#[case] fault: RequestFault, #[case] is_usable: bool) {
        assert_eq!(fault.why_unusable().is_none(), is_usable);
    }
}
