//! What a wait is about: one object, or a selection of pods.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use tokio::sync::OnceCell;

use super::Scope;
use crate::api::{Collection, Query};
use crate::recorder::Recorder;
use crate::timeline::{Kind, POD, Record, RecordId, Timeline};
use crate::{Context, Error, ErrorKind, Result, names};

pub(crate) struct Subject {
    pub scope: Scope,
    pub kind: Kind,
    pub target: Target,
    attachment: OnceCell<Attachment>,
    /// Once it has seen an object, a handle stays with that UID.
    binding: OnceLock<RecordId>,
    /// It has succeeded, and its pods were read after that, so no container is yet to be seen.
    pub(super) is_settled: AtomicBool,
}

pub(crate) enum Target {
    Named(String),
    /// A StatefulSet's pod, whose name passes from one pod to the next.
    Replica(String),
    Pods {
        labels: BTreeMap<String, String>,
        owner: Option<Owner>,
    },
}

pub(crate) enum Owner {
    Workload(Arc<Subject>),
    Uid { uid: String, label: String },
}

#[derive(Clone)]
pub(crate) struct Attachment {
    pub recorder: Arc<Recorder>,
    pub collection: Collection,
}

impl Subject {
    pub fn new(scope: Scope, kind: Kind, target: Target) -> Arc<Self> {
        let (attachment, binding) = (OnceCell::new(), OnceLock::new());
        Arc::new(Self { scope, kind, target, attachment, binding, is_settled: AtomicBool::new(false) })
    }

    pub fn named(scope: Scope, kind: Kind, name: &str) -> Arc<Self> {
        Self::new(scope, kind, Target::Named(name.to_owned()))
    }

    /// A pod that this subject's recorder has seen.
    pub fn pod(&self, attachment: &Attachment, pod: &Record) -> Arc<Self> {
        let collection = Collection::of("Pod", &attachment.recorder.namespace);
        let subject = Self::named(self.scope.clone(), POD.clone(), &pod.name);
        drop(subject.attachment.set(Attachment { collection, recorder: attachment.recorder.clone() }));
        subject.bind(pod.id);
        subject
    }

    pub fn bind(&self, id: RecordId) {
        self.binding.get_or_init(|| id);
    }

    pub fn bound(&self) -> Option<RecordId> {
        self.binding.get().copied()
    }

    /// Empty for a selection.
    pub fn name(&self) -> &str {
        match &self.target {
            Target::Named(name) | Target::Replica(name) => name,
            Target::Pods { .. } => "",
        }
    }

    pub fn is_selection(&self) -> bool {
        matches!(self.target, Target::Pods { .. })
    }

    pub fn label(&self) -> String {
        let Target::Pods { labels, owner } = &self.target else { return self.kind.label(self.name()) };
        match owner {
            Some(Owner::Workload(owner)) => format!("the pods of {}", owner.label()),
            Some(Owner::Uid { label, .. }) => format!("the pods of {label}"),
            None if labels.is_empty() => "the pods".to_owned(),
            None => {
                let terms: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
                format!("the pods labelled {}", terms.join(","))
            }
        }
    }

    fn owner(&self) -> Option<&Self> {
        match &self.target {
            Target::Pods { owner: Some(Owner::Workload(owner)), .. } => Some(owner),
            _ => None,
        }
    }

    pub fn attached(&self) -> Option<&Attachment> {
        self.owner().unwrap_or(self).attachment.get()
    }

    fn query(&self, collection: &Collection) -> Query {
        match &self.target {
            Target::Named(name) | Target::Replica(name) => collection.clone().all().named(name),
            Target::Pods { labels, .. } => collection.clone().all().labelled(labels.clone()),
        }
    }

    /// Finds the subject's collection and recorder, without starting to watch.
    pub async fn place(&self, context: &Context) -> Result<&Attachment> {
        let this = self.owner().unwrap_or(self);
        let scope = &this.scope;
        let place = async || {
            if let Target::Pods { labels, .. } = &this.target {
                check_labels(labels)?;
            }
            let collection = scope.api.under(context).locate(&this.kind, &scope.namespace).await?;
            let own = || Recorder::new(&scope.api, &scope.namespace, false, scope.logs);
            Ok(Attachment {
                recorder: scope.shared_recorder(&collection).cloned().unwrap_or_else(own),
                collection,
            })
        };
        this.attachment.get_or_try_init(place).await
    }

