use std::fmt;

use serde_json::Value;

use crate::timeline::{Fields, Object};

/// A status condition: the one to wait for, or the one that was seen.
///
/// A `&str` stands for a condition of that type with status `True` and any reason.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(job: JobHandle) -> kindtest::Result {
/// job.condition(Condition::is_true("Failed").with_reason("DeadlineExceeded")).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    kind: String,
    status: bool,
    reason: Option<String>,
    message: String,
}

impl Condition {
    /// The condition of that type, with status `True`.
    #[must_use]
    pub fn is_true(kind: impl Into<String>) -> Self {
        Self { kind: kind.into(), status: true, reason: None, message: String::new() }
    }

    /// The condition of that type, with status `False`.
    #[must_use]
    pub fn is_false(kind: impl Into<String>) -> Self {
        Self { status: false, ..Self::is_true(kind) }
    }

    /// Requires this reason too.
    #[must_use]
    pub fn with_reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    /// Its reason, or an empty string.
    #[must_use]
    pub fn reason(&self) -> &str {
        self.reason.as_deref().unwrap_or_default()
    }

    /// Its message, or an empty string.
    #[must_use]
    pub fn message(&self) -> &str {
        &self.message
    }

    fn status(&self) -> &'static str {
        if self.status { "True" } else { "False" }
    }

    pub(crate) fn check(&self) -> crate::Result {
        if !self.kind.is_empty() && !self.kind.contains('=') {
            return Ok(());
        }
        let error =
            crate::Error::new(crate::ErrorKind::Usage, format!("{:?} is no type of condition", self.kind));
        Err(error.advise("give the type alone, or use `Condition::is_false`"))
    }

    /// This condition as the object has it, unless it describes an earlier generation.
    pub(crate) fn ends_with_the_work(&self) -> bool {
        ends_with_the_work(&self.kind)
    }

    pub(crate) fn find(&self, object: &Value) -> Option<Self> {
        let seen = object.condition(&self.kind).filter(|seen| seen["status"] == self.status())?;
        let current = object.outdated_generation(seen).is_none();
        let reason = seen["reason"].text();
        (current && self.reason.as_ref().is_none_or(|wanted| wanted == reason)).then(|| Self {
            reason: Some(reason.to_owned()),
            message: seen["message"].text().to_owned(),
            ..self.clone()
        })
    }
}

impl From<&str> for Condition {
    fn from(kind: &str) -> Self {
        Self::is_true(kind)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}={}", self.kind, self.status())?;
        if self.reason().is_empty() { Ok(()) } else { write!(out, " ({})", self.reason()) }
    }
}

/// Whether Kubernetes itself sets it on Jobs or pods, and so no longer once they have finished.
pub(crate) fn ends_with_the_work(kind: &str) -> bool {
    const OF_JOBS: [&str; 5] = ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet", "Suspended"];
    const OF_PODS: [&str; 5] =
        ["PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"];
    OF_JOBS.contains(&kind) || OF_PODS.contains(&kind)
}

/// How a custom resource says that it is broken, by the conventions of kstatus: such as `Ready=False (BadSpec: no engine)`.
pub(crate) fn complaint(object: &Value) -> Option<String> {
    let (kind, status, condition) =
        [("Stalled", "True"), ("Ready", "False")].into_iter().find_map(|(kind, status)| {
            let condition = object
                .condition(kind)
                .filter(|it| it["status"] == status && object.outdated_generation(it).is_none())?;
            Some((kind, status, condition))
        })?;
    let words: Vec<_> = ["reason", "message"]
        .map(|field| condition[field].text())
        .into_iter()
        .filter(|it| !it.is_empty())
        .collect();
    Some(if words.is_empty() {
        format!("{kind}={status}")
    } else {
        format!("{kind}={status} ({})", words.join(": "))
    })
}
