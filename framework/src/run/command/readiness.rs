//! What `kindtest ready` waits for.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Service;

use crate::api::{AT_ONCE, Api, Collection};
use crate::base::together::{self, ALL};
use crate::isolation::{DEFINITION, Name, Origin, Visibility};
use crate::kinds::RunsPods;
use crate::managers::{goal, logs};
use crate::run::{resources, work};
use crate::state::Scope;
use crate::timeline::{Fields, Kind, Made, Object, Record};
use crate::verdict::goal::Reads;
use crate::wait::Terms;
use crate::waiting::subject::Target;
use crate::waiting::{Subject, predicates};
use crate::{Error, ErrorKind, Handle, Result, ServiceHandle, kinds};

const SHORT_NAMES: [(&str, &str); 10] = [
    ("cm", "configmap"),
    ("crd", "customresourcedefinition"),
    ("ns", "namespace"),
    ("pvc", "persistentvolumeclaim"),
    ("po", "pod"),
    ("deploy", "deployment"),
    ("sts", "statefulset"),
    ("ds", "daemonset"),
    ("rs", "replicaset"),
    ("svc", "service"),
];

/// `objects` are such as `deployment/web`.
pub(super) async fn of_named(
    scope: &Scope,
    terms: &Terms,
    objects: &[String],
    saying: Option<&str>,
) -> Result<Vec<String>> {
    let mut subjects = Vec::new();
    for object in objects {
        subjects.push(Box::pin(find(scope, terms, object)).await?);
    }
    let (workloads, others): (Vec<_>, Vec<_>) =
        subjects.iter().cloned().partition(|it| kinds::is_workload(&it.kind));
    let await_other = async |subject: Arc<Subject>| {
        if subject.kind.is_extension() {
            let is_ready =
                &mut |state: &serde_json::Value| Ok(crate::Condition::is_true("Ready").find(state));
            Box::pin(predicates::until_progress(&subject, terms, "to be ready".to_owned(), is_ready, &|_| {
                false
            }))
            .await
            .map(drop)
        } else {
            ServiceHandle::new(subject).ready().on(terms).await
        }
    };
    let await_workloads = kinds::judging::await_together(terms, &workloads, &|_, error| Err(error));
    tokio::try_join!(Box::pin(await_workloads), together::try_all(ALL, others.into_iter().map(await_other)))?;
    if let Some(text) = saying {
        if let Some(other) = subjects.iter().find(|subject| !kinds::is_workload(&subject.kind)) {
            return Err(Error::new(
                ErrorKind::Usage,
                format!("{} is no workload, and prints nothing", other.label()),
            ));
        }
        together::try_all(ALL, workloads.iter().map(|workload| logs::await_line(workload, terms, text)))
            .await?;
    }
    Ok(subjects.iter().map(phrase).collect())
}

/// Those of the objects that still exist, and the workloads of the custom resources among them.
pub(super) async fn of_all(
    scope: &Scope,
    terms: &Terms,
    objects: &[Made],
    operator_has_settled: bool,
) -> Result<Vec<String>> {
    let api = scope.api.under(&terms.context);
    let if_it_counts = async |made: &Made| {
        let name = Name {
            kind: made.kind.clone(),
            namespace: Some(made.namespace.clone()),
            name: made.name.clone(),
        };
        let found = name.read(&api).await?.filter(|it| !it.is_terminating() && !is_dependent(it));
        Ok(found.map(|found| (found.uid().to_owned(), work::subject(scope, made))))
    };
    let wanted = objects
        .iter()
        .filter(|it| it.kind.is_extension() || kinds::runs_pods(&it.kind) == RunsPods::TowardsGoal);
    let found: BTreeMap<_, _> =
        together::try_all(AT_ONCE, wanted.map(if_it_counts)).await?.into_iter().flatten().collect();
    let (mut workloads, resources): (BTreeMap<_, _>, BTreeMap<_, _>) =
        found.into_iter().partition(|(_, subject)| kinds::is_workload(&subject.kind));

    let mut phrases = Vec::new();
    for resource in resources.values() {
        if !operator_has_settled {
            Box::pin(await_a_status(resource, terms)).await?;
        }
        Box::pin(await_current_status(resource, terms)).await?;
        resources::has_no_complaint(resource, true).on(terms).await?;
        workloads.extend(Box::pin(workloads_of(resource, terms)).await?);
        let is_ready =
            crate::waiting::waiter::latest(resource, terms).await?.true_condition("Ready").is_some();
        phrases.extend(is_ready.then(|| phrase(resource)));
    }
    let workloads: Vec<_> = workloads.into_values().collect();
    if workloads.is_empty() && phrases.is_empty() {
        let error = Error::new(ErrorKind::Usage, "the test has made no workload to wait for");
        return Err(error.advise("name one, as in `kindtest ready deployment/web`"));
    }
    Box::pin(goal::await_all(&workloads, terms)).await?;
    phrases.extend(workloads.iter().map(phrase));
    phrases.sort();
    Ok(phrases)
}

