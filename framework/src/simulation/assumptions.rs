//! The Secrets and ConfigMaps that a simulated pod would have created, had it run.

use std::collections::{BTreeMap, HashSet};
use std::sync::OnceLock;
use std::sync::{Arc, Mutex, Weak};

use serde_json::{Value, json};

use super::mentions::{Mentions, ordered_secret};
use crate::Result;
use crate::api::{Api, Collection};
use crate::base::sync::locked;
use crate::base::text;
use crate::timeline::{Fields, Kind, Object, POD, Record, Timeline};

const KINDS: [&str; 2] = ["Secret", "ConfigMap"];

type Vouches = Box<dyn Fn(&str) -> bool + Send + Sync>;

#[derive(Default)]
pub(super) struct Assumptions {
    /// Under their workloads and accounts.
    creators: Mutex<BTreeMap<(String, String), Creator>>,
    /// Why each is assumed, under its kind, name and namespace.
    assumed: Mutex<BTreeMap<String, String>>,
    /// Those of them that were assumed before an upgrade, and so would be there by now.
    earlier: Mutex<HashSet<String>>,
    /// What the test writes itself. A hook that needs one of these too early is stuck in a real cluster too.
    shipped: Mutex<HashSet<String>>,
    /// The names that stand where a creator would be told what to create.
    mentioned: Mutex<Mentions>,
    /// The label of the custom resource that asks for each, under its key.
    ordered: Mutex<BTreeMap<String, String>>,
    /// Says of a label whether the user vouches for that object.
    pub vouches: OnceLock<Vouches>,
    /// Why each was not assumed though a pod had the right to create it, under its label.
    pub unproven: Mutex<BTreeMap<String, String>>,
}

/// A pod, as somebody who can make requests.
#[derive(Clone)]
pub(super) struct Actor {
    label: String,
    namespace: String,
    /// The object at the top of its owners.
    workload: String,
    /// `None` if it has no token.
    account: Option<String>,
}

#[derive(Clone)]
struct Creator {
    actor: Actor,
    /// The kinds that it could create when it started, each with a namespace. A hook's Role is gone by the time that
    /// they are needed.
    rights: HashSet<(&'static str, String)>,
    /// Alive while a pod of it runs.
    running: Weak<()>,
}

impl Actor {
    pub fn of(timeline: &Timeline, pod: &Record) -> Self {
        let owner = pod.controller().unwrap_or(&pod.latest);
        let name = owner["name"].as_str().unwrap_or(&pod.name);
        // A ReplicaSet may not be on record yet, but its name tells its Deployment's.
        let revision = format!("-{}", pod.latest["metadata"]["labels"]["pod-template-hash"].text());
        let above = timeline.with_uid(name, owner["uid"].text()).and_then(Object::controller);
        let workload = match (name.strip_suffix(&revision), above) {
            (Some(deployment), _) => format!("Deployment {deployment}"),
            (None, Some(above)) => format!("{} {}", above["kind"].text(), above["name"].text()),
            (None, None) => format!("{} {name}", owner["kind"].text()),
        };
        let spec = &pod.latest["spec"];
        let mut sources = spec["volumes"].items().iter().flat_map(|it| it["projected"]["sources"].items());
        let has_token = sources.any(|it| it["serviceAccountToken"].is_object());
        Self {
            label: POD.label(&pod.name),
            namespace: pod.namespace().to_owned(),
            workload: format!("{workload} in {}", pod.namespace()),
            account: has_token.then(|| spec["serviceAccountName"].text().to_owned()),
        }
    }

    async fn may_create(&self, api: &Api, kind: &str, namespace: &str) -> Result<bool> {
        let Some(account) = &self.account else { return Ok(false) };
        let spec = json!({
            "user": format!("system:serviceaccount:{}:{account}", self.namespace),
            "groups": ["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{}", self.namespace)],
            "resourceAttributes": {"verb": "create", "resource": Collection::of(kind, "").plural(), "namespace": namespace},
        });
        let review =
            json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
        let answer: Value = api.json(&Collection::of("SubjectAccessReview", "").dry_run(&review)).await?;
        Ok(answer["status"]["allowed"] == true)
    }
}

fn key(kind: &str, name: &str, namespace: &str) -> String {
    format!("{kind} {name} {namespace}")
}

impl Assumptions {
    pub fn note(&self, bodies: &[&Value], own_namespace: &str) {
        let key = |it: &&Value| {
            key(
                it["kind"].text(),
                it.name(),
                Some(it.namespace()).filter(|it| !it.is_empty()).unwrap_or(own_namespace),
            )
        };
        for body in bodies {
            locked(&self.mentioned).add(body);
        }
        locked(&self.shipped).extend(bodies.iter().filter(|it| KINDS.contains(&it["kind"].text())).map(key));
    }

