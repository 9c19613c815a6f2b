use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::subject::Owner;
use super::{Failure, Goal, Handle, Manager, PodSelection, Subject};
use crate::timeline::{Attempt, Fields, Record, Stage};
use crate::verdict::pod;
use crate::verdict::stuck::Needs;
use crate::wait::Terms;
use crate::{Error, ErrorKind, Result, Wait};

impl Manager<Pod> {
    /// Every pod of the namespace.
    #[must_use]
    pub fn all(&self) -> PodSelection {
        self.labelled([])
    }

    /// The pods that have all of these labels.
    #[must_use]
    pub fn labelled<'a>(&self, labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> PodSelection {
        let labels = labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        PodSelection::new(self.scope.clone(), labels, None)
    }

    /// The pods that an object, as read from the server, owns directly.
    #[must_use]
    pub fn owned_by(&self, owner: &impl kube::Resource) -> PodSelection {
        let owner = Owner::Uid { uid: owner.uid().unwrap_or_default(), label: owner.name_any() };
        PodSelection::new(self.scope.clone(), [].into(), Some(owner))
    }
}

impl Handle<Pod> {
    /// Waits until one of its main containers has run, however briefly.
    #[track_caller]
    pub fn started(&self) -> Wait {
        self.question(Goal::past("to start").needing(Needs::Start), |_, it, _| {
            pod::reached(it, Stage::Started)
        })
    }

    /// Waits until it is ready now. A container without a probe must also have stayed up for
    /// 2.5 s, since Kubernetes calls even a crashing one ready for a moment.
    #[track_caller]
    pub fn ready(&self) -> Wait {
        self.question(Goal::present("to be ready").needing(Needs::Readiness), |_, it, now| {
            pod::ready(it, now)
        })
    }

    /// Waits until it has been [`ready`](Self::ready) at any time.
    #[track_caller]
    pub fn was_ready(&self) -> Wait {
        self.question(Goal::past("to have been ready").needing(Needs::Readiness), |_, it, now| {
            pod::was_ready(it, now)
        })
    }

    /// Waits until its phase is `Succeeded`.
    #[track_caller]
    pub fn succeeded(&self) -> Wait {
        self.wait(async |subject, terms| {
            // Restarts in place have no limit without a Job.
            let goal = Goal::past("to succeed").needing(Needs::Readiness);
            subject.ask(&terms, goal, |_, record, _| pod::reached(record, Stage::Completed)).await?;
            subject.settle_after_success(&terms.context).await;
            Ok(())
        })
    }

    /// Waits until its phase is `Failed`, and returns why.
    #[track_caller]
    pub fn failed(&self) -> Wait<Failure> {
        self.wait(async |subject, terms| {
            let goal = Goal::failure().needing(Needs::Readiness);
            let judge =
                |_: &_, record: &Record, _| pod::reached(record, Stage::Failed).map(|()| cause(record));
            let (reason, message) = subject.ask(&terms, goal, judge).await?;
            subject.failure(&terms, &reason, &message).await
        })
    }

    /// The log of one container's latest attempt.
    #[track_caller]
    pub fn container_logs(&self, container: &str) -> Wait<String> {
        let container = container.to_owned();
        self.wait(async move |subject, terms| one_log(&subject, &terms, &container, None).await)
    }

    /// The log of one attempt of one container. The first attempt is 1.
    #[track_caller]
    pub fn attempt_logs(&self, container: &str, attempt: u32) -> Wait<String> {
        let container = container.to_owned();
        self.wait(async move |subject, terms| one_log(&subject, &terms, &container, Some(attempt)).await)
    }

    /// Evicts it with one second to stop, and returns when it is gone. While a disruption budget
    /// forbids that, it keeps trying.
    #[track_caller]
    pub fn evict(&self) -> Wait {
        self.wait(async |subject, terms| {
            let uid =
                subject.read(&terms, Goal::present("to be evicted"), |_, record| record.uid.clone()).await?;
            let pods = &subject.attach(&terms.context).await?.collection;
            subject.scope.api.under(&terms.context).evict(pods, subject.name(), &uid).await?;
            subject.gone(&terms).await
        })
    }
}

fn cause(pod: &Record) -> (String, String) {
    let status = &pod.latest["status"];
    let exit =
        pod.pod.attempts.iter().rfind(|attempt| attempt.failed()).and_then(|attempt| attempt.exit.as_ref());
    match exit.filter(|_| status["reason"].is_null()) {
        Some(exit) => (exit.reason.clone(), exit.message.clone()),
        None => (status["reason"].text().to_owned(), status["message"].text().to_owned()),
    }
}

async fn one_log(subject: &Subject, terms: &Terms, container: &str, attempt: Option<u32>) -> Result<String> {
    let runs = |_: &_, pod: &Record| {
        pod.pod
            .attempts
            .iter()
            .map(|it| format!("{} (attempt {})", it.container, it.number + 1))
            .collect::<Vec<_>>()
    };
    let runs = subject.read(terms, Goal::present("to have logs"), runs).await?;
    let chosen = |pod: &Record, run: &Attempt| {
        run.container == container
            && attempt.map_or(!pod.pod.is_superseded(run), |it| u64::from(it) == run.number + 1)
    };
    subject.logs(terms, &chosen).await?.pop().ok_or_else(|| {
        let which = attempt.map(|attempt| format!("attempt {attempt} of ")).unwrap_or_default();
        Error::new(
            ErrorKind::NeverSeen,
            format!("{} has not run {which}container {container}", subject.label()),
        )
        .detail(format!(
            "it has run: {}",
            if runs.is_empty() { "nothing".to_owned() } else { runs.join(", ") }
        ))
    })
}
