//! Which objects are another test's, and so are hidden from this one's operators.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::installs;
use super::journal::Journal;
use super::object::{DEFINITION, Located, Name};
use super::session::TestSession;
use super::sharing;
use crate::api::{Api, Collection, if_allowed};
use crate::base::names::{OWNER, SIMULATED};
use crate::base::sync::locked;
use crate::timeline::{Fields, Kind, Object};
use crate::{ErrorKind, Result};

/// Owners are followed no further than this, since references can go round in a circle.
const MOST_LEVELS: usize = 4;
/// What is known is forgotten when there is this much of it, since neighbours keep coming.
const MOST_KNOWN: usize = 10_000;

/// Whose a namespace is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Own,
    Neighbours,
    /// It may hold objects of any test, and of none.
    Common,
    Absent,
}

/// Why the cluster has a custom kind, in the order in which the test's clients are to prefer kinds of one name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// The test would have it on a new cluster too.
    Own,
    UnnamedInstall,
    Neighbour,
}

pub(crate) struct Visibility {
    session: Arc<TestSession>,
    /// The namespaces that the test's clients have made.
    made: Mutex<HashSet<String>>,
    /// By name.
    places: Mutex<HashMap<String, Place>>,
    /// Whether an object's owner is hidden, by its UID.
    owners: Mutex<HashMap<String, bool>>,
}

fn remember<T>(known: &Mutex<HashMap<String, T>>, key: &str, value: T) {
    let mut known = locked(known);
    if known.len() >= MOST_KNOWN {
        known.clear();
    }
    known.insert(key.to_owned(), value);
}

impl Visibility {
    pub fn new(session: Arc<TestSession>) -> Self {
        Self { session, made: Mutex::default(), places: Mutex::default(), owners: Mutex::default() }
    }

    /// The test has made that namespace, and keeps the turn on its name.
    pub fn adopt(&self, namespace: &str) {
        locked(&self.made).insert(namespace.to_owned());
    }

    pub async fn place(&self, api: &Api, namespace: &str) -> Result<Place> {
        if namespace == self.session.namespace || locked(&self.made).contains(namespace) {
            return Ok(Place::Own);
        } else if let Some(known) = locked(&self.places).get(namespace) {
            return Ok(*known);
        }
        let collection = Collection::of("Namespace", "");
        let object = match api.get_metadata(&collection, namespace).await {
            Ok(Some(object)) => object,
            Ok(None) => return Ok(Place::Absent),
            // Every test may read the namespaces of tests.
            Err(error) if error.kind() == ErrorKind::Forbidden => return Ok(Place::Common),
            Err(error) => return Err(error),
        };
        let place = match self.place_by_labels(&object) {
            Some(place) => place,
            // It is not remembered, since this test may yet apply that namespace too.
            None if Box::pin(self.is_anothers(api, &Located { collection, object }, 0)).await? => {
                return Ok(Place::Neighbours);
            }
            None => Place::Common,
        };
        remember(&self.places, namespace, place);
        Ok(place)
    }

    /// `None` unless kindtest has made the namespace for a test.
    fn place_by_labels(&self, namespace: &Value) -> Option<Place> {
        let labels = &namespace["metadata"]["labels"];
        labels[OWNER]
            .is_string()
            .then(|| if self.session.test_id.may_see(labels) { Place::Own } else { Place::Neighbours })
    }

    /// `resource` is such as `widgets.example.com`. The object may have its metadata only.
    pub async fn is_hidden(&self, api: &Api, resource: &str, object: &Value) -> Result<bool> {
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        let (namespace, place) = match object.namespace() {
            "" if resource == "namespaces" => (None, self.place_by_labels(object)),
            "" => (None, None),
            namespace => (Some(namespace), Some(self.place(api, namespace).await?)),
        };
        match place {
            Some(Place::Own) => Ok(false),
            Some(Place::Neighbours | Place::Absent) => Ok(true),
            Some(Place::Common) | None => {
                let kind = Kind::new(&format!("{group}/v1"), object["kind"].text());
                let it =
                    Located { collection: Collection::new(kind, plural, namespace), object: object.clone() };
                self.is_anothers(api, &it, 0).await
            }
        }
    }

    /// `resource` is such as `widgets.example.com`. `None` if no CRD that the test may read defines it.
    pub async fn origin_of(&self, api: &Api, resource: &str) -> Result<Option<Origin>> {
        match if_allowed(api.get_metadata(&Collection::of(DEFINITION, ""), resource).await)? {
            Some(definition) => self.origin(api, definition).await.map(Some),
            None => Ok(None),
        }
    }

    pub async fn origin(&self, api: &Api, definition: Value) -> Result<Origin> {
        let it = Located { collection: Collection::of(DEFINITION, ""), object: definition };
        Ok(if self.is_anothers(api, &it, 0).await? {
            Origin::Neighbour
        } else if installs::check_named(&self.session, &Name::of(&it.collection, it.name())).is_ok() {
            Origin::Own
        } else {
            Origin::UnnamedInstall
        })
    }

    /// For an object that lies in no test's namespace.
    async fn is_anothers(&self, api: &Api, it: &Located, level: usize) -> Result<bool> {
        let mut tests = sharing::makers(&self.session.cluster, it);
        if tests.is_empty() {
            tests.extend(self.operators_test(it));
            tests.extend(
                it.object["metadata"]["labels"][SIMULATED]
                    .as_str()
                    .filter(|_| it.collection.plural() == "nodes")
                    .map(str::to_owned),
            );
        }
        for test in &tests {
            if self.place(api, test).await? == Place::Own {
                return Ok(false);
            }
        }
        if !tests.is_empty() {
            return Ok(true);
        } else if let Some(claimant) = it.object["spec"]["claimRef"]["namespace"].as_str() {
            return Ok(self.place(api, claimant).await? == Place::Neighbours);
        }
        for reference in it.owner_references().iter().filter(|_| level < MOST_LEVELS) {
            if Box::pin(self.is_owner_hidden(api, reference, it.namespace(), level)).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn is_owner_hidden(
        &self,
        api: &Api,
        reference: &Value,
        namespace: &str,
        level: usize,
    ) -> Result<bool> {
        if let Some(known) = locked(&self.owners).get(reference["uid"].text()) {
            return Ok(*known);
        }
        let Ok(Some(collection)) = api.discover(&Kind::of(reference), namespace).await else {
            return Ok(false);
        };
        let Some(object) = if_allowed(api.get_metadata(&collection, reference["name"].text()).await)? else {
            return Ok(false);
        };
        let is_hidden = match self.place_by_labels(&object) {
            Some(place) => place == Place::Neighbours,
            None => self.is_anothers(api, &Located { collection, object }, level + 1).await?,
        };
        remember(&self.owners, reference["uid"].text(), is_hidden);
        Ok(is_hidden)
    }

    /// The namespace of the test whose operator has made the object. Only its journal tells, since what an operator
    /// sends is not changed.
    fn operators_test(&self, it: &Located) -> Option<String> {
        if self.session.journal().has_from_client(it) {
            return Some(self.session.namespace.clone());
        }
        Journal::clients_test(self.session.cluster.folder(), it, &self.session.namespace)
    }
}
