//! Points a CRD's conversion at the test.

use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{Api, Collection};
use crate::base::names::{self, WEBHOOKS_OF};
use crate::cleanup::conversions::{COLUMN, EARLIER, without_columns};
use crate::isolation::Claims;
use crate::state::TestState;
use crate::timeline::{Fields, Kind, Object};
use crate::writing::outside;
use crate::writing::turns::take_turn;
use crate::{Error, ErrorKind, Result};

/// The metadata that names the test on a CRD, and keeps the conversion that teardown restores.
fn marks(test: &TestState, definition: &Value) -> Value {
    let earlier = definition
        .annotation(EARLIER)
        .map_or_else(|| definition["spec"]["conversion"].to_string(), str::to_owned);
    json!({"labels": {WEBHOOKS_OF: test.namespace()}, "annotations": {EARLIER: earlier}})
}

/// Fails unless the test is alone on the cluster, or alone has applied that CRD. `what` is what needs that.
pub(super) async fn require_own(test: &TestState, api: &Api, name: &str, what: &str) -> Result {
    if test.is_exclusive() {
        return Ok(());
    }
    let definitions = Collection::of("CustomResourceDefinition", "");
    let is_applied =
        api.get_metadata(&definitions, name).await?.is_some_and(|it| it.is_owned_by(&test.namespace_uid));
    if is_applied {
        outside::keep_to_itself(&test.session, api, &definitions, name).await?;
    }
    loop {
        let definition = api.get(&definitions, name).await?.unwrap_or_default();
        if !definition.is_owned_by(&test.namespace_uid) || definition.owner_references().len() != 1 {
            break;
        }
        // The label keeps other tests from applying it from now on.
        let mut metadata = marks(test, &definition);
        metadata["resourceVersion"] = definition["metadata"]["resourceVersion"].clone();
        match api.patch(&definitions, name, "", &json!({"metadata": metadata})).await {
            Err(error) if error.code() == Some(409) => {}
            patched => return patched.map(drop),
        }
    }
    // What is shipped is not the test's choice.
    if !test.session.stand_ins.is_empty() {
        return take_turn(&test.session, api, Claims::to_cluster(what.to_owned())).await;
    }
    Err(Error::new(ErrorKind::Usage, format!("{what} would disturb other tests"))
        .advise("create the namespace with `TestNamespace::builder().exclusive()`, or `apply` a CRD whose group no other test has"))
}

/// Returns once the API server converts that CRD's objects through `client_config`.
pub(super) async fn register(test: &TestState, api: &Api, name: &str, mut client_config: Value) -> Result {
    let definitions = Collection::of("CustomResourceDefinition", "");
    let Some(definition) = api.get(&definitions, name).await? else {
        return Err(Error::new(
            ErrorKind::Usage,
            format!("the cluster has no CustomResourceDefinition {name}"),
        )
        .advise("apply it first"));
    };
    require_own(test, api, name, &format!("converting {name}")).await?;

    // Nothing tells when the server has taken up a changed CRD, except that its tables have the new columns.
    let (mut versions, column) = (without_columns(&definition), format!("{COLUMN}{}", names::random(8)));
    let Some(version) = versions.iter_mut().find(|version| version["served"] == true) else {
        return Err(Error::new(ErrorKind::Usage, format!("{name} serves no version")));
    };
    let added = json!({"name": column, "type": "string", "jsonPath": ".kind", "priority": 1});
    version["additionalPrinterColumns"] =
        [version["additionalPrinterColumns"].items(), &[added]].concat().into();
    let spec = &definition["spec"];
    let kind = Kind::new(
        &format!("{}/{}", spec["group"].text(), version["name"].text()),
        spec["names"]["kind"].text(),
    );

    client_config["service"] = Value::Null;
    let metadata = marks(test, &definition);
    let conversion = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client_config}});
    api.patch(
        &definitions,
        name,
        "",
        &json!({"metadata": metadata, "spec": {"conversion": conversion, "versions": versions}}),
    )
    .await?;

    let none = api.locate(&kind, test.namespace()).await?.all().named(&column);
    let table = none.list().accepting("application/json;as=Table;g=meta.k8s.io;v=v1");
    let check = async || {
        Ok(api.json::<Value>(&table).await?["columnDefinitions"]
            .items()
            .iter()
            .any(|it| it["name"] == column)
            .then_some(()))
    };
    api.context.poll("the conversion webhook to be in force", Duration::from_millis(10), check).await
}
