//! A custom kind that only a neighbour has defined is absent, as it would be on a new cluster. For a chart, so is one of an
//! install that the test has not named.

use std::collections::{HashMap, HashSet};

use http::header::{CACHE_CONTROL, ETAG, IF_NONE_MATCH};
use serde_json::Value;
use tower::BoxError;

use super::message::{self, Answered, Asked};
use super::request::Request;
use super::{Caller, Proxy};
use crate::Result;
use crate::api::{Api, Collection, Resource, if_allowed};
use crate::base::sync::locked;
use crate::isolation::{DEFINITION, Origin};
use crate::timeline::{Fields, Kind, Object};

/// No CRD can have it, since a version begins with a letter.
const ABSENT_VERSION: &str = "0";
/// Its value is `true` on the `APIService` that the server keeps for a group of CRDs.
const AUTOMANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";

impl Proxy {
    /// Turns the request to a version that does not exist. So RBAC still judges it before the server says 404.
    pub(super) async fn keep_from_hidden_kind(
        &self,
        request: &mut Request,
        asked: &mut Asked,
    ) -> Result<(), BoxError> {
        let resource = request.main_resource();
        let may_lean = request.custom_kind().is_some() && self.caller != Caller::OperatorOfWholeCluster;
        if !may_lean || locked(&self.traffic.served).contains(&resource) {
            return Ok(());
        }
        match self.traffic.visibility.origin_of(&self.api(), &resource).await? {
            Some(origin) if !self.caller.finds(origin) => {
                let path = |version: &str| format!("/{}/{version}/", request.group);
                let url = asked.uri().to_string().replacen(&path(&request.version), &path(ABSENT_VERSION), 1);
                *asked.uri_mut() = url.parse()?;
                ABSENT_VERSION.clone_into(&mut request.version);
            }
            Some(_) => drop(locked(&self.traffic.served).insert(resource)),
            None => {}
        }
        Ok(())
    }

    /// Answers a request that is about no resource.
    pub(super) async fn discover(&self, mut asked: Asked) -> Answered {
        let segments: Vec<_> = asked.uri().path().split('/').filter(|it| !it.is_empty()).collect();
        let group = match segments[..] {
            _ if self.caller == Caller::OperatorOfWholeCluster => return self.forward(&asked).await,
            ["apis"] => None,
            ["apis", group, ..] if is_extension(group) => Some(group.to_owned()),
            _ => return self.forward(&asked).await,
        };
        message::accept_json(&mut asked);
        // The server's tag does not change when a neighbour's kind becomes this test's too.
        asked.headers_mut().remove(IF_NONE_MATCH);
        let (mut reply, mut content) = message::read(self.forward(&asked).await?).await?;
        let is_document = reply.status() == 200 && content.is_object();
        // Read after the document, so that it has each CRD which is listed there and still exists.
        let origins = if is_document {
            if_allowed(self.origins(&self.api(), group.as_deref()).await.map(Some))?
        } else {
            None
        };
        let Some(mut origins) = origins else { return Ok(reply) };
        origins.defined.retain(|_, origin| self.caller.finds(*origin));
        if !origins.sift(&mut content) {
            return Ok(message::status(404, "the server could not find the requested resource"));
        }
        for header in [ETAG, CACHE_CONTROL] {
            reply.headers_mut().remove(header);
        }
        Ok(message::with_body(reply, message::full(content.to_string())))
    }

    /// All but its neighbours'.
    pub async fn resources(&self, api: &Api) -> Result<Vec<Resource>> {
        let Some(mut origins) = if_allowed(self.origins(api, None).await.map(Some))? else {
            return api.resources().await;
        };
        let mut resources = std::mem::take(&mut origins.resources);
        resources.retain(|it| {
            let (group, version) = (it.kind.group(), version_of(&it.kind));
            origins.undefined(group, version).or(origins.defined(group, &it.plural)).is_some()
        });
        Ok(resources)
    }

