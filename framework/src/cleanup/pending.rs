//! One object on its way out.

use std::time::Duration;

use serde_json::{Value, json};

use super::leftovers::Leftover;
use crate::Result;
use crate::api::{Api, Collection, found};
use crate::isolation::finalizers::{is_built_in, is_held};
use crate::isolation::{DEFINITION, Located};
use crate::timeline::{Fields, Kind, Object};

/// Kubernetes begins to empty a namespace 5 s after its deletion.
const EMPTYING: Duration = Duration::from_secs(8);

pub(crate) struct PendingDeletion {
    pub target: Located,
    pub state: State,
    /// Where a CRD's objects are.
    pub instances: Option<Collection>,
    /// Those of a CRD's or a namespace's objects that a finalizer holds, as last seen.
    pub held_contents: Vec<Located>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Untouched,
    Deleted,
    /// It is gone, or it stays for another test.
    Done,
    /// The caller lacks the right to delete it, or to see it go.
    Refused,
}

impl PendingDeletion {
    pub fn new(target: Located) -> Self {
        Self { target, state: State::Untouched, instances: None, held_contents: Vec::new() }
    }

    /// Whether only somebody's finalizer keeps it.
    pub fn is_held(&self) -> bool {
        self.state == State::Deleted && (is_held(&self.target) || !self.held_contents.is_empty())
    }

    /// A number that falls as its removal gets on.
    pub fn steps_left(&self) -> usize {
        1 + self.target.finalizers().count() + self.held_contents.len()
    }

    pub fn leftovers(&self) -> impl Iterator<Item = Leftover> {
        self.held_contents
            .iter()
            .chain([&self.target])
            .map(|it| Leftover::new(&it.collection.kind, &it.object))
    }

    /// Whether its contents should have gone by themselves after that time.
    pub fn is_overdue(&self, waited: Duration) -> bool {
        self.instances.is_some() || (self.target.is_a("Namespace") && waited >= EMPTYING)
    }

    pub async fn look_inside(&mut self, api: &Api) -> Result {
        let mut contents = Vec::new();
        if let Some(instances) = &self.instances {
            contents = list(api, instances).await?;
        } else if self.target.is_a("Namespace") {
            contents.extend(api.everything(self.target.name()).await?.into_iter().map(Located::from));
        }
        self.nudge(api).await;
        contents.retain(is_held);
        self.held_contents = contents;
        Ok(())
    }

    pub async fn nudge(&self, api: &Api) {
        api.nudge(&self.target.collection, self.target.name(), self.target.uid()).await;
    }
}

pub(crate) async fn list(api: &Api, collection: &Collection) -> Result<Vec<Located>> {
    let objects = found(api.list_metadata(&collection.clone().all()).await)?.unwrap_or_default();
    Ok(objects
        .into_iter()
        .map(|object| Located { collection: collection.of_listed(&object), object })
        .collect())
}

/// Where the objects of a CRD are, in the version that needs no conversion.
pub(crate) fn instances_of(definition: &Value, namespace: Option<&str>) -> Option<Collection> {
    debug_assert_eq!(definition["kind"], DEFINITION);
    let spec = &definition["spec"];
    let version = spec["versions"]
        .items()
        .iter()
        .filter(|it| it["served"] == true)
        .max_by_key(|it| it["storage"] == true)?;
    let kind = Kind::new(
        &format!("{}/{}", spec["group"].text(), version["name"].text()),
        spec["names"]["kind"].text(),
    );
    Some(Collection::new(kind, spec["names"]["plural"].text(), namespace))
}

/// Removes the finalizers that are not Kubernetes' own. It does nothing if the object has changed since it was read.
pub(crate) async fn strip(api: &Api, it: &Located) -> Result<Option<Leftover>> {
    let kept: Vec<_> = it.finalizers().filter(|it| is_built_in(it)).collect();
    let patch = json!({"metadata": {"resourceVersion": it.object["metadata"]["resourceVersion"], "finalizers": kept}});
    match api.patch(&it.collection, it.name(), "", &patch).await {
        Err(error) if matches!(error.code(), Some(404 | 409)) => Ok(None),
        patched => patched.map(|_| Some(Leftover::new(&it.collection.kind, &it.object))),
    }
}
