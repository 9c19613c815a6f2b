//! Takes away the conversion webhooks that a test has served. A CRD whose webhook is dead cannot be listed or deleted.
//!
//! A build without the feature `webhooks` needs this too, to sweep what another build has left.

use serde_json::{Value, json};

use crate::Result;
use crate::api::{Api, Collection, found, if_allowed};
use crate::base::names::WEBHOOKS_OF;
use crate::isolation::DEFINITION;
use crate::timeline::{Fields, Object};

/// An annotation on a CRD: its `spec.conversion` from before the test.
pub(crate) const EARLIER: &str = "kindtest/earlier-conversion";
/// The start of the name of the column that shows that a changed CRD is in force.
pub(crate) const COLUMN: &str = "kindtest-";

/// For the CRDs that the test's process converts, and those whose Service is in one of its namespaces. `began` is when
/// the test did, by the server's clock.
pub(crate) async fn release(api: &Api, namespaces: &[String], began: &str) -> Result {
    let definitions = Collection::of(DEFINITION, "");
    let is_own = |namespace: &Value| namespaces.iter().any(|own| namespace == own);
    for metadata in if_allowed(api.list_metadata(&definitions.clone().all()).await)? {
        // A CRD can have megabytes, so only those are read whose conversion was set while the test ran.
        let has_set_webhook = |writer: &Value| {
            writer["time"].text() >= began
                && writer["fieldsV1"]["f:spec"]["f:conversion"]["f:webhook"].is_object()
        };
        let is_served = is_own(&metadata["metadata"]["labels"][WEBHOOKS_OF]);
        if !is_served && !metadata["metadata"]["managedFields"].items().iter().any(has_set_webhook) {
            continue;
        }
        let Some(definition) = if_allowed(api.get(&definitions, metadata.name()).await)? else { continue };
        if is_served {
            restore(api, &definition).await?;
        } else if is_own(&definition["spec"]["conversion"]["webhook"]["clientConfig"]["service"]["namespace"])
        {
            switch_off(api, &definition).await?;
        }
    }
    Ok(())
}

pub(crate) async fn switch_off(api: &Api, definition: &Value) -> Result {
    if definition["spec"]["conversion"]["strategy"] != "Webhook" {
        return Ok(());
    }
    let patch = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
    if_allowed(found(api.patch(&Collection::of(DEFINITION, ""), definition.name(), "", &patch).await))
        .map(drop)
}

async fn restore(api: &Api, definition: &Value) -> Result {
    let earlier: Value =
        serde_json::from_str(definition.annotation(EARLIER).unwrap_or(r#"{"strategy": "None"}"#))?;
    let mut conversion = json!({"strategy": earlier["strategy"], "webhook": earlier["webhook"]});
    if earlier["webhook"].is_object() {
        for field in ["url", "caBundle"] {
            conversion["webhook"]["clientConfig"][field] = earlier["webhook"]["clientConfig"][field].clone();
        }
    }
    let metadata = json!({"labels": {WEBHOOKS_OF: null}, "annotations": {EARLIER: null}});
    let patch = json!({"metadata": metadata, "spec": {"conversion": conversion, "versions": without_columns(definition)}});
    found(api.patch(&Collection::of(DEFINITION, ""), definition.name(), "", &patch).await).map(drop)
}

/// Its versions, without kindtest's column.
pub(crate) fn without_columns(definition: &Value) -> Vec<Value> {
    let mut versions = definition["spec"]["versions"].items().to_vec();
    for columns in
        versions.iter_mut().filter_map(|version| version.get_mut("additionalPrinterColumns")?.as_array_mut())
    {
        columns.retain(|column| !column["name"].text().starts_with(COLUMN));
    }
    versions
}
