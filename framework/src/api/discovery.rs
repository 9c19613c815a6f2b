//! Asking the API server which kinds it has.

use std::collections::HashSet;
use std::time::Duration;

use kube::core::discovery::v2::APIResourceDiscovery;
use kube::core::{GroupVersion, GroupVersionKind};
use kube::discovery::{self, Scope};
use kube::error::DiscoveryError;
use serde_json::Value;

use super::{AT_ONCE, Api, Collection, Query, Written, found};
use crate::base::sync::locked;
use crate::base::together;
use crate::kinds::Labels;
use crate::timeline::{Fields, Kind, Object};
use crate::{Error, ErrorKind, Result};

/// A kind whose conversion webhook is dead may never answer.
const LISTING: Duration = Duration::from_secs(10);

/// `None` for text that no group has as its name. kube would put it into the URL unescaped.
fn group_version(api_version: &str) -> Option<GroupVersion> {
    let is_name = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
    };
    api_version.splitn(2, '/').all(is_name).then(|| api_version.parse().ok())?
}

impl Api {
    /// Asks only the kind's own group, since full discovery fails when any one group does.
    pub async fn discover(&self, kind: &Kind, namespace: &str) -> Result<Option<Collection>> {
        let cached = || Some(locked(&self.shared.resources).get(kind)?.clone().moved_to(namespace));
        if let Some(known) = Collection::built_in(kind, namespace).or_else(cached) {
            return Ok(Some(known));
        }
        let Some(group) = group_version(&kind.api_version) else { return Ok(None) };
        let wanted = &GroupVersionKind::gvk(&group.group, &group.version, &kind.name);
        let ask = || async {
            match discovery::pinned_kind(&self.client, wanted).await {
                Err(kube::Error::Discovery(DiscoveryError::MissingKind(_))) => Ok(None),
                answer => answer.map(Some),
            }
        };
        let answer = found(self.persist(&format!("discover {}", kind.api_version), ask).await)?;
        let Some((resource, abilities)) = answer.flatten() else { return Ok(None) };
        let namespace = (abilities.scope == Scope::Namespaced).then_some(namespace);
        let collection = Collection::new(kind.clone(), &resource.plural, namespace);
        locked(&self.shared.resources).insert(kind.clone(), collection.clone());
        Ok(Some(collection))
    }

    pub async fn locate(&self, kind: &Kind, namespace: &str) -> Result<Collection> {
        self.discover(kind, namespace).await?.ok_or_else(|| {
            Error::new(
                ErrorKind::Api,
                format!("the cluster has no kind {} in {}", kind.name, kind.api_version),
            )
            .advise("check apiVersion and kind, and install the CustomResourceDefinition first")
        })
    }

    pub async fn await_served(&self, definitions: &Collection, definition: &Value) -> Result {
        let (name, spec) = (definition.name(), &definition["spec"]);
        let began = tokio::time::Instant::now();
        let check = async || {
            // Discovery lists only what is established.
            let mut is_served = spec["versions"].items().iter().any(|version| version["served"] == true);
            for version in spec["versions"].items().iter().filter(|version| version["served"] == true) {
                let api_version = format!("{}/{}", spec["group"].text(), version["name"].text());
                let found = self.discover(&Kind::new(&api_version, spec["names"]["kind"].text()), "").await?;
                is_served &= found.is_some_and(|it| spec["names"]["plural"] == it.plural());
            }
            // A definition can be a megabyte, so it is read only if something seems to be wrong.
            if is_served || began.elapsed() < std::time::Duration::from_secs(1) {
                return Ok(is_served.then_some(()));
            }
            let seen = self.get(definitions, name).await?.unwrap_or_default();
            if let Some(conflict) = seen.condition("NamesAccepted").filter(|it| it["status"] == "False") {
                return Err(Error::new(
                    ErrorKind::Api,
                    format!("spec.names: {}", conflict["message"].text()),
                ));
            }
            let serves_none = !spec["versions"].items().iter().any(|version| version["served"] == true);
            Ok(seen.true_condition("Established").filter(|_| serves_none).map(drop))
        };
        self.context
            .poll(&format!("{name} to be established"), std::time::Duration::from_millis(20), check)
            .await
    }

