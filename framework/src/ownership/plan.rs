//! Readies the cluster for a manifest: takes all the turns that it needs at once, and clears what is in its way.

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::Patch;
use serde_json::Value;

use super::claims::{Claims, Commons};
use super::journal::{Entry, Journal};
use super::leftovers::is_held;
use super::name::{DEFINITION, Located, Name};
use super::owner::{Owner, Role};
use super::progress::OUTER_LIMIT;
use super::reach::{self, BINDINGS, POLICIES, Surroundings};
use super::reliance::Reliance;
use super::removal::Remover;
use super::sharing::{self, Standing};
use super::turns::Queueing;
use super::undo::{self, Undo};
use crate::Result;
use crate::api::{AT_ONCE, Api, Collection, Resource, if_allowed};
use crate::base::names;
use crate::base::sync::locked;
use crate::cluster::{NamespaceLock, digest, installed_digest};
use crate::host::announce;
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
        /// It passes through `Owner::adapt` on its way.
        is_adapted: bool,
    },
}

/// An object outside the test's namespace.
pub(super) struct Planned<'a> {
    pub name: Name,
    pub body: &'a Value,
    pub write: Write,
}

/// What a manifest needs outside the test's namespace.
struct Plan<'a> {
    planned: Vec<Planned<'a>>,
    /// The place of each of those in the manifest.
    indices: Vec<usize>,
    reliance: Reliance,
    claims: Claims,
}

/// What has the name that an object is to have.
pub(super) enum Found {
    /// Nothing, or an object of tests that is for this one too.
    Room,
    /// An object that no test has made, and that stays as it is.
    Foreign(Value),
    /// Such an object, which the write is going to change.
    InTheWay(Value),
}

impl Owner {
    /// Call it before any of the objects is written. One that names no namespace is for the test's own.
    /// For each that is not to be written, since it exists as wanted and is not the test's, this returns the object.
    pub async fn prepare(&self, api: &Api, objects: &[(&Value, Write)]) -> Result<Vec<Option<Value>>> {
        let Plan { planned, indices, reliance, claims } = self.plan(api, objects).await?;
        let mut existing = vec![None; objects.len()];
        if claims.is_empty() {
            return Ok(existing);
        }
        let before = locked(&self.seat).holds.clone();
        let give_back = |keys: Vec<String>| {
            let is_new = |key: &String| keys.contains(key) && !before.names.contains_key(key);
            self.change_seat(|seat| seat.holds.names.retain(|key, _| !is_new(key)))
        };
        self.take_turn(api, claims.clone()).await?;
        let mut found = self.make_way_for_all(api, &planned).await?;
        if let Some((first, _)) = planned.iter().zip(&found).find(|(_, it)| matches!(it, Found::InTheWay(_)))
        {
            // To wait for the cluster with names in hand could block the test that gets the cluster first.
            give_back(claims.names.keys().cloned().collect())?;
            let mut all = Claims::to_cluster(first.name.key());
            all.add(&claims);
            self.take_turn(api, all).await?;
            found = self.make_way_for_all(api, &planned).await?;
        }
        self.clear_for(api, &reliance, &claims).await?;

        let (mut untouched, folder) = (Vec::new(), self.cluster.folder());
        let is_disturbing = self.disturbing(api, &planned).await?;
        self.write_journal(|journal| {
            for ((index, it), found) in indices.into_iter().zip(&planned).zip(found) {
                let (key, is_by_helm) = (it.name.key(), matches!(it.write, Write::Helm { .. }));
                match found {
                    Found::Room => {
                        let new = Entry {
                            name: it.name.clone(),
                            uid: None,
                            is_by_helm,
                            by_operator: None,
                            is_disturbing: false,
                        };
                        journal.objects.entry(key.clone()).or_insert(new).is_disturbing |=
                            is_disturbing.iter().any(|it| it.1 == key)
                                || claims.alters.iter().any(|it| it.1 == key);
                    }
                    Found::InTheWay(object) if is_by_helm => {
                        journal.undo.push(Undo::of_deletion(folder, &it.name, &object));
                    }
                    Found::InTheWay(_) => {}
                    Found::Foreign(object) => {
                        untouched.push(key);
                        existing[index] = Some(object);
                    }
                }
            }
        })?;
        give_back(untouched).map(|()| existing)
    }

