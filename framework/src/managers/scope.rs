use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::api::{Api, Collection};
use crate::explain::{self, secrets};
use crate::recorder::{Logs, Recorder};
use crate::sync::locked;
use crate::timeline::POD;
use crate::wait::Defaults;
use crate::{Context, Result};

/// Where a manager works.
#[derive(Clone)]
pub(crate) struct Scope {
    pub api: Api,
    pub namespace: String,
    pub defaults: Defaults,
    /// For recorders that handles start themselves.
    pub logs: Logs,
    /// Only within a test's namespace.
    pub ledger: Option<Arc<Ledger>>,
}

/// What a test's namespace keeps beside the managers.
pub(crate) struct Ledger {
    pub namespace_uid: String,
    pub recorder: Arc<Recorder>,
    pub created: Mutex<Vec<Created>>,
    /// Recorders of pods whose logs belong in every failure, such as an operator's.
    pub witnesses: Mutex<Vec<Arc<Recorder>>>,
}

#[derive(Clone)]
pub(crate) struct Created {
    pub collection: Collection,
    pub name: String,
    pub uid: String,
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
            ledger: None,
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
        let recorder = &self.ledger.as_ref()?.recorder;
        (collection.namespace.as_ref() == Some(&recorder.namespace)).then_some(recorder)
    }

    /// Adds the logs of those pods, from now on, to every failure.
    pub async fn call_witness(
        &self,
        context: &Context,
        namespace: &str,
        labels: BTreeMap<String, String>,
    ) -> Result {
        let Some(ledger) = &self.ledger else { return Ok(()) };
        super::subject::check_labels(&labels)?;
        let recorder = Recorder::new(&self.api, namespace, false, Logs::SinceNow);
        recorder.attend(context, Collection::of("Pod", namespace).all().labelled(labels)).await?;
        locked(&ledger.witnesses).push(recorder);
        Ok(())
    }

    pub fn testimony(&self) -> Vec<String> {
        let witnesses = self.ledger.iter().flat_map(|ledger| locked(&ledger.witnesses).clone());
        let of_witness = |recorder: Arc<Recorder>| {
            let timeline = recorder.timeline();
            let lines = explain::attempts(&timeline.of_kind(&POD).collect::<Vec<_>>());
            let heading =
                (!lines.is_empty()).then(|| format!("meanwhile in namespace {}:", recorder.namespace));
            heading.into_iter().chain(lines.into_iter().map(|line| format!("  {line}"))).collect::<Vec<_>>()
        };
        witnesses.flat_map(of_witness).collect()
    }

    /// Reads the test's Secrets, whoever made them, so that a log that prints one can be censored.
    pub async fn learn_secrets(&self, context: &Context) {
        if let Some(ledger) = &self.ledger {
            let query = Collection::of("Secret", &ledger.recorder.namespace).all();
            // A cancelled wait shows logs too.
            let brief = Context::new().with_timeout(std::time::Duration::from_millis(500));
            self.api
                .under(if context.is_done() { &brief } else { context })
                .list(&query)
                .await
                .iter()
                .flatten()
                .for_each(secrets::learn);
        }
    }
}