    /// Every version of every kind, with the preferred versions first. Groups whose server is away are left out.
    pub async fn resources(&self) -> Result<Vec<Resource>> {
        let what = "discover API groups";
        let core = self.persist(what, || self.client.list_core_api_versions_aggregated());
        let (core, others) =
            tokio::try_join!(core, self.persist(what, || self.client.list_api_groups_aggregated()))?;
        let mut resources = Vec::new();
        for group in core.items.into_iter().chain(others.items) {
            let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            for version in
                group.versions.into_iter().filter(|version| version.freshness.as_deref() != Some("Stale"))
            {
                let api_version = GroupVersion::gv(&name, &version.version.unwrap_or_default()).api_version();
                resources.extend(
                    version.resources.into_iter().map(|described| Resource::new(&api_version, described)),
                );
            }
        }
        Ok(resources)
    }

    /// The metadata of every object in a namespace. Kinds that fail or are slow are left out.
    pub async fn everything(&self, namespace: &str) -> Result<Vec<(Collection, Value)>> {
        self.objects(&|resource| resource.within(namespace)).await
    }

    /// As `everything`, of those kinds only.
    pub async fn everything_of(
        &self,
        written: &Written,
        namespace: &str,
    ) -> Result<Vec<(Collection, Value)>> {
        let mut kinds = written.kinds();
        // Teardown looks at the pods in any case.
        kinds.remove(&(String::new(), "pods".to_owned()));
        if kinds.is_empty() {
            return Ok(Vec::new());
        }
        let is_written = |it: &Resource| kinds.contains(&(it.kind.group().to_owned(), it.plural.clone()));
        self.objects(&|resource| resource.within(namespace).filter(|_| is_written(resource))).await
    }

    /// The metadata of the objects with these labels, of every kind and in every namespace.
    pub async fn everywhere(&self, labels: Labels) -> Result<Vec<(Collection, Value)>> {
        self.objects(&|resource| Some(resource.anywhere().labelled(labels.clone()))).await
    }

    /// The metadata of every cluster-scoped object.
    pub async fn cluster_scoped(&self) -> Result<Vec<(Collection, Value)>> {
        self.objects(&|resource| (!resource.is_namespaced).then(|| resource.anywhere())).await
    }

    async fn objects(&self, choice: &Choice<'_>) -> Result<Vec<(Collection, Value)>> {
        let mut seen = HashSet::new();
        let mut resources = self.resources().await?;
        resources.retain(|it| {
            it.is_stored
                && it.kind.name != "Event"
                && seen.insert((it.kind.group().to_owned(), it.plural.clone()))
        });
        let list = async |query: Query| {
            let api = self.under(&self.context.with_timeout(LISTING));
            let items = api.list_metadata(&query).await.unwrap_or_default();
            items.into_iter().map(|item| (query.collection.of_listed(&item), item)).collect::<Vec<_>>()
        };
        Ok(together::all(AT_ONCE, resources.iter().filter_map(choice).map(list)).await.concat())
    }
}

/// Which objects of a kind to list, if any.
type Choice<'a> = dyn Fn(&Resource) -> Option<Query> + Sync + 'a;

/// One version of one kind, as the server describes it.
pub(crate) struct Resource {
    pub kind: Kind,
    pub plural: String,
    pub is_namespaced: bool,
    /// Its objects can be listed and deleted.
    pub is_stored: bool,
}

impl Resource {
    fn new(api_version: &str, described: APIResourceDiscovery) -> Self {
        Self {
            kind: Kind::new(
                api_version,
                &described.response_kind.and_then(|kind| kind.kind).unwrap_or_default(),
            ),
            plural: described.resource.unwrap_or_default(),
            is_namespaced: described.scope.as_deref() == Some("Namespaced"),
            is_stored: ["list", "delete"]
                .iter()
                .all(|wanted| described.verbs.iter().any(|verb| verb == wanted)),
        }
    }

    fn within(&self, namespace: &str) -> Option<Query> {
        self.is_namespaced.then(|| Collection::new(self.kind.clone(), &self.plural, Some(namespace)).all())
    }

    fn anywhere(&self) -> Query {
        Collection::new(self.kind.clone(), &self.plural, None).all()
    }
}