    /// Those of one group, or of all.
    async fn origins(&self, api: &Api, group: Option<&str>) -> Result<Origins> {
        let [services, definitions] = ["APIService", DEFINITION].map(|kind| Collection::of(kind, "").all());
        let (services, mut definitions, resources) =
            tokio::try_join!(api.list_metadata(&services), api.list_metadata(&definitions), api.resources())?;
        definitions.retain(|it| group.is_none_or(|group| it.name().ends_with(group)));
        let mut defined = HashMap::new();
        for definition in definitions {
            let name = definition.name().to_owned();
            let origin = self.traffic.visibility.origin(api, definition).await?;
            defined.extend((origin != Origin::Neighbour).then_some((name, origin)));
        }
        let without_definitions =
            services.iter().filter(|it| it["metadata"]["labels"][AUTOMANAGED] != "true");
        let without_definitions = without_definitions.map(|it| it.name().to_owned()).collect();
        Ok(Origins { defined, without_definitions, resources })
    }
}

/// The kinds that are no neighbour's.
struct Origins {
    /// By the names of their CRDs.
    defined: HashMap<String, Origin>,
    /// What Kubernetes itself or another server provides, as `VERSION.GROUP`.
    without_definitions: HashSet<String>,
    /// All that the server has, shown or not.
    resources: Vec<Resource>,
}

impl Origins {
    /// Takes each of discovery's four documents, and returns whether it still exists.
    ///
    /// Of kinds with one name kubectl takes the first, so the groups that the test would have alone go first.
    fn sift(&self, document: &mut Value) -> bool {
        match document["kind"].text() {
            "APIGroupDiscoveryList" => rank(&mut document["items"], |group| self.sift_whole_group(group)),
            "APIGroupList" => rank(&mut document["groups"], |group| self.sift_versions(group)),
            "APIGroup" => return self.sift_versions(document).is_some(),
            "APIResourceList" => {
                let kind = Kind::new(document["groupVersion"].text(), "");
                return self
                    .sift_resources(kind.group(), version_of(&kind), &mut document["resources"], "name")
                    .is_some();
            }
            _ => {}
        }
        true
    }

    fn sift_whole_group(&self, group: &mut Value) -> Option<Origin> {
        let name = group.name().to_owned();
        keep(&mut group["versions"], |it| {
            let version = it["version"].text().to_owned();
            self.sift_resources(&name, &version, &mut it["resources"], "resource")
        })
    }

    /// For a group that does not list its kinds.
    fn sift_versions(&self, group: &mut Value) -> Option<Origin> {
        let name = group["name"].text().to_owned();
        let best = keep(&mut group["versions"], |version| {
            let resources =
                self.resources.iter().filter(|it| version["groupVersion"] == *it.kind.api_version);
            let best = resources.filter_map(|it| self.defined(&name, &it.plural)).min();
            self.undefined(&name, version["version"].text()).or(best)
        })?;
        if !group["versions"].items().contains(&group["preferredVersion"]) {
            group["preferredVersion"] = group["versions"][0].clone();
        }
        Some(best)
    }

    fn sift_resources(
        &self,
        group: &str,
        version: &str,
        resources: &mut Value,
        field: &str,
    ) -> Option<Origin> {
        self.undefined(group, version).or_else(|| {
            keep(resources, |it| self.defined(group, it[field].text().split('/').next().unwrap_or_default()))
        })
    }

    fn defined(&self, group: &str, plural: &str) -> Option<Origin> {
        self.defined.get(&format!("{plural}.{group}")).copied()
    }

    fn undefined(&self, group: &str, version: &str) -> Option<Origin> {
        (!is_extension(group) || self.without_definitions.contains(&format!("{version}.{group}")))
            .then_some(Origin::Own)
    }
}

fn version_of(kind: &Kind) -> &str {
    kind.api_version.rsplit('/').next().unwrap_or_default()
}

fn is_extension(group: &str) -> bool {
    Kind::new(&format!("{group}/v1"), "").is_extension()
}

/// Keeps the entries that have an origin, and returns the best of those.
fn keep(list: &mut Value, mut origin: impl FnMut(&mut Value) -> Option<Origin>) -> Option<Origin> {
    let mut origins = Vec::new();
    list.as_array_mut()?.retain_mut(|entry| origin(entry).map(|it| origins.push(it)).is_some());
    origins.into_iter().min()
}

/// Keeps the entries that have an origin, and orders them by it.
fn rank(list: &mut Value, mut origin: impl FnMut(&mut Value) -> Option<Origin>) {
    let Some(entries) = list.as_array_mut() else { return };
    let mut ranked: Vec<_> =
        entries.drain(..).filter_map(|mut entry| Some((origin(&mut entry)?, entry))).collect();
    ranked.sort_by_key(|(origin, _)| *origin);
    entries.extend(ranked.into_iter().map(|(_, entry)| entry));
}
