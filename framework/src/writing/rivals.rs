//! An installed operator would do the work of a test that has not named it. So it is gone while that test runs.

use crate::Result;
use crate::api::{Api, if_allowed};
use crate::cleanup::Remover;
use crate::host::announce;
use crate::isolation::undo::Undo;
use crate::isolation::{Dependencies, Located, Name, TestSession, installs};
use crate::timeline::Object;

/// The parts of such operators that exist, for the custom resources that the test is about to write.
pub(super) async fn unnamed_operators(
    session: &TestSession,
    api: &Api,
    dependencies: &Dependencies,
) -> Result<Vec<Located>> {
    let mut found: Vec<Located> = Vec::new();
    for group in &dependencies.custom_groups {
        for name in installs::unnamed_operators(session, group)?.unwrap_or_default() {
            let Some(collection) = name.collection(api).await? else { continue };
            let object = if_allowed(api.get(&collection, &name.name).await)?;
            let is_new = !found.iter().any(|part| part.key() == name.key());
            found.extend(object.filter(|_| is_new).map(|object| Located { collection, object }));
        }
    }
    Ok(found)
}

/// Call it with a turn on the cluster in hand. Teardown puts them back.
pub(super) async fn set_operators_aside(
    session: &TestSession,
    api: &Api,
    dependencies: &Dependencies,
) -> Result {
    let parts = unnamed_operators(session, api, dependencies).await?;
    for part in &parts {
        announce(&format!("{} is set aside during this test, which has not named its install", part.key()));
        let undo = Undo::of_deletion(
            session.cluster.folder(),
            &Name::of(&part.collection, part.name()),
            &part.object,
        );
        session.write_journal(|journal| journal.undo.push(undo))?;
    }
    let remover = Remover::of_leftovers(&session.cluster, api);
    Box::pin(remover.remove_with_pods(parts)).await;
    remover.outcome("an installed operator could not be set aside").map(drop)
}
