use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::test_state::{IncludedLogs, TestState};
use crate::api::{Api, Collection};
use crate::base::names;
use crate::base::sync::locked;
use crate::base::text::{self, secrets};
use crate::explain::Operators;
use crate::kinds::Labels;
use crate::kinds::operators::{self, Origin};
use crate::ownership::Owner;
use crate::recorder::{Logs, Recorder};
use crate::timeline::{Fields, POD, Record};
use crate::wait::Defaults;
use crate::{Context, Error, ErrorKind, Result, explain, kinds};

/// Where a manager works.
#[derive(Clone)]
pub(crate) struct Scope {
    pub api: Api,
    pub namespace: String,
    pub defaults: Defaults,
    /// For recorders that handles start themselves.
    pub logs: Logs,
    /// `None` on a bare client.
    pub test: Option<Arc<TestState>>,
    /// Of what it writes outside a test's namespace. `None` on a bare client.
    pub owner: Option<Arc<Owner>>,
}

impl Scope {
    pub fn bare(client: kube::Client, namespace: &str) -> Self {
        Self::on(Api::new(client), namespace)
    }

    pub fn on(api: Api, namespace: &str) -> Self {
        Self {
            api,
            namespace: namespace.to_owned(),
            defaults: Defaults::default(),
            logs: Logs::Whole,
            test: None,
            owner: None,
        }
    }

    pub fn of_test(api: Api, test: &Arc<TestState>, owner: &Arc<Owner>, context: Context) -> Self {
        let (secrets, host) = (test.recorder.secrets.clone(), test.clone());
        let defaults = Defaults {
            context,
            secrets,
            clock: Some(owner.clock.clone()),
            host: Some(host),
            ..Defaults::default()
        };
        Self {
            defaults,
            test: Some(test.clone()),
            owner: Some(owner.clone()),
            ..Self::on(api, &test.recorder.namespace)
        }
    }

    pub fn without_logs(self) -> Self {
        Self { logs: Logs::None, ..self }
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// The test's own recorder, if it covers the collection.
    pub fn shared_recorder(&self, collection: &Collection) -> Option<&Arc<Recorder>> {
        self.test.as_ref().filter(|test| test.contains(collection)).map(|test| &test.recorder)
    }

    /// Adds what those pods print, from now on, to every failure of the test.
    pub async fn include_logs(&self, context: &Context, namespace: &str, selector: &Value) -> Result {
        let Some(test) = &self.test else { return Ok(()) };
        let labels = selector["matchLabels"].pairs();
        check_labels(&labels)?;
        let pods = Collection::of("Pod", namespace);
        let own = || Recorder::new(&self.api, namespace, false, Logs::SinceNow);
        let recorder = self.shared_recorder(&pods).cloned().unwrap_or_else(own);
        recorder.start_recording(context, pods.all().labelled(labels)).await?;
        locked(&test.included_logs).push(IncludedLogs { recorder, selector: selector.clone() });
        Ok(())
    }

    /// The ends of those logs, but for the pods that a message shows already.
    pub fn included_logs(&self, is_shown: impl Fn(&Record) -> bool) -> Vec<String> {
        let included = self.test.iter().flat_map(|test| locked(&test.included_logs).clone());
        let mut listed = std::collections::HashSet::new();
        let lines_of = |IncludedLogs { recorder, selector }| {
            let timeline = recorder.timeline();
            let pods = timeline
                .of_kind(&POD)
                .filter(|pod| kinds::selects(&selector, &pod.latest["metadata"]["labels"]) && !is_shown(pod));
            // Of a pod that was replaced, the exit is only that of being stopped.
            let pods = pods.filter(|pod| pod.exists() && listed.insert(pod.uid.clone()));
            let pods: Vec<_> = pods.collect();
            let lines = if recorder.namespace == self.namespace {
                explain::attempts(&pods)
            } else {
                explain::of_shared_pods(&pods, &self.namespace, recorder.started)
            };
            let heading = (!lines.is_empty())
                .then(|| format!("meanwhile in {}:", text::name("namespace", &recorder.namespace)));
            heading.into_iter().chain(lines.into_iter().map(|line| format!("  {line}"))).collect::<Vec<_>>()
        };
        let controllers = self.test.iter().flat_map(|test| locked(&test.controllers).clone());
        controllers
            .flat_map(|record| explain::controller(&locked(&record)))
            .chain(self.restarted_operators().into_iter().map(|it| format!("warning: {it}")))
            .chain(included.flat_map(lines_of))
            .collect()
    }

    /// A sentence for each container of a deployed operator that has ended since the test began.
    pub fn restarted_operators(&self) -> Vec<String> {
        let Some(test) = &self.test else { return Vec::new() };
        let mut sentences = std::collections::BTreeSet::new();
        for IncludedLogs { recorder, selector } in locked(&test.included_logs).clone() {
            let timeline = recorder.timeline();
            let origin =
                if Arc::ptr_eq(&recorder, &test.recorder) { Origin::Applied } else { Origin::Installed };
            let may_be_operator = |pod: &&Record| {
                kinds::selects(&selector, &pod.latest["metadata"]["labels"])
                    && operators::can_act(pod, origin, test.openings.gave_rights.is_raised())
            };
            let pods = timeline.of_kind(&POD).filter(may_be_operator);
            sentences.extend(pods.filter_map(|pod| explain::restart(pod, recorder.started)));
        }
        sentences.into_iter().collect()
    }

    pub fn operators(&self) -> Operators {
        let records: Vec<_> = self.test.iter().flat_map(|test| locked(&test.controllers).clone()).collect();
        if records.iter().any(|it| !locked(it).denials.is_empty()) {
            Operators::Denied
        } else if records.iter().any(|it| locked(it).to.is_none()) {
            Operators::Running
        } else {
            Operators::NoneRuns
        }
    }

    /// Reads the test's Secrets, whoever made them, so that a log that prints one can be censored.
    pub async fn learn_secrets(&self, context: &Context) {
        let Some(test) = &self.test else { return };
        let query = Collection::of("Secret", &test.recorder.namespace).all();
        // A cancelled wait shows logs too.
        let brief = Context::new().with_timeout(Duration::from_millis(500));
        let api = self.api.under(if context.is_done() { &brief } else { context });
        api.list(&query).await.iter().flatten().for_each(secrets::learn);
    }
}

pub(crate) fn check_labels(labels: &Labels) -> Result {
    let is_valid = |(key, value): &(&String, &String)| {
        !key.is_empty() && names::is_label_text(key) && names::is_label_text(value)
    };
    match labels.iter().find(|label| !is_valid(label)) {
        Some((key, value)) => {
            Err(Error::new(ErrorKind::Usage, format!("{key:?}={value:?} is not a valid label")))
        }
        None => Ok(()),
    }
}
