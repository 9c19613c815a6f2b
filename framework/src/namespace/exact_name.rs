//! A namespace whose name the test has chosen. The state folder's files go by that name, so only one test at a time has it.

use std::fs::File;

use serde_json::Value;

use crate::api::{Api, Collection};
use crate::cleanup::sweep;
use crate::host::{Access, lock, signals};
use crate::isolation::{Claims, Name, Planned, TestSession, Write};
use crate::writing::{make_way, turns};
use crate::{Cluster, Error, ErrorKind, Result};

/// Waits until no other test has a namespace of that name, and removes what the last has left. Keep the lock until
/// teardown has ended.
pub(super) async fn reserve(cluster: &Cluster, api: &Api, name: &str) -> Result<File> {
    let reserved = async {
        let (what, path) = (
            format!("another test to leave namespace {name}"),
            cluster.folder().lock(&format!("namespace.{name}")),
        );
        let lock = lock::acquire(&api.context, &what, &path, Access::Exclusive).await?;
        Box::pin(sweep::vacate(cluster, api, name)).await.map(|()| lock)
    };
    tokio::select! {
        reserved = reserved => reserved,
        () = signals::received() => Err(signals::interrupted()),
    }
}

/// Takes turns with the tests whose manifests have a Namespace of that name, or refer to one.
pub(super) async fn claim(session: &TestSession, api: &Api) -> Result {
    let name = Name::of(&Collection::of("Namespace", ""), &session.namespace);
    let claims = Claims { names: [(name.key(), session.sole_content())].into(), ..Claims::default() };
    turns::take_turn(session, api, claims).await?;
    let planned = Planned { name, body: &Value::Null, write: Write::Create };
    Box::pin(make_way(session, api, &planned)).await?;
    match planned.name.read(api).await? {
        None => Ok(()),
        Some(_) => Err(Error::new(
            ErrorKind::Usage,
            format!(
                "namespace {} exists, and is no test's, so it cannot be made and removed",
                session.namespace
            ),
        )
        .advise("choose a name that the cluster does not have")),
    }
}
