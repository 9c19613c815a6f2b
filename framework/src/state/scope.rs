use std::sync::Arc;

use futures::FutureExt;
use serde_json::Value;

use super::test_state::{IncludedLogs, TestState};
use crate::api::{Api, Collection};
use crate::base::names;
use crate::base::sync::locked;
use crate::isolation::{Place, Role, TestSession, Visibility};
use crate::kinds::Labels;
use crate::recorder::{Logs, Recorder};
use crate::simulation::Simulation;
use crate::timeline::{Fields, Object};
use crate::wait::Defaults;
use crate::{Context, Error, ErrorKind, Result};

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
    /// The test's, or that of a call of `install`. `None` on a bare client.
    pub session: Option<Arc<TestSession>>,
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
            session: None,
        }
    }

    pub fn of_test(test: &Arc<TestState>) -> Self {
        Self {
            defaults: test.defaults(),
            test: Some(test.clone()),
            session: Some(test.session.clone()),
            ..Self::on(test.api.clone(), test.namespace())
        }
    }

    pub fn without_logs(self) -> Self {
        Self { logs: Logs::None, ..self }
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// If this is a test's simulated namespace.
    pub fn simulation(&self) -> Option<&Arc<Simulation>> {
        self.test.as_ref().filter(|test| test.recorder.namespace == self.namespace)?.simulation.as_ref()
    }

    /// If the test's pods are simulated here, be this its own namespace or another.
    pub fn simulated(&self) -> Option<Arc<Simulation>> {
        self.test.as_ref()?.simulation.as_ref()?.of_namespace(&self.namespace)
    }

    pub fn require_simulation(&self, in_order_to: &str) -> Result<Arc<Simulation>> {
        self.simulated().ok_or_else(|| {
            Error::new(
                ErrorKind::Usage,
                format!("cannot {in_order_to}: namespace {} is not simulated", self.namespace),
            )
            .advise("use the fixture `sim`, or `TestNamespace::builder().simulated()`")
        })
    }

    #[cfg(feature = "exec")]
    pub fn refuse_if_simulated(&self, what: &str, why: &str) -> Result {
        let refusal = || {
            Error::new(ErrorKind::Usage, format!("cannot {what} in a simulated namespace: {why}"))
                .advise("test this with real pods")
        };
        self.simulation().map_or(Ok(()), |_| Err(refusal()))
    }

    /// The test's own recorder, if it covers the collection.
    pub fn shared_recorder(&self, collection: &Collection) -> Option<&Arc<Recorder>> {
        self.test.as_ref().filter(|test| test.contains(collection)).map(|test| &test.recorder)
    }

    /// A new one. In a test, it leaves out the objects of other tests, unless the scope is one of their namespaces.
    pub fn recorder_for(&self, collection: &Collection) -> Arc<Recorder> {
        let recorder = Recorder::new(&self.api, &self.namespace, false, self.logs);
        let Some(test) =
            self.test.as_ref().filter(|_| self.session.as_ref().is_some_and(|it| it.role != Role::Install))
        else {
            return recorder;
        };
        let resource =
            format!("{}.{}", collection.plural(), collection.kind.group()).trim_end_matches('.').to_owned();
        let known = Arc::new((Visibility::new(test.session.clone()), self.api.clone(), resource));
        let is_hidden = move |object: Value| {
            let known = known.clone();
            async move {
                let (visibility, api, resource) = &*known;
                let place = if object.namespace().is_empty() {
                    Ok(Place::Common)
                } else {
                    visibility.place(api, object.namespace()).await
                };
                place.is_ok_and(|place| place == Place::Common)
                    && visibility.is_hidden(api, resource, &object).await.unwrap_or(false)
            }
            .boxed()
        };
        recorder.sieve.get_or_init(|| Box::new(is_hidden));
        recorder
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

    /// Fails the test with that error, unless the receipt is checked off before it ends.
    #[cfg(feature = "exec")]
    pub fn unless_looked_at(&self, failure: &Error) -> crate::base::unchecked::Receipt {
        let message = format!("the test has not looked at this: {failure}");
        self.test.as_ref().map(|test| test.unchecked.add_failure(message)).unwrap_or_default()
    }

    pub async fn learn_secrets(&self, context: &Context) {
        if let Some(test) = &self.test {
            test.learn_secrets(context).await;
        }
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