/// Such as a Deployment's pod, which is judged with that.
pub(super) fn is_dependent(object: &impl Object) -> bool {
    object.controller().is_some_and(|owner| kinds::is_workload(&Kind::of(owner)))
}

fn phrase(subject: &Arc<Subject>) -> String {
    let summary = Handle::<()>::new(subject.clone()).summary();
    format!("{} has reached its goal ({summary})", placed(subject))
}

/// Its label, with its namespace unless that is the run's.
pub(super) fn placed(subject: &Subject) -> String {
    let label = if subject.is_selection() { subject.label() } else { subject.kind.label(subject.name()) };
    let namespace = subject.known_source().and_then(|source| source.collection.namespace.as_deref());
    let elsewhere = namespace
        .filter(|namespace| subject.scope.test.as_ref().is_some_and(|test| test.namespace() != *namespace));
    label + &elsewhere.map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default()
}

/// A status that describes an earlier spec says nothing of this one.
async fn await_current_status(resource: &Arc<Subject>, terms: &Terms) -> Result {
    let is_current = &mut |state: &serde_json::Value| {
        let ready = state.condition("Ready").unwrap_or(&state["status"]);
        Ok(state.outdated_generation(ready).is_none().then_some(()))
    };
    predicates::until_progress(
        resource,
        terms,
        "to have a status for its latest spec".to_owned(),
        is_current,
        &|_| false,
    )
    .await
}

/// An operator in a pod gets the patience to take it up. The cluster may have none for that kind.
async fn await_a_status(resource: &Arc<Subject>, terms: &Terms) -> Result {
    let (api, plural) = (
        resource.scope.api.under(&terms.context),
        resource.locate(&terms.context).await?.collection.plural(),
    );
    let definition =
        api.get(&Collection::of(DEFINITION, ""), &format!("{plural}.{}", resource.kind.group())).await?;
    let versions = definition.unwrap_or_default()["spec"]["versions"].take();
    let Some(patience) =
        terms.patience.filter(|_| versions.items().iter().any(|it| it["subresources"]["status"].is_object()))
    else {
        return Ok(());
    };
    let has_one = &mut |state: &serde_json::Value| Ok(state["status"].is_object().then_some(()));
    let brief = Terms { context: terms.context.with_timeout(patience), ..terms.clone() };
    match predicates::until_progress(resource, &brief, "to have a status".to_owned(), has_one, &|_| false)
        .await
    {
        Err(error) if error.kind() == ErrorKind::TimedOut && !terms.context.is_done() => Ok(()),
        outcome => outcome,
    }
}

