//! Takes a test's webhooks out of the cluster. A dead one would refuse whatever it covers.
//!
//! A build without the feature `webhooks` needs this too, to sweep what another build has left.

use serde_json::{Value, json};

use crate::Result;
use crate::api::{Api, Collection, Removal, found};
use crate::names::WEBHOOKS_OF;
use crate::timeline::{Fields, Object};

/// An annotation on a CRD: its `spec.conversion` from before the test.
pub(super) const EARLIER: &str = "kindtest/earlier-conversion";
/// The start of the name of the column that shows that a changed CRD is in force.
pub(super) const COLUMN: &str = "kindtest-";

async fn of_test(api: &Api, collection: &Collection, namespace: &str) -> Result<Vec<Value>> {
    match api
        .list(&collection.clone().all().labelled([(WEBHOOKS_OF.to_owned(), namespace.to_owned())].into()))
        .await
    {
        // Then the test has not made any either.
        Err(error) if error.kind() == crate::ErrorKind::Forbidden => Ok(Vec::new()),
        listed => listed,
    }
}

pub(crate) async fn remove_admission(api: &Api, namespace: &str) -> Result {
    for collection in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"]
        .map(|kind| Collection::of(kind, ""))
    {
        for configuration in of_test(api, &collection, namespace).await? {
            api.delete(&collection, configuration.name(), Some(configuration.uid()), Removal::Background)
                .await?;
        }
    }
    Ok(())
}

pub(crate) async fn restore_conversion(api: &Api, namespace: &str) -> Result {
    let definitions = Collection::of("CustomResourceDefinition", "");
    for definition in of_test(api, &definitions, namespace).await? {
        let earlier: Value =
            serde_json::from_str(definition.annotation(EARLIER).unwrap_or(r#"{"strategy": "None"}"#))?;
        let mut conversion = json!({"strategy": earlier["strategy"], "webhook": earlier["webhook"]});
        if earlier["webhook"].is_object() {
            for field in ["url", "caBundle"] {
                conversion["webhook"]["clientConfig"][field] =
                    earlier["webhook"]["clientConfig"][field].clone();
            }
        }
        let metadata = json!({"labels": {WEBHOOKS_OF: null}, "annotations": {EARLIER: null}});
        let patch = json!({"metadata": metadata, "spec": {"conversion": conversion, "versions": without_columns(&definition)}});
        found(api.patch(&definitions, definition.name(), "", &patch).await)?;
    }
    Ok(())
}

/// Its versions, without kindtest's column.
pub(super) fn without_columns(definition: &Value) -> Vec<Value> {
    let mut versions = definition["spec"]["versions"].items().to_vec();
    for columns in
        versions.iter_mut().filter_map(|version| version.get_mut("additionalPrinterColumns")?.as_array_mut())
    {
        columns.retain(|column| !column["name"].text().starts_with(COLUMN));
    }
    versions
}
