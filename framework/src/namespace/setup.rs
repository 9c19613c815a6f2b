//! Waits until a test is admitted to its cluster, and creates its namespace.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::exact_name;
use super::options::{Options, Pods, ResultSource};
use crate::api::{Api, Collection, Removal};
use crate::base::names::{MANAGED, OWNER};
use crate::base::settings;
use crate::base::together::{self, ALL};
use crate::cluster::{Admission, NamespaceLock};
use crate::host::{Access, signals, user_id};
use crate::isolation::{Role, TestId, TestSession};
use crate::kinds::job::JOB;
use crate::recorder::{Logs, Recorder};
use crate::simulation::{Adaptation, Simulation};
use crate::state::TestState;
use crate::timeline::{EVENT, Fields, Kind, Object, POD};
use crate::writing::turns;
use crate::{Cluster, Context, ErrorKind, Result, kinds, simulation};

/// A namespace that is ready, and what its thread holds until the end.
pub(super) struct Opened {
    pub test: Arc<TestState>,
    pub admission: Admission,
    pub lock: NamespaceLock,
    pub signals: signals::Guard,
    /// If the test has chosen the name.
    pub reservation: Option<std::fs::File>,
}

pub(super) async fn open(options: &Options, name: &str, set_up: &Context) -> Result<Opened> {
    let set_up = &set_up.on_clock(&options.clock);
    let (cluster, admission) =
        Admission::enter(set_up, &options.test, &options.cluster, options.access).await?;
    let signals = signals::guard()?;
    let role = if admission.access == Access::Exclusive { Role::ExclusiveTest } else { Role::Test };
    let begun = async {
        let reservation = match options.exact_name {
            Some(_) => Some(exact_name::reserve(&cluster, &cluster.api(set_up)?, name).await?),
            None => None,
        };
        Ok((begin(options, name, set_up, &cluster, role).await?, reservation))
    };
    match Box::pin(begun).await {
        Ok(((test, lock), reservation)) => {
            Ok(Opened { test: Arc::new(test), admission, lock, signals, reservation })
        }
        Err(error) => {
            drop(admission.leave().await);
            Err(error)
        }
    }
}

async fn begin(
    options: &Options,
    name: &str,
    set_up: &Context,
    cluster: &Cluster,
    role: Role,
) -> Result<(TestState, NamespaceLock)> {
    let api = cluster.api(set_up)?;
    let test_id = TestId { tests: options.test.ids(), round: options.round.clone() };
    let session =
        TestSession::new(cluster, test_id, options.clock.clone(), role, name, Some(&options.title))?;
    if options.round.is_some() && options.result_source != ResultSource::Run {
        session.turns.is_of_a_round.raise();
    }
    turns::enter(&session, &api).await?;
    if options.exact_name.is_some() {
        exact_name::claim(&session, &api.under(&set_up.with_timeout(settings::get()?.timeout))).await?;
    }
    let lock = NamespaceLock::new(cluster.folder(), name)?;
    let api = api.under(&set_up.with_timeout(settings::get()?.timeout));
    let recorder = Recorder::new(&api, name, true, Logs::Whole);
    let created = tokio::select! {
        created = create(&api, &recorder, &session, options) => created,
        () = signals::received() => Err(signals::interrupted()),
    };
    match created {
        Ok((uid, simulation)) => {
            let api = api.under(&Context::new());
            Ok((TestState::new(session, api, uid, recorder, simulation, options.terms.clone()), lock))
        }
        // It is somebody else's.
        Err(error) if error.already_exists() && recorder.first_version.get().is_none() => {
            lock.release();
            Err(error)
        }
        Err(error) => {
            let api = api.under(&Context::new().with_timeout(Duration::from_secs(3)));
            // The lock's file stays, so that the next run looks again: the create may yet arrive.
            drop(api.delete(&Collection::of("Namespace", ""), name, None, Removal::Background).await);
            Err(error)
        }
    }
}

/// Returns the namespace's UID once it takes pods and is being recorded.
async fn create(
    api: &Api,
    recorder: &Arc<Recorder>,
    session: &TestSession,
    options: &Options,
) -> Result<(String, Option<Arc<Simulation>>)> {
    let (name, title) = (&recorder.namespace, &options.title);
    let mut labels: Value = session.test_id.labels().map(|(key, mark)| (key, mark.to_string())).collect();
    (labels[MANAGED.0], labels[OWNER]) = (MANAGED.1.into(), user_id()?.into());
    let mut metadata = json!({"name": name, "labels": labels, "annotations": {"kindtest/test": title}});
    options.metadata.add_to(&mut metadata);
    if options.pods != Pods::Real {
        simulation::steer(&mut metadata);
    }
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    let create = async {
        let created = api.create(&Collection::of("Namespace", ""), &namespace).await?;
        recorder.first_version.get_or_init(|| created["metadata"]["resourceVersion"].text().to_owned());
        let simulation = match options.pods {
            Pods::Real => None,
            pods => {
                let adaptation = session
                    .adaptation
                    .get_or_init(|| Arc::new(Adaptation::new(name, options.choices)))
                    .clone();
                let simulation = Simulation::start(
                    api,
                    recorder,
                    created.uid(),
                    pods == Pods::SimulatedInRealTime,
                    adaptation,
                )
                .await?;
                for kind in [&JOB, &POD, &EVENT] {
                    recorder.follow_from_the_start(Collection::of(&kind.name, name).all());
                }
                Some(simulation)
            }
        };
        // A pod is refused without the first, and cannot mount its token without the second.
        let exists = |object: Option<&Value>| object.is_some();
        api.poll(&Collection::of("ServiceAccount", name), "default", "to exist", exists).await?;
        api.poll(&Collection::of("ConfigMap", name), "kube-root-ca.crt", "to exist", exists).await?;
        session.begin(&created);
        Ok((created.uid().to_owned(), simulation))
    };
    if options.pods != Pods::Real {
        return create.await;
    }
    let record = async |kind: &Kind| match recorder
        .start_recording(&api.context, Collection::of(&kind.name, name).all())
        .await
    {
        // A wait on that kind will say so.
        Err(error) if error.kind() == ErrorKind::Forbidden => Ok(()),
        outcome => outcome,
    };
    let watches = kinds::ALWAYS_RECORDED.iter().map(|entry| entry.kind).chain([&EVENT]).map(record);
    Ok(tokio::try_join!(create, together::try_all(ALL, watches))?.0)
}
