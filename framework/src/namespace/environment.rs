//! What a test and its thread share, and how that is set up.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::labels::{MANAGED, OWNER};
use super::options::{Options, Pods};
use crate::api::{Api, Collection, Removal};
use crate::base::settings;
use crate::base::together::{self, ALL};
use crate::cluster::{Admission, NamespaceLock};
use crate::host::{Access, signals, user_id};
use crate::kinds::job::JOB;
use crate::ownership::{Owner, Party, Role};
use crate::recorder::{Logs, Recorder};
use crate::simulation::{Adaptation, Simulation};
use crate::timeline::{EVENT, Fields, Kind, Object, POD};
use crate::tools::Toolbox;
use crate::waiting::{Scope, TestState};
use crate::{Cluster, Context, ErrorKind, Result, kinds, operator, simulation};

pub(super) struct Environment {
    pub options: Options,
    pub cluster: Cluster,
    pub scope: Scope,
    pub test: Arc<TestState>,
    pub admission: Admission,
    pub owner: Arc<Owner>,
    pub operators: Arc<operator::Host>,
    pub toolbox: Arc<Toolbox>,
    /// The locks of the ports that it has been given.
    pub ports: std::sync::Mutex<Vec<std::fs::File>>,
}

impl Environment {
    /// Waits for the test's turn, and creates its namespace.
    pub async fn open(
        options: Options,
        name: String,
        set_up: &Context,
    ) -> Result<(Arc<Self>, NamespaceLock, signals::Guard)> {
        let set_up = &set_up.on_clock(&options.clock);
        let (cluster, admission) =
            Admission::enter(set_up, &options.test, &options.cluster, options.access).await?;
        let guard = signals::guard()?;
        let (api, party) =
            (cluster.api(set_up)?, Party { tests: options.test.ids(), round: options.round.clone() });
        let role = if admission.access == Access::Exclusive { Role::ExclusiveTest } else { Role::Test };
        let owner = match Owner::enter(
            &cluster,
            &api,
            party,
            options.clock.clone(),
            role,
            &name,
            Some(&options.title),
        )
        .await
        {
            Ok(owner) => owner,
            Err(error) => {
                drop(admission.leave().await);
                return Err(error);
            }
        };
        let lock = NamespaceLock::new(cluster.folder(), &name)?;
        let api = api.under(&set_up.with_timeout(settings::get()?.timeout));
        let recorder = Recorder::new(&api, &name, true, Logs::Whole);
        let created = tokio::select! {
            created = create(&api, &recorder, &owner, &options) => created,
            () = signals::received() => Err(signals::interrupted()),
        };
        let (uid, simulation) = match created {
            Ok(created) => created,
            Err(error) => {
                let api = api.under(&Context::new().with_timeout(Duration::from_secs(3)));
                // The lock's file stays, so that the next run looks again: the create may yet arrive.
                drop(api.delete(&Collection::of("Namespace", ""), &name, None, Removal::Background).await);
                drop(admission.leave().await);
                return Err(error);
            }
        };
        let test = Arc::new(TestState::new(uid, recorder, options.footer.clone(), options.standalone));
        simulation.map(|simulation| test.simulation.set(simulation));
        let scope = Scope::of_test(api.under(&Context::new()), &test, &owner, options.context.clone());
        let toolbox = Arc::new(Toolbox::new(scope.clone(), cluster.clone()));
        let operators = operator::Host::new(
            scope.clone(),
            cluster.clone(),
            test.clone(),
            toolbox.clone(),
            owner.clone(),
            admission.access == Access::Exclusive,
        );
        Ok((
            Arc::new(Self {
                options,
                cluster,
                scope,
                test,
                admission,
                owner,
                operators,
                toolbox,
                ports: std::sync::Mutex::default(),
            }),
            lock,
            guard,
        ))
    }
}

/// Returns the namespace's UID once it takes pods and is being recorded.
async fn create(
    api: &Api,
    recorder: &Arc<Recorder>,
    owner: &Owner,
    options: &Options,
) -> Result<(String, Option<Arc<Simulation>>)> {
    let (name, title) = (&recorder.namespace, &options.title);
    let mut labels: Value = owner.party.labels().map(|(key, mark)| (key, mark.to_string())).collect();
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
                let adaptation =
                    owner.adaptation.get_or_init(|| Arc::new(Adaptation::new(name, options.choices))).clone();
                let simulation = Simulation::start(
                    api,
                    recorder,
                    created.uid(),
                    pods == Pods::PlayedInRealTime,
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
        owner.begin(&created);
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