    /// As `prepare`, but only takes the turns.
    pub async fn await_turn(&self, api: &Api, objects: &[(&Value, Write)]) -> Result {
        self.take_turn(api, self.plan(api, objects).await?.claims).await
    }

    /// Finds the objects that lie outside the test's namespace, and the turns that the manifest needs. It writes nothing.
    async fn plan<'a>(&self, api: &Api, objects: &[(&'a Value, Write)]) -> Result<Plan<'a>> {
        let (mut reliance, mut out_of_order) = (Reliance::default(), Vec::new());
        let definitions: Vec<_> = objects.iter().filter_map(|(body, _)| defined_by(body)).collect();
        let (mut indices, mut planned, mut claims) = (Vec::new(), Vec::new(), Claims::default());
        for (index, &(body, write)) in objects.iter().enumerate() {
            let kind = Kind::of(body);
            let namespace = Some(body.namespace()).filter(|it| !it.is_empty()).unwrap_or(&self.namespace);
            let is_its = |it: &&Resource| it.kind.name == kind.name && it.kind.group() == kind.group();
            let collection = match definitions.iter().find(is_its) {
                Some(it) => Collection::new(kind.clone(), &it.plural, it.is_namespaced.then_some(namespace)),
                // The write itself is going to say what is wrong with its kind.
                None => match api.discover(&kind, namespace).await {
                    Ok(Some(collection)) => collection,
                    Err(error) if error.is_interruption() => return Err(error),
                    _ => continue,
                },
            };
            let key = Name::of(&collection, body.name()).key();
            if reliance.references.get(&key).is_some_and(|it| it.is_needed_at_once) {
                out_of_order.push(key);
            }
            self.add_reliance(&mut reliance, &collection, body);
            claims.uses.extend(reach::used_by(body));
            let is_own_namespace = kind.name == "Namespace" && body.name() == self.namespace;
            if collection.namespace.as_ref() != Some(&self.namespace)
                && !is_own_namespace
                && !body.name().is_empty()
            {
                indices.push(index);
                planned.push(Planned { name: Name::of(&collection, body.name()), body, write });
            }
        }
        let own = if planned.is_empty() { Vec::new() } else { self.own_namespaces()? };
        for it in &planned {
            // An earlier object of the manifest needs this one, and would be refused on a new cluster. Sharing another
            // test's copy would hide that mistake.
            let comes_too_late = out_of_order.contains(&it.name.key())
                && !locked(&self.seat).holds.names.contains_key(&it.name.key());
            claims.names.insert(
                it.name.key(),
                if comes_too_late { self.sole_content() } else { self.content(it, &own) },
            );
            let is_elsewhere = it.name.namespace.as_ref().is_some_and(|namespace| !own.contains(namespace));
            claims.visits.extend(it.name.namespace.clone().filter(|_| is_elsewhere));
            let altered =
                reach::altered_by(it.body, it.name.namespace.as_deref()).into_iter().map(str::to_owned);
            claims
                .alters
                .extend(altered.filter(|it| !own.contains(it)).map(|namespace| (namespace, it.name.key())));
            claims.uses.extend(
                (is_elsewhere || it.name.kind.name == "Namespace").then_some(Commons::OtherNamespaces),
            );
        }
        if self.role == Role::Install {
            // What is installed is meant to affect all tests, so it does not count as disturbing them.
            claims = Claims { names: claims.names, ..Claims::default() };
        } else {
            claims.changes.extend(self.disturbing(api, &planned).await?);
        }
        self.claim_for(api, &reliance, &mut claims).await?;
        Ok(Plan { planned, indices, reliance, claims })
    }

    /// A digest that is the same for all tests that can share the object.
    fn content(&self, it: &Planned<'_>, own_namespaces: &[String]) -> String {
        // The operators of all tests that shared a custom resource would work on it, and a dead one would pass.
        let is_operators_work =
            it.name.kind.is_extension() && (self.has_operator.is_raised() || self.party.round.is_some());
        // Only the last to leave a shared object deletes it, so the others would never meet its finalizer.
        if is_operators_work
            || is_held(it.body)
            || !matches!(it.write, Write::Apply | Write::ApplyUnlessForeign)
        {
            return self.sole_content();
        }
        let mut body = it.body.clone();
        self.adapt(&mut body);
        if it.name.kind.name.ends_with("RoleBinding") {
            let is_own = |subject: &&Value| {
                sharing::namespace_of(subject).is_some_and(|it| own_namespaces.iter().any(|own| own == it))
            };
            body["subjects"] = body["subjects"].items().iter().filter(|it| !is_own(it)).cloned().collect();
        }
        digest(&body)
    }

    /// A content that no other test has.
    pub(super) fn sole_content(&self) -> String {
        names::fingerprint(serde_json::json!(self.party))
    }

    /// What the objects change for other tests, each with the key of the one that does.
    async fn disturbing(&self, api: &Api, planned: &[Planned<'_>]) -> Result<Vec<(Commons, String)>> {
        let mut around = Surroundings::default();
        if self.role != Role::Install && planned.iter().any(|it| reach::intercepts(&it.name.kind)) {
            (around.resources, around.namespaces) = (api.resources().await?, self.own_namespaces()?);
            around.resources.extend(planned.iter().filter_map(|it| defined_by(it.body)));
            let policies = planned.iter().filter(|it| POLICIES.contains(&&*it.name.kind.name));
            around.policies.extend(policies.map(|it| it.body.clone()));
            for binding in planned.iter().filter(|it| BINDINGS.contains(&&*it.name.kind.name)) {
                let (kind, name) = (&binding.name.kind, binding.body["spec"]["policyName"].text());
                if let Some(policies) = api
                    .discover(&Kind::new(&kind.api_version, kind.name.trim_end_matches("Binding")), "")
                    .await?
                {
                    around.policies.extend(api.get(&policies, name).await.ok().flatten());
                }
            }
        }
        let changed_by = |it: &Planned<'_>| {
            let commons = around.changed_by(it.body)?;
            if matches!(it.write, Write::Helm { is_adapted: false, .. }) {
                return Some(if commons == Commons::OtherNamespaces { Commons::Cluster } else { commons });
            }
            // A webhook that is set aside disturbs nobody.
            let mut body = it.body.clone();
            self.adaptation.get().map(|adaptation| adaptation.adapt(&mut body));
            around.changed_by(&body)
        };
        Ok(planned.iter().filter_map(|it| Some((changed_by(it)?, it.name.key()))).collect())
    }

    async fn make_way_for_all(&self, api: &Api, planned: &[Planned<'_>]) -> Result<Vec<Found>> {
        let ways: Vec<_> = planned.iter().map(|it| Box::pin(self.make_way(api, it))).collect();
        stream::iter(ways).buffered(AT_ONCE).try_collect().await
    }

    /// Returns once the name is free, or has an object that the write can use.
    pub(super) async fn make_way(&self, api: &Api, planned: &Planned<'_>) -> Result<Found> {
        let Some(collection) = planned.name.collection(api).await? else { return Ok(Found::Room) };
        let (key, mut queueing) = (planned.name.key(), Queueing::new(self, &api.context));
        let can_share = matches!(planned.write, Write::Apply | Write::ApplyUnlessForeign);
        loop {
            // The write itself is going to say what is wrong with a name, or that rights are missing.
            let object = match api.get_metadata(&collection, &planned.name.name).await {
                Ok(Some(object)) => object,
                Err(error) if error.is_interruption() => return Err(error),
                _ => return Ok(Found::Room),
            };
            let it = Located { collection: collection.clone(), object };
            // The namespace of another test that has the object, and that this one may have to wait for.
            let other = match Standing::of(&self.cluster, api, &it).await? {
                Standing::Leftover(test) => {
                    queueing
                        .off_the_clock(&format!("{key} to go"), self.clear(&queueing.api(api), it, &test))
                        .await??;
                    continue;
                }
                Standing::Seated(test) if !self.own_namespaces()?.contains(&test) => test,
                // A test that has a journal here but no seat is being swept, so its object is about to go.
                Standing::Unseated(test) if Journal::exists(self.cluster.folder(), &test) => test,
                // A test on another machine takes no turns here, so its object is shared only if it can stay as it is.
                Standing::Unseated(test)
                    if it.is_terminating()
                        || !can_share
                        || self.is_changed_by(api, &it, planned.body).await? =>
                {
                    test
                }
                _ if it.is_terminating() => {
                    api.await_gone(&collection, it.name(), it.uid()).await?;
                    continue;
                }
                Standing::Foreign => return self.meet_foreign(api, planned, it).await,
                Standing::Seated(_) | Standing::Unseated(_) => return Ok(Found::Room),
            };
            // A test with a seat takes turns with this one, and the turns have settled that both want the same content.
            if can_share && !it.is_terminating() && super::seats::is_taken(self.cluster.folder(), &other) {
                return Ok(Found::Room);
            }
            let why = format!("the test in namespace {other} has {key}");
            queueing.announce(&why);
            // Nothing tells whether a test on another machine is alive, so the wait for one has the call's deadline.
            if NamespaceLock::is_held(self.cluster.folder(), &other) && queueing.began.elapsed() < OUTER_LIMIT
            {
                queueing.off_the_clock(&format!("its turn: {why}"), queueing.pause()).await?;
            } else {
                let paused = api.context.bound(&format!("its turn: {why}"), queueing.pause()).await;
                paused.map_err(|it| {
                    it.advise(
                        "give the object a name of its own, or run `kindtest sweep` where that test ran",
                    )
                })?;
            }
        }
    }

    async fn clear(&self, api: &Api, it: Located, test: &str) -> Result {
        let (remover, key) = (Remover::of_leftovers(&self.cluster, api), it.key());
        announce(&format!("removing {key}, which the test in namespace {test} has left"));
        Box::pin(remover.remove_with_pods(vec![it])).await;
        remover
            .outcome(&format!("{key}, which the test in namespace {test} has left, could not be removed"))
            .map(drop)
    }

    async fn meet_foreign(&self, api: &Api, planned: &Planned<'_>, it: Located) -> Result<Found> {
        if self.role == Role::Install || self.is_in_own_namespace(&planned.name)? {
            return Ok(Found::Room);
        }
        let Some(object) = api.get(&it.collection, it.name()).await? else { return Ok(Found::Room) };
        let it = Located { object, ..it };
        let is_changed = match planned.write {
            Write::Create => return Ok(Found::Room),
            Write::ApplyUnlessForeign => false,
            Write::Helm { replaces, .. } => replaces,
            Write::Apply => self.overwrites(api, &it, planned.body).await?,
        };
        Ok(if is_changed { Found::InTheWay(it.object) } else { Found::Foreign(it.object) })
    }

    /// Whether it is in a namespace that the test has made, where all is its own doing.
    pub(super) fn is_in_own_namespace(&self, name: &Name) -> Result<bool> {
        let is_namespace = name.kind.name == "Namespace";
        let Some(namespace) = name.namespace.as_ref().or(is_namespace.then_some(&name.name)) else {
            return Ok(false);
        };
        let key = Name::of(&Collection::of("Namespace", ""), namespace).key();
        let has_made_it =
            locked(&self.journal).objects.get(&key).is_some_and(|it| it.uid.is_some() || it.is_by_helm);
        Ok(*namespace == self.namespace
            || (has_made_it && !is_namespace)
            || self.own_namespaces()?.contains(namespace))
    }

    /// Whether applying `body` would change an object that no test has made.
    pub(super) async fn overwrites(&self, api: &Api, it: &Located, body: &Value) -> Result<bool> {
        // A dry run does not show the fields that kindtest has set and would now drop.
        let installed = installed_digest(
            self.cluster.folder(),
            &it.collection.kind.label(it.name()),
            it.collection.namespace.as_deref(),
        );
        if installed.is_some_and(|installed| installed != digest(body)) {
            return Ok(true);
        }
        match api.try_patch(&it.collection, it.name(), "", &Patch::Apply(body)).await {
            Ok(after) => Ok(undo::content(&after, "") != undo::content(&it.object, "")),
            Err(error) if error.is_interruption() => Err(error),
            // The write is going to be refused in the same way.
            Err(_) => Ok(true),
        }
    }

    /// Whether applying `body` would change more of another test's object than its owners and subjects.
    async fn is_changed_by(&self, api: &Api, it: &Located, body: &Value) -> Result<bool> {
        let shared = |object: &Value| {
            let mut content = undo::content(object, "");
            (content["subjects"], content["metadata"]["ownerReferences"]) = (Value::Null, Value::Null);
            content
        };
        let now = if_allowed(api.get(&it.collection, it.name()).await)?;
        let after = api.try_patch(&it.collection, it.name(), "", &Patch::Apply(body)).await.ok();
        Ok(now.zip(after).is_some_and(|(now, after)| shared(&now) != shared(&after)))
    }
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
