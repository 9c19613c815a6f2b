//! The turns that a manifest needs. They are taken all at once, so that two manifests cannot deadlock.

use std::collections::BTreeSet;

use serde_json::Value;

use super::claims::{Claims, SharedResource};
use super::dependencies::Dependencies;
use super::finalizers::is_held;
use super::impact::{self, BINDINGS, POLICIES, Surroundings};
use super::installs;
use super::object::{DEFINITION, Name};
use super::session::{Role, TestSession};
use super::sharing;
use crate::Result;
use crate::api::{Api, Collection, Resource};
use crate::cluster::InstalledOperator;
use crate::cluster::digest;
use crate::timeline::{Fields, Kind, Object};

/// How an object is going to be written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Write {
    Apply,
    /// It must be new.
    Create,
    /// As `Apply`, but one that no test has made is left as it is. That is for a chart's `crds/`.
    ApplyUnlessForeign,
    Helm {
        /// It takes the place of whatever has that name, as a hook does. Otherwise Helm refuses to.
        replaces: bool,
        /// It passes through `TestSession::adapt` on its way.
        is_adapted: bool,
    },
}

/// An object outside the test's namespace.
pub(crate) struct Planned<'a> {
    pub name: Name,
    pub body: &'a Value,
    pub write: Write,
}

#[derive(Default)]
pub(crate) struct Plan<'a> {
    /// The objects that lie outside the test's namespace, each with its place in the manifest.
    pub outside: Vec<(usize, Planned<'a>)>,
    pub dependencies: Dependencies,
    pub claims: Claims,
    /// The keys of the objects that affect tests which do not name them.
    pub disturbing: BTreeSet<String>,
    /// The keys of the objects that an earlier object of the manifest cannot be created without.
    out_of_order: BTreeSet<String>,
}

