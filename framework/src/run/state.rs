//! The state of one run in one namespace, and what several of its steps do with that.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::collector::{Collector, Stop};
use super::crash_test::Checkpoint;
use super::findings::Finding;
use super::goals::Goals;
use super::input::Input;
use super::options::Options;
use super::variants::Plan;
use crate::helm::Revision;
use crate::kinds::RunsPods;
use crate::manifest::Document;
use crate::namespace::evidence;
use crate::timeline::{Kind, Made};
use crate::waiting::Subject;
use crate::{Applied, Manifest, Operator, Release, TestNamespace, Wait, kinds};

pub(super) type Workload = Arc<Subject>;

pub(super) const AFTER_FAILURE: &str = "an earlier step has failed";

/// A release of the run's.
pub(super) struct Deployed {
    pub release: Release,
    pub revision: Arc<Revision>,
    /// Those for which its hooks have run, beside an install and its tests.
    pub events: Vec<&'static str>,
}

/// What an Ingress or an autoscaler names.
#[derive(PartialEq)]
pub(super) struct Reference {
    /// The label of the Ingress or the autoscaler.
    pub from: String,
    pub namespace: String,
    pub kind: Kind,
    pub name: String,
    /// A Service's port, by its name or its number. Null for a workload.
    pub port: Value,
}

pub(super) struct RunState<'a> {
    pub namespace: &'a TestNamespace,
    pub options: &'a Options,
    pub input: &'a Input,
    pub plan: &'a Plan,
    pub collector: &'a Arc<Collector>,
    pub goals: Arc<Goals<Workload>>,

    /// The plain objects, and those of each release.
    pub applied: Vec<Applied>,
    pub releases: Vec<Deployed>,
    /// The rendered hooks that exist, by label.
    pub hooks: BTreeMap<String, Applied>,
    pub operator: Option<Operator>,
    /// The plain objects that wait for their kind, or for the operator's webhooks.
    pub held_back: Vec<Document>,
    /// The UIDs of the operator's workloads that have a verdict.
    pub judged: Mutex<BTreeSet<String>>,
    /// The workloads and custom resources that the test command has made or changed.
    pub of_command: Vec<Made>,
    /// Those that lead nowhere, unless the test command makes what they name.
    pub left_to_command: Vec<Reference>,
    /// Set in a round of a crash test.
    pub checkpoint: Option<&'a Arc<Checkpoint>>,
    /// Those that are left to their schedules.
    pub cronjobs: Vec<Arc<Subject>>,
    /// The start of the run, or the end of its upgrade, which may well disturb a workload for a while.
    pub steady_since: Instant,
    pub has_triggered: bool,
    /// The labels of the objects that run pods, and that no step has taken up yet.
    pub waiting: Vec<String>,
    /// These become findings at the end, since an expectation may yet judge one.
    pub not_judged: Vec<Finding>,
}

impl<'a> RunState<'a> {
    pub fn new(
        namespace: &'a TestNamespace,
        options: &'a Options,
        plan: &'a Plan,
        collector: &'a Arc<Collector>,
    ) -> Self {
        let input = &plan.input;
        let runs_pods = |document: &&Document| kinds::runs_pods(&document.kind()) != RunsPods::No;
        Self {
            namespace,
            options,
            input,
            plan,
            collector,
            goals: Arc::new(Goals::new(collector)),
            applied: Vec::new(),
            releases: Vec::new(),
            hooks: BTreeMap::new(),
            operator: None,
            held_back: Vec::new(),
            judged: Mutex::default(),
            of_command: Vec::new(),
            left_to_command: Vec::new(),
            checkpoint: None,
            cronjobs: Vec::new(),
            steady_since: Instant::now(),
            has_triggered: false,
            waiting: input.objects.all().filter(runs_pods).map(Document::label).collect(),
            not_judged: input.not_judged.clone(),
        }
    }

    pub async fn apply(&self, documents: &[Document]) -> Result<Applied, Stop> {
        self.collector.require("apply", self.namespace.apply(Manifest::of_documents(documents))).await
    }

    /// It borrows nothing that changes, so other work can go on beside it.
    pub fn await_goals(&self, workloads: Vec<Workload>) -> impl Future<Output = Result<(), Stop>> + use<'a> {
        let (goals, collector) = (self.goals.clone(), self.collector);
        let wait = self.namespace.wait(async move |_, terms| Ok(goals.await_all(&terms, &workloads).await));
        async move { collector.require("run", wait).await? }
    }

    /// A step takes them up, and so gives them their findings.
    pub fn take_up<'d>(&mut self, documents: impl IntoIterator<Item = &'d Document>) {
        let labels: HashSet<_> = documents.into_iter().map(Document::label).collect();
        self.waiting.retain(|label| !labels.contains(label));
    }

    /// Call it before a step that deletes what the report and the messages need.
    pub async fn secure_evidence(&self, wants_report: bool) -> Result<(), Stop> {
        let test = self.namespace.test.clone();
        let secured = self.namespace.wait(async move |_, _| {
            evidence::secure(&test, wants_report).await;
            Ok(())
        });
        self.collector.require("run", secured).await
    }

    pub fn patience(&self) -> Wait<Option<Duration>> {
        self.namespace.wait(async |_, terms| Ok(terms.patience))
    }

    pub fn skip(&mut self, subject: &str, why: &str) {
        self.not_judged.push(Finding::not_judged(subject, why));
    }

    pub fn warn(&self, subject: &str, warning: &str) {
        self.collector.add(Finding::warning(subject, warning));
    }
}
