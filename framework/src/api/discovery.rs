//! Asking the API server which kinds it has.

use std::time::Duration;

use kube::core::{GroupVersion, GroupVersionKind};
use kube::discovery::{self, Scope, verbs};
use kube::error::DiscoveryError;
use serde_json::Value;

use super::{Api, Collection, found};
use crate::sync::locked;
use crate::timeline::Kind;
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
        let groups = self.persist("discover API groups", || self.client.list_api_groups()).await?.groups;
        let versions = groups.iter().filter_map(|group| {
            Some(GroupVersion::gv(&group.name, &group.preferred_version.as_ref()?.version))
        });
        let api = &self.under(&self.context.with_timeout(Duration::from_secs(5)));
        let listings: Vec<_> = versions
            .chain([GroupVersion::gv("", "v1")])
            .map(|group| api.objects_of(group, namespace))
            .collect();
        Ok(futures::future::join_all(listings).await.concat())
    }

    async fn objects_of(&self, group: GroupVersion, namespace: &str) -> Vec<(Collection, Value)> {
        let what = format!("discover {}", group.api_version());
        let answer = self.persist(&what, || discovery::pinned_group(&self.client, &group)).await;
        let mut objects = Vec::new();
        for (resource, abilities) in
            answer.map(|it| it.versioned_resources(&group.version)).unwrap_or_default()
        {
            let is_listable = abilities.supports_operation(verbs::DELETE_COLLECTION);
            if abilities.scope == Scope::Namespaced && is_listable && resource.kind != "Event" {
                let query = Collection::discovered(&resource, Some(namespace)).all();
                let items = self.list_metadata(&query).await.unwrap_or_default();
                objects.extend(items.into_iter().map(|item| (query.collection.clone(), item)));
            }
        }
        objects
    }
}