impl<'a> Plan<'a> {
    /// It writes nothing. An object that names no namespace is for the test's own.
    pub async fn of(session: &TestSession, api: &Api, objects: &[(&'a Value, Write)]) -> Result<Self> {
        let mut plan = Self::default();
        let definitions: Vec<_> = objects.iter().filter_map(|(body, _)| defined_by(body)).collect();
        for (index, &(body, write)) in objects.iter().enumerate() {
            if let Some(collection) = locate(session, api, &definitions, body).await? {
                plan.add(session, index, &collection, body, write);
            }
        }
        let own_namespaces = if plan.outside.is_empty() { Vec::new() } else { session.own_namespaces()? };
        plan.claim_names(session, &own_namespaces);
        // What is installed is meant to affect all tests, so it does not count as disturbing them.
        if session.role == Role::Install {
            plan.claims.uses.clear();
            let operator =
                InstalledOperator::among(&objects.iter().map(|(body, _)| *body).collect::<Vec<_>>());
            let groups = operator.iter().flat_map(|operator| &operator.groups);
            plan.claims.names.extend(groups.map(|group| (installs::operator_key(group), String::new())));
        } else {
            plan.claim_namespaces(&own_namespaces);
            let planned: Vec<_> = plan.outside.iter().map(|(_, object)| object).collect();
            for (resource, key) in changes(session, api, &planned).await? {
                plan.disturbing.insert(key.clone());
                plan.claims.changes.insert(resource, key);
            }
        }
        plan.dependencies.claim(session, api, &mut plan.claims).await?;
        Ok(plan)
    }

    fn add(
        &mut self,
        session: &TestSession,
        index: usize,
        collection: &Collection,
        body: &'a Value,
        write: Write,
    ) {
        let name = Name::of(collection, body.name());
        if self.dependencies.references.get(&name.key()).is_some_and(|earlier| earlier.is_needed_at_once) {
            self.out_of_order.insert(name.key());
        }
        self.dependencies.add(session, collection, body);
        self.claims.uses.extend(impact::used_by(body));
        let is_own_namespace = name.kind.name == "Namespace" && name.name == session.namespace;
        if session.is_outside(collection) && !is_own_namespace && !name.name.is_empty() {
            self.outside.push((index, Planned { name, body, write }));
        }
    }

    fn claim_names(&mut self, session: &TestSession, own_namespaces: &[String]) {
        for (_, object) in &self.outside {
            let key = object.name.key();
            // On a new cluster the earlier object would be refused. Sharing another test's copy would hide that mistake.
            let comes_too_late = self.out_of_order.contains(&key) && !session.turns.holds(&key);
            let digest = if comes_too_late {
                session.sole_content()
            } else {
                content(session, object, own_namespaces)
            };
            self.claims.names.insert(key, digest);
        }
    }

    /// The namespaces of no test that the objects lie in, or change the rules of.
    fn claim_namespaces(&mut self, own_namespaces: &[String]) {
        let is_foreign = |namespace: &&str| !own_namespaces.iter().any(|own| own == namespace);
        for (_, Planned { name, body, .. }) in &self.outside {
            let visited = name.namespace.as_deref().filter(is_foreign);
            if visited.is_some() || name.kind.name == "Namespace" {
                self.claims.uses.insert(SharedResource::OtherNamespaces);
            }
            self.claims.visits.extend(visited.map(str::to_owned));
            for namespace in
                impact::altered_by(body, name.namespace.as_deref()).into_iter().filter(is_foreign)
            {
                self.claims.alters.insert((namespace.to_owned(), name.key()));
                self.disturbing.insert(name.key());
            }
        }
    }
}

/// `None` for a kind that is not known. The write itself is going to say what is wrong with that.
async fn locate(
    session: &TestSession,
    api: &Api,
    definitions: &[Resource],
    body: &Value,
) -> Result<Option<Collection>> {
    let kind = Kind::of(body);
    let namespace = if body.namespace().is_empty() { &session.namespace } else { body.namespace() };
    let defines_it =
        |resource: &&Resource| resource.kind.name == kind.name && resource.kind.group() == kind.group();
    if let Some(resource) = definitions.iter().find(defines_it) {
        return Ok(Some(Collection::new(
            kind,
            &resource.plural,
            resource.is_namespaced.then_some(namespace),
        )));
    }
    match api.discover(&kind, namespace).await {
        Err(error) if !error.is_interruption() => Ok(None),
        found => found,
    }
}

/// A digest that is the same for all tests that can share the object.
fn content(session: &TestSession, object: &Planned<'_>, own_namespaces: &[String]) -> String {
    // The operators of all tests that shared a custom resource would work on it, and a dead one would pass.
    let is_operators_work = object.name.kind.is_extension()
        && (session.has_operator.is_raised() || session.test_id.round.is_some());
    // Only the last to leave a shared object deletes it, so the others would never meet its finalizer.
    if is_operators_work
        || is_held(object.body)
        || session.stand_ins.serve(object.body)
        || !matches!(object.write, Write::Apply | Write::ApplyUnlessForeign)
    {
        return session.sole_content();
    }
    let mut body = object.body.clone();
    session.adapt(&mut body);
    if object.name.kind.name.ends_with("RoleBinding") {
        let is_own = |subject: &&Value| {
            sharing::namespace_of(subject).is_some_and(|it| own_namespaces.iter().any(|own| own == it))
        };
        body["subjects"] = body["subjects"].items().iter().filter(|it| !is_own(it)).cloned().collect();
    }
    digest(&body)
}

/// What the objects change for other tests, each with the key of the one that does.
async fn changes(
    session: &TestSession,
    api: &Api,
    planned: &[&Planned<'_>],
) -> Result<Vec<(SharedResource, String)>> {
    let mut around = Surroundings::default();
    if session.role != Role::Install && planned.iter().any(|it| impact::intercepts(&it.name.kind)) {
        (around.resources, around.namespaces) = (api.resources().await?, session.own_namespaces()?);
        around.resources.extend(planned.iter().filter_map(|it| defined_by(it.body)));
        let policies = planned.iter().filter(|it| POLICIES.contains(&&*it.name.kind.name));
        around.policies.extend(policies.map(|it| it.body.clone()));
        for binding in planned.iter().filter(|it| BINDINGS.contains(&&*it.name.kind.name)) {
            let (kind, name) = (&binding.name.kind, binding.body["spec"]["policyName"].text());
            if let Some(policies) =
                api.discover(&Kind::new(&kind.api_version, kind.name.trim_end_matches("Binding")), "").await?
            {
                around.policies.extend(api.get(&policies, name).await.ok().flatten());
            }
        }
    }
    let changed_by = |it: &Planned<'_>| {
        let resource = around.changed_by(it.body)?;
        if matches!(it.write, Write::Helm { is_adapted: false, .. }) {
            return Some(if resource == SharedResource::OtherNamespaces {
                SharedResource::Cluster
            } else {
                resource
            });
        }
        // A webhook that is set aside disturbs nobody.
        let mut body = it.body.clone();
        session.adaptation.get().map(|adaptation| adaptation.adapt(&mut body));
        around.changed_by(&body)
    };
    Ok(planned.iter().filter_map(|it| Some((changed_by(it)?, it.name.key()))).collect())
}

/// The kind that a CRD defines.
fn defined_by(body: &Value) -> Option<Resource> {
    let spec = &body["spec"];
    (body["kind"] == DEFINITION).then(|| Resource {
        kind: Kind::new(&format!("{}/v1", spec["group"].text()), spec["names"]["kind"].text()),
        plural: spec["names"]["plural"].text().to_owned(),
        is_namespaced: spec["scope"] == "Namespaced",
        is_stored: true,
    })
}