    /// Returns once the subject is being recorded.
    pub async fn attach(&self, context: &Context) -> Result<&Attachment> {
        let this = self.owner().unwrap_or(self);
        let attachment = this.place(context).await?;
        if this.kind.owns_pods() || this.kind == POD {
            attachment.recorder.follow(attachment.recorder.warnings_about(this.name()));
        }
        attachment.recorder.attend(context, this.query(&attachment.collection)).await?;
        Ok(attachment)
    }

    /// Brings the subject itself up to date, or for a workload's pods the workload.
    pub async fn catch_up(&self, context: &Context) -> Result {
        let this = self.owner().unwrap_or(self);
        let Attachment { recorder, collection } = this.attach(context).await?;
        recorder.catch_up(context, &this.query(collection)).await
    }

    pub async fn catch_up_on_pods(&self, context: &Context) -> Result {
        let this = self.owner().unwrap_or(self);
        let recorder = &this.attach(context).await?.recorder;
        let query =
            this.record(&recorder.timeline()).filter(|it| it.kind.owns_pods()).map(|it| recorder.pods_of(it));
        match query {
            Some(query) => recorder.catch_up(context, &query).await,
            None => Ok(()),
        }
    }

    /// The one object, once there is or was one.
    pub fn record<'a>(&self, timeline: &'a Timeline) -> Option<&'a Record> {
        if self.bound().is_none() {
            let newest = match &self.target {
                Target::Named(name) => timeline.named(&self.kind, name),
                Target::Replica(name) => {
                    timeline.named(&self.kind, name).filter(|pod| pod.terminating.is_none())
                }
                Target::Pods { .. } => None,
            };
            self.bind(newest?.id);
        }
        self.bound().map(|id| timeline.get(id))
    }

    /// Where its end is awaited, a replica is the pod that has its name now, even if that is going.
    pub async fn bind_replica(&self, context: &Context) -> Result {
        if let (Target::Replica(name), None) = (&self.target, self.bound()) {
            self.catch_up(context).await?;
            let timeline = self.attach(context).await?.recorder.timeline();
            timeline.named(&POD, name).inspect(|pod| self.bind(pod.id));
        }
        Ok(())
    }

    /// The workload that the subject is, or whose pods it is.
    pub fn workload<'a>(&self, timeline: &'a Timeline) -> Option<&'a Record> {
        self.owner().unwrap_or(self).record(timeline)
    }

    /// Every object that the subject has covered, deleted ones too.
    pub fn records<'a>(&self, timeline: &'a Timeline) -> Vec<&'a Record> {
        let Target::Pods { labels, owner } = &self.target else {
            return self.record(timeline).into_iter().collect();
        };
        let uid = match owner {
            Some(Owner::Workload(owner)) => Some(owner.record(timeline).map_or("", |owner| &owner.uid)),
            Some(Owner::Uid { uid, .. }) => Some(uid.as_str()),
            None => None,
        };
        let is_owned = |pod: &Record, uid: &str| {
            let orphaned =
                pod.terminating.is_some() && pod.disowned.as_ref().is_some_and(|(former, _)| former == uid);
            orphaned || pod.owner.as_deref() == Some(uid)
        };
        let selects =
            |pod: &&Record| uid.is_none_or(|uid| is_owned(pod, uid)) && pod.has_labels(labels.iter());
        timeline.of_kind(&POD).filter(selects).collect()
    }

    pub fn pods<'a>(&self, timeline: &'a Timeline) -> Vec<&'a Record> {
        self.records(timeline).into_iter().flat_map(|record| timeline.pods_of(record)).collect()
    }
}

pub(crate) fn check_labels(labels: &BTreeMap<String, String>) -> Result {
    let is_valid = |(key, value): &(&String, &String)| {
        !key.is_empty() && names::is_label_text(key) && names::is_label_text(value)
    };
    match labels.iter().find(|label| !is_valid(label)) {
        Some((key, value)) => {
            Err(Error::new(ErrorKind::Usage, format!("{key:?}={value:?} is not a valid label")))
        }
        None => Ok(()),
    }
}
