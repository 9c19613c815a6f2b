use serde_json::Value;

use super::outside;
use crate::verdict::Verdict;
use crate::verdict::goal::Goal;
use crate::wait::Terms;
use crate::waiting::{Subject, Waiter};
use crate::{Error, ErrorKind, Result};

/// Sends a merge patch to this very object, and never to a successor of the same name.
pub(crate) async fn patch(subject: &Subject, terms: &Terms, subresource: &str, mut patch: Value) -> Result {
    if !patch.is_object() || !(patch["metadata"].is_object() || patch["metadata"].is_null()) {
        return Err(Error::new(ErrorKind::Usage, "a patch, and its metadata, must be a JSON object"));
    }
    let uid = Waiter::new(subject, terms, Goal::present("to be patched")).until(|it, _| match it.workload {
        Some(record) => {
            Verdict::on(record.exists().then(|| record.uid.clone())).unless_deleted(it.timeline, record)
        }
        None => Verdict::never_seen(),
    });
    patch["metadata"]["uid"] = uid.await?.into();
    let collection = &subject.source(&terms.context).await?.collection;
    let api = subject.scope.api.under(&terms.context);
    match &subject.scope.session {
        Some(session) => {
            Box::pin(outside::patch(session, &api, collection, subject.name(), subresource, &patch))
                .await
                .map(drop)
        }
        None => api.patch(collection, subject.name(), subresource, &patch).await.map(drop),
    }
}
