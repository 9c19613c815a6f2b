//! The objects of a test's namespace that teardown has to look at. Listing every kind would slow every test.

use std::collections::HashSet;

use crate::api::{AT_ONCE, Api, Collection};
use crate::base::sync::locked;
use crate::base::together;
use crate::isolation::Located;
use crate::kinds;
use crate::state::{Created, TestState};
use crate::timeline::{Object, POD};

/// What the test has made, and with `has_other_writers` all else but the pods. What cannot be read is left out.
pub(crate) async fn list(test: &TestState, api: &Api, has_other_writers: bool) -> Vec<Located> {
    let listed = if has_other_writers {
        api.everything(test.namespace()).await
    } else {
        api.everything_of(&test.written, test.namespace()).await
    };
    let mut found: Vec<_> = listed.unwrap_or_default().into_iter().map(Located::from).collect();
    found.retain(|it| it.collection.kind != POD);

    let mut created = locked(&test.created).clone();
    let listed: HashSet<_> = found.iter().map(|it| it.uid().to_owned()).collect();
    created.retain(|it| !listed.contains(&it.uid));
    let mut unread: Vec<&Collection> = Vec::new();
    for Created { collection, name, uid } in &created {
        if kinds::is_workload(&collection.kind) {
            // The recorder already has these kinds, and most tests create nothing else.
            let timeline = test.recorder.timeline();
            let record = timeline.find(&collection.kind, name, uid).filter(|it| it.exists());
            found.extend(
                record.map(|it| Located { collection: collection.clone(), object: it.latest.clone() }),
            );
        } else if !unread.contains(&collection) {
            unread.push(collection);
        }
    }
    let read = async |collection: &Collection| {
        let own: Vec<_> = created.iter().filter(|it| it.collection == *collection).collect();
        let listed =
            if own.len() > AT_ONCE { api.list_metadata(&collection.clone().all()).await.ok() } else { None };
        let mut objects = listed.clone().unwrap_or_default();
        for object in own.iter().filter(|_| listed.is_none()) {
            objects.extend(api.get_metadata(collection, &object.name).await.ok().flatten());
        }
        let uids: HashSet<_> = own.iter().map(|it| it.uid.as_str()).collect();
        objects.retain(|object| uids.contains(object.uid()));
        objects
            .into_iter()
            .map(|object| Located { collection: collection.clone(), object })
            .collect::<Vec<_>>()
    };
    found.extend(together::all(AT_ONCE, unread.into_iter().map(read)).await.into_iter().flatten());
    found
}