/// By UID.
async fn workloads_of(resource: &Arc<Subject>, terms: &Terms) -> Result<Vec<(String, Arc<Subject>)>> {
    let source = resource.source(&terms.context).await?;
    if source.collection.namespace.is_none() {
        return Ok(Vec::new());
    }
    let recorder = &source.recorder;
    let queries: Vec<_> =
        kinds::TABLE.iter().map(|it| Collection::of(&it.kind.name, &recorder.namespace).all()).collect();
    together::try_all(ALL, queries.iter().map(|query| recorder.catch_up(&terms.context, query))).await?;
    let (uid, timeline) = (resource.uid().unwrap_or_default(), recorder.timeline());
    let counts = |record: &&Record| {
        kinds::runs_pods(&record.kind) == RunsPods::TowardsGoal
            && record.terminating.is_none()
            && !is_dependent(*record)
    };
    let owned = timeline.descendants(&uid, |_, _| true).into_iter().filter(counts);
    Ok(owned
        .map(|record| (record.uid.clone(), Subject::recorded(&resource.scope, recorder, record)))
        .collect())
}

/// The object that has that name now, or else the next to have it.
async fn find(scope: &Scope, terms: &Terms, object: &str) -> Result<Arc<Subject>> {
    let Some((kind, name)) = object.split_once('/') else {
        return Err(Error::new(
            ErrorKind::Usage,
            format!("expected KIND/NAME, such as deployment/web, and not {object:?}"),
        ));
    };
    let kind = kind_named(scope, &scope.api.under(&terms.context), &kind.to_lowercase()).await?;
    let subject = Subject::named(scope.clone(), kind.clone(), name);
    subject.check_name()?;
    subject.catch_up(&terms.context, Reads::Nothing).await?;
    let is_over = |record: &Record| {
        let has_expired =
            record.finished().is_some() && record.latest["spec"]["ttlSecondsAfterFinished"].is_number();
        record.terminating.is_some() && !has_expired
    };
    let is_over =
        subject.record(&subject.source(&terms.context).await?.recorder.timeline()).is_some_and(is_over);
    Ok(if is_over { Subject::new(scope.clone(), kind, Target::Successor(subject)) } else { subject })
}

/// As kubectl takes it: in the singular or the plural, with or without its group.
async fn kind_named(scope: &Scope, api: &Api, word: &str) -> Result<Kind> {
    let (name, group) = word.split_once('.').map_or((word, None), |(name, group)| (name, Some(group)));
    let name = SHORT_NAMES.iter().find(|(short, _)| *short == name).map_or(name, |(_, long)| long);
    let is_it = |kind: &Kind, plural: &str| {
        (kind.name.eq_ignore_ascii_case(name) || plural == name)
            && group.is_none_or(|group| group == kind.group())
    };
    let service = Kind::of_type::<Service>();
    let workloads = kinds::TABLE.iter().filter(|it| kinds::runs_pods(it.kind) == RunsPods::TowardsGoal);
    let mut known = workloads.map(|it| (it.kind, it.plural)).chain([(&service, "services")]);
    if let Some((kind, _)) = known.find(|(kind, plural)| is_it(kind, plural)) {
        return Ok(kind.clone());
    }
    let mut fitting = Vec::new();
    for resource in api.resources().await?.into_iter().filter(|it| is_it(&it.kind, &it.plural)) {
        let origin = match scope.session.clone().filter(|_| resource.kind.is_extension()) {
            Some(session) => {
                let name = format!("{}.{}", resource.plural, resource.kind.group());
                Box::pin(Visibility::new(session).origin_of(api, &name)).await?
            }
            None => Some(Origin::Own),
        };
        fitting.push((origin.unwrap_or(Origin::UnnamedInstall), resource));
    }
    fitting.retain(|(origin, _)| *origin != Origin::Neighbour);
    match fitting.into_iter().min_by_key(|(origin, _)| *origin).map(|(_, resource)| resource) {
        Some(resource) if resource.kind.is_extension() => Ok(resource.kind),
        Some(resource) => {
            let error = Error::new(
                ErrorKind::Usage,
                format!("a {} has no goal that kindtest knows", resource.kind.name),
            );
            Err(error.advise("say what it must contain, with `kindtest expect`"))
        }
        None => Err(Error::new(ErrorKind::Usage, format!("the cluster has no kind {word:?}"))),
    }
}