    /// Call it only where no controller runs that could make them.
    pub fn note_orders(&self, bodies: &[&Value], own_namespace: &str) {
        for body in bodies {
            let namespace = Some(body.namespace()).filter(|it| !it.is_empty()).unwrap_or(own_namespace);
            let order = |name| (key("Secret", name, namespace), Kind::of(body).label(body.name()));
            locked(&self.ordered).extend(ordered_secret(body).map(order));
        }
    }

    /// What a pod of the earlier version could have done says nothing about what the new one needs.
    pub fn begin_upgrade(&self, before: &[&Value], after: &[&Value], own_namespace: &str) {
        let as_creator = |it: &&Value| {
            let namespace = Some(it.namespace()).filter(|it| !it.is_empty()).unwrap_or(own_namespace);
            let account =
                it["spec"]["template"]["spec"]["serviceAccountName"].as_str().filter(|it| !it.is_empty());
            (
                format!("{} {} in {namespace}", it["kind"].text(), it.name()),
                account.unwrap_or("default").to_owned(),
            )
        };
        let staying: HashSet<_> = after.iter().map(as_creator).collect();
        let leaving: HashSet<_> = before.iter().map(as_creator).filter(|it| !staying.contains(it)).collect();
        locked(&self.creators).retain(|creator, _| !leaving.contains(creator));
        locked(&self.creators).values_mut().for_each(|it| it.rights.clear());
        locked(&self.earlier).extend(locked(&self.assumed).keys().cloned());
        locked(&self.shipped).clear();
    }

    /// Notes a pod that has started. It counts as running until the result is dropped.
    pub async fn enter(&self, api: &Api, actor: &Actor, namespaces: &[String]) -> Result<Arc<()>> {
        let key = (actor.workload.clone(), actor.account.clone().unwrap_or_default());
        let known = locked(&self.creators).get(&key).cloned();
        if let Some(running) = known.as_ref().and_then(|it| it.running.upgrade()) {
            return Ok(running);
        }
        let mut rights = known.map(|it| it.rights).unwrap_or_default();
        for namespace in namespaces {
            for kind in KINDS {
                rights
                    .extend(actor.may_create(api, kind, namespace).await?.then(|| (kind, namespace.clone())));
            }
        }
        let running = Arc::new(());
        locked(&self.creators)
            .insert(key, Creator { actor: actor.clone(), rights, running: Arc::downgrade(&running) });
        Ok(running)
    }

    /// Whether a pod of another workload could have created that object, which the actor needs and does not find.
    pub async fn assume(&self, api: &Api, needy: &Actor, kind: &'static str, name: &str) -> Result<bool> {
        let creators: Vec<_> = locked(&self.creators).values().cloned().collect();
        let (namespace, key) = (&needy.namespace, key(kind, name, &needy.namespace));
        if locked(&self.shipped).contains(&key) || !Kind::new("v1", kind).allows_name(name) {
            return Ok(false);
        } else if locked(&self.earlier).contains(&key) {
            return Ok(true);
        } else if let Some(resource) = locked(&self.ordered).get(&key) {
            let why =
                format!("{} is assumed: {resource} asks its controller for it", text::name("secret", name));
            locked(&self.assumed).entry(key).or_insert(why);
            return Ok(true);
        }
        for Creator { actor, rights, running } in creators.iter().filter(|_| KINDS.contains(&kind)) {
            let had_right = rights.contains(&(kind, namespace.clone()));
            if actor.workload != needy.workload
                && (had_right
                    || (running.strong_count() > 0 && actor.may_create(api, kind, namespace).await?))
            {
                let object = text::name(&kind.to_lowercase(), name);
                if !locked(&self.mentioned).tell_to_create(name)
                    && !self.vouches.get().is_some_and(|vouches| vouches(&object))
                {
                    let why =
                        format!("{} has the right to create it, but nothing tells it that name", actor.label);
                    locked(&self.unproven).insert(object, why);
                    return Ok(false);
                }
                locked(&self.unproven).remove(&object);
                let why = format!("{object} is assumed: {} had the right to create it", actor.label);
                locked(&self.assumed).entry(key).or_insert(why);
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn add(&self, sentence: String) {
        locked(&self.assumed).insert(sentence.clone(), sentence);
    }

    /// A sentence for each object.
    pub fn all(&self) -> Vec<String> {
        locked(&self.assumed).values().cloned().collect()
    }
}
