//! Asking the API server which kinds it has.

use std::time::Duration;

use futures::StreamExt;
use kube::core::{ApiResource, GroupVersion, GroupVersionKind};
use kube::discovery::{self, Scope, verbs};
use kube::error::DiscoveryError;
use serde_json::Value;

use super::{AT_ONCE, Api, Collection, Query, Written, found};
use crate::kinds::Labels;
use crate::sync::locked;
use crate::timeline::{Kind, Object};
use crate::{Error, ErrorKind, Result};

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
        let collection = Collection::discovered(&resource, namespace);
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

    /// The metadata of every object in a namespace. Groups that fail or are slow are left out.
    pub async fn everything(&self, namespace: &str) -> Result<Vec<(Collection, Value)>> {
        let query = |resource: &ApiResource, scope: &Scope| in_namespace(resource, scope, namespace);
        Ok(self.objects(self.groups().await?, &query).await)
    }

    /// As `everything`, of those kinds only.
    pub async fn everything_of(&self, written: &Written, namespace: &str) -> Vec<(Collection, Value)> {
        let mut kinds = written.kinds();
        // Teardown looks at the pods in any case.
        kinds.remove(&("v1".to_owned(), "pods".to_owned()));
        let mut groups: Vec<_> = kinds.iter().filter_map(|(version, _)| group_version(version)).collect();
        groups.dedup();
        let query = |resource: &ApiResource, scope: &Scope| {
            in_namespace(resource, scope, namespace)
                .filter(|_| kinds.contains(&(resource.api_version.clone(), resource.plural.clone())))
        };
        self.objects(groups, &query).await
    }

    /// The metadata of the objects with these labels, of every kind and in every namespace.
    pub async fn everywhere(&self, labels: Labels) -> Result<Vec<(Collection, Value)>> {
        let query = |resource: &ApiResource, _: &Scope| {
            Some(Collection::discovered(resource, None).all().labelled(labels.clone()))
        };
        let objects = self.objects(self.groups().await?, &query).await.into_iter();
        let locate = |(mut collection, object): (Collection, Value)| {
            collection.namespace = Some(object.namespace().to_owned()).filter(|it| !it.is_empty());
            (collection, object)
        };
        Ok(objects.map(locate).collect())
    }

    /// Whether the cluster has that resource, outside namespaces.
    #[cfg(feature = "webhooks")]
    pub async fn is_cluster_scoped(&self, group: &str, plural: &str) -> Result<bool> {
        if !self.groups().await?.iter().any(|known| known.group == group) {
            return Ok(false);
        }
        let found =
            self.persist(&format!("discover {group}"), || discovery::group(&self.client, group)).await?;
        Ok(found
            .resources_by_stability()
            .iter()
            .any(|(resource, it)| resource.plural == plural && it.scope == Scope::Cluster))
    }

    async fn groups(&self) -> Result<Vec<GroupVersion>> {
        let groups = self.persist("discover API groups", || self.client.list_api_groups()).await?.groups;
        let versions = groups.iter().filter_map(|group| {
            Some(GroupVersion::gv(&group.name, &group.preferred_version.as_ref()?.version))
        });
        Ok(versions.chain([GroupVersion::gv("", "v1")]).collect())
    }

    async fn objects(&self, groups: Vec<GroupVersion>, query: &Choice<'_>) -> Vec<(Collection, Value)> {
        let listings: Vec<_> = groups.into_iter().map(|group| self.objects_of(group, query)).collect();
        futures::stream::iter(listings).buffered(AT_ONCE).concat().await
    }

    async fn objects_of(&self, group: GroupVersion, query: &Choice<'_>) -> Vec<(Collection, Value)> {
        let api = self.under(&self.context.with_timeout(Duration::from_secs(10)));
        let what = format!("discover {}", group.api_version());
        let answer = api.persist(&what, || discovery::pinned_group(&self.client, &group)).await;
        let mut objects = Vec::new();
        for (resource, abilities) in
            answer.map(|it| it.versioned_resources(&group.version)).unwrap_or_default()
        {
            let is_stored =
                [verbs::LIST, verbs::DELETE].iter().all(|verb| abilities.supports_operation(verb));
            if let Some(query) =
                query(&resource, &abilities.scope).filter(|_| is_stored && resource.kind != "Event")
            {
                let items = api.list_metadata(&query).await.unwrap_or_default();
                objects.extend(items.into_iter().map(|item| (query.collection.clone(), item)));
            }
        }
        objects
    }
}

/// Which objects of a kind to list, if any.
type Choice<'a> = dyn Fn(&ApiResource, &Scope) -> Option<Query> + Sync + 'a;

fn in_namespace(resource: &ApiResource, scope: &Scope, namespace: &str) -> Option<Query> {
    (*scope == Scope::Namespaced).then(|| Collection::discovered(resource, Some(namespace)).all())
}
