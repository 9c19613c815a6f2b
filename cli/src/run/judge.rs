//! Applies the input step by step, and gives each workload its verdict.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{join, join_all};
use kindtest::k8s_openapi::api::core::v1::Service;
use kindtest::kube::api::{Api, DynamicObject};
use kindtest::{
    Activity, Applied, Handle, Manifest, PodScript, Result, RunsPods, ServiceHandle, Stage, TestNamespace,
};

use super::hooks::Object;
use super::input::Input;
use super::releases::Variant;
use crate::arguments::Run;
use crate::screen::Screen;
use crate::verdict::{Findings, NotJudged, Verdict};

const REFRESH: Duration = Duration::from_millis(40);

pub(super) type Workload = Handle<DynamicObject>;

pub struct Judge<'a> {
    pub(super) namespace: &'a TestNamespace,
    pub(super) options: &'a Run,
    pub(super) screen: &'a Screen,
    activity: RefCell<Activity>,
    verdicts: RefCell<Vec<Verdict>>,
    pub(super) not_judged: RefCell<Vec<NotJudged>>,
    /// Those that have become ready, and when the wait for each began. They are judged again at the end.
    pub(super) ready: RefCell<Vec<(Workload, Instant)>>,
    /// The start of the run, or the end of its upgrade, which may well disturb a workload for a while.
    pub(super) steady_since: Cell<Instant>,
    /// The objects whose turn has not come yet.
    unreached: RefCell<Vec<Object>>,
    has_judged: Cell<bool>,
    has_triggered: Cell<bool>,
    /// The hooks that exist, by label.
    pub(super) hooks: RefCell<BTreeMap<String, Applied>>,
    /// The Services to look at in the end.
    services: RefCell<Vec<ServiceHandle>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Whole,
    /// The crash test itself waits for the operator to settle.
    Round,
}

/// A step has failed, and has its verdict. No later step is run.
pub(super) struct Stop;

impl<'a> Judge<'a> {
    pub async fn run(
        namespace: &'a TestNamespace,
        options: &'a Run,
        screen: &'a Screen,
        input: &Input,
        variant: Option<&Variant>,
    ) -> Findings {
        Self::run_as(Role::Whole, namespace, options, screen, input, variant).await
    }

    pub async fn run_round(
        namespace: &'a TestNamespace,
        options: &'a Run,
        screen: &'a Screen,
        input: &Input,
    ) -> Findings {
        Self::run_as(Role::Round, namespace, options, screen, input, None).await
    }

    async fn run_as(
        role: Role,
        namespace: &'a TestNamespace,
        options: &'a Run,
        screen: &'a Screen,
        input: &Input,
        variant: Option<&Variant>,
    ) -> Findings {
        if options.spec.simulate {
            namespace.script([], PodScript::new().for_batch_pods().exit(0));
        }
        let (activity, not_judged) = (namespace.activity().into(), input.skipped.clone().into());
        let unreached = RefCell::new(input.steps.objects().cloned().collect());
        let judge = Self {
            namespace,
            options,
            screen,
            activity,
            verdicts: RefCell::default(),
            not_judged,
            ready: RefCell::default(),
            steady_since: Cell::new(Instant::now()),
            unreached,
            has_judged: Cell::new(input.expected.is_some() || options.operator.command.is_some()),
            has_triggered: Cell::new(false),
            hooks: RefCell::default(),
            services: RefCell::default(),
        };
        let work = async {
            let mut done = Box::pin(judge.steps(input, variant)).await;
            match input.expected.clone() {
                Some(expected) if done.is_ok() => done = judge.expect(expected).await,
                Some(_) => judge.skip("--expect".to_owned(), "an earlier step has failed"),
                None => {}
            }
            if options.operator.command.is_some() && role == Role::Whole && done.is_ok() {
                let settled = judge.judge_operator(input.expected.is_none()).await;
                // The operator may have undone it meanwhile.
                if let Some(expected) = input.expected.clone().filter(|_| settled.is_ok()) {
                    drop(
                        judge
                            .step(
                                "--expect, once the operator has settled",
                                options.limits.on(namespace.expect(expected)),
                            )
                            .await,
                    );
                }
            }
            if done.is_ok() {
                judge.warn_of_idle_flags();
            }
            judge.judge_again().await;
            judge.warn_of_services().await;
            for object in judge.unreached.take().into_iter().filter(|object| object.runs_pods != RunsPods::No)
            {
                judge.skip(object.label(), "an earlier step has failed");
            }
        };
        // Unlike a pending `next`, this leaves the activity free for the verdicts to read too.
        let show = async {
            loop {
                judge.show_news();
                tokio::time::sleep(REFRESH).await;
            }
        };
        tokio::select! { () = work => {}, () = show => {} }
        screen.updates(judge.activity.into_inner().finish());
        Findings {
            verdicts: judge.verdicts.into_inner(),
            not_judged: judge.not_judged.into_inner(),
            notes: [namespace.assumed(), namespace.set_aside()].concat(),
        }
    }

    async fn steps(&self, input: &Input, variant: Option<&Variant>) -> Result<(), Stop> {
        let Input { charts, earlier, installs, steps, .. } = input;
        for image in &self.options.load_image {
            self.step("apply", self.namespace.cluster().load_image(image)).await?;
        }
        for (path, install) in installs {
            self.install_for_all(path, install).await?;
        }
        let operator = self.name_operator().await?;
        self.run_hooks(&steps.pre_install).await?;
        let mut applied = Vec::new();
        if let Some(manifest) = steps.main.iter().map(|it| it.manifest.clone()).reduce(Manifest::and) {
            applied.push(self.apply(manifest).await?);
        }
        let mut releases = Vec::new();
        for (index, chart) in charts.iter().enumerate() {
            let release = self.release(chart, earlier.as_ref(), variant).await.inspect_err(|Stop| {
                for later in &charts[index + 1..] {
                    self.skip(format!("chart {}", later.folder.display()), "an earlier step has failed");
                }
            })?;

            applied.push(self.step("helm", release.objects()).await?);
            releases.push(release);
        }
        self.start_operator(operator).await?;
        self.services.replace(applied.iter().flat_map(Applied::of).collect());
        self.name_dead_webhooks(&applied).await;
        if self.options.no_wait {
            self.run_hooks(&steps.post_install).await?;
        }
        self.reach(steps.main.iter().filter(|it| it.runs_pods == RunsPods::TowardsGoal));
        let (jobs, servers) = self.workloads(&applied).await?.into_iter().partition(|it| it.kind() == "Job");
        // Helm does not wait for a release's Jobs before its post-install hooks.
        let post_install = async {
            self.await_goals(servers).await?;
            if self.options.no_wait { Ok(()) } else { self.run_hooks(&steps.post_install).await }
        };
        let (jobs, post_install) = join(self.await_goals(jobs), post_install).await;
        jobs.and(post_install)?;
        self.await_lasting_hooks().await?;

        let mut jobs = Vec::new();
        for applied in &applied {
            jobs.extend(self.others(applied).await?);
        }
        self.reach(&steps.main);
        self.await_goals(jobs).await?;
        self.run_hooks(&steps.tests).await?;
        self.await_lasting_hooks().await?;
        for release in &releases {
            self.test(release).await?;
        }
        // What a chart holds is known only now. Its `ready` refuses to pass on nothing.
        if let Some(empty) = applied.last().filter(|_| !self.has_judged.get()) {
            let advice = "check the chart's values, or add --trigger-cronjobs or --expect";
            self.step("run", async { empty.ready().await.map_err(|error| error.with_advice(advice)) })
                .await?;
        }
        Ok(())
    }

    /// Something that gets a verdict only if it fails.
    pub(super) async fn step<T>(
        &self,
        subject: &str,
        work: impl IntoFuture<Output = Result<T>>,
    ) -> Result<T, Stop> {
        let began = Instant::now();
        work.await.map_err(|error| {
            self.pronounce(Verdict::new(subject, began, Err(error)));
            Stop
        })
    }

    pub(super) async fn apply(&self, manifest: Manifest) -> Result<Applied, Stop> {
        self.step("apply", self.options.limits.on(self.namespace.apply(manifest))).await
    }

    /// Those to judge. The others are named.
    async fn workloads(&self, applied: &[Applied]) -> Result<Vec<Workload>, Stop> {
        let Some(all) = applied.iter().cloned().reduce(Applied::and) else { return Ok(Vec::new()) };
        let mut workloads = all.workloads();
        for idle in self.step("apply", self.options.limits.on(all.idle_daemonsets())).await?.all() {
            self.skip(idle.to_string(), "no node is fit to run it");
            workloads.retain(|it| it.to_string() != idle.to_string());
        }
        Ok(workloads)
    }

    fn warn_of_idle_flags(&self) {
        if self.options.hold.is_some() && self.ready.borrow().is_empty() {
            self.screen.warning("--hold", "it does nothing, since no workload is meant to stay ready");
        }
        if self.options.trigger_cronjobs && !self.has_triggered.get() {
            self.screen.warning("--trigger-cronjobs", "it does nothing, since there is no CronJob");
        }
    }

    async fn warn_of_services(&self) {
        // The operator's Service has no pod, and is meant to have none.
        if self.options.operator.instead_of.is_some() {
            return;
        }
        let faults = self.services.take().into_iter().map(async |service| (service.fault().await, service));
        for (fault, service) in join_all(faults).await {
            if let Ok(Some(fault)) = fault {
                self.screen.warning(&service.to_string(), &fault);
            }
        }
    }

    /// A webhook that no request of the run has reached would otherwise pass, though it can never be called.
    async fn name_dead_webhooks(&self, applied: &[Applied]) {
        let all = applied.iter().flat_map(Applied::all);
        for configuration in all.filter(|it| it.kind().ends_with("WebhookConfiguration")) {
            let Ok(object) = configuration.object().await else { continue };
            let webhooks = object.data["webhooks"].as_array().into_iter().flatten();
            let called = webhooks.map(|it| &it["clientConfig"]["service"]);
            let called: BTreeSet<_> =
                called.filter_map(|it| it["namespace"].as_str().zip(it["name"].as_str())).collect();
            for (namespace, name) in called {
                if let Ok(None) =
                    Api::<Service>::namespaced(self.namespace.client(), namespace).get_opt(name).await
                {
                    let fault = format!(
                        "it calls service {} of namespace {}, which does not exist",
                        name.escape_debug(),
                        namespace.escape_debug()
                    );
                    self.skip(configuration.to_string(), &fault);
                }
            }
        }
    }

    async fn expect(&self, expected: Manifest) -> Result<(), Stop> {
        let began = Instant::now();
        for object in
            self.step("--expect", self.options.limits.on(self.namespace.expect(expected))).await?.all()
        {
            let subject = object.to_string();
            self.not_judged.borrow_mut().retain(|skipped| skipped.subject != subject);
            self.pronounce(Verdict::new(
                &format!("expected {subject}"),
                began,
                Ok(format!("matches after {:.1}s", began.elapsed().as_secs_f64())),
            ));
        }
        Ok(())
    }

    /// Triggers the CronJobs if asked to, and returns their Jobs. Names whatever else may run pods.
    pub(super) async fn others(&self, applied: &Applied) -> Result<Vec<Workload>, Stop> {
        let mut triggers = false;
        for object in applied.all() {
            match object.runs_pods() {
                RunsPods::OnSchedule if self.options.trigger_cronjobs => triggers = true,
                RunsPods::OnSchedule => {
                    self.skip(object.to_string(), "--trigger-cronjobs runs it once");
                }
                RunsPods::Perhaps => self.skip(
                    object.to_string(),
                    "its kind has no goal that kindtest knows, and no --expect has matched it",
                ),
                _ => {}
            }
        }
        if !triggers {
            return Ok(Vec::new());
        }
        self.has_triggered.set(true);
        Ok(self.step("apply", applied.trigger_cronjobs()).await?.workloads())
    }

    pub(super) async fn await_goals(&self, workloads: Vec<Workload>) -> Result<(), Stop> {
        let await_goal = async |workload: Workload| {
            let began = self.begin(&workload);
            match self.options.limits.on(workload.reached_goal()).await {
                Ok(Stage::Ready) => self.ready.borrow_mut().push((workload, began)),
                outcome => return self.conclude(&workload, began, outcome.map(|_| success(&workload))),
            }
            Ok(())
        };
        join_all(workloads.into_iter().map(await_goal)).await.into_iter().collect()
    }

    /// What became ready and has broken again by the end has not passed.
    async fn judge_again(&self) {
        let (Run { limits, hold, .. }, ready) = (self.options, self.ready.take());
        let judge = async |(workload, began): &(Workload, Instant)| {
            let confirmed = workload.confirmed_ready(self.steady_since.get(), *hold);
            let outcome = limits.allowing(hold.unwrap_or_default()).on(confirmed).await;
            drop(self.conclude(workload, *began, outcome));
        };
        join_all(ready.iter().map(judge)).await;
    }

    pub(super) fn begin(&self, workload: &Workload) -> Instant {
        self.has_judged.set(true);
        self.screen.track(&workload.to_string());
        Instant::now()
    }

    pub(super) fn conclude(
        &self,
        workload: &Workload,
        began: Instant,
        outcome: Result<&str>,
    ) -> Result<(), Stop> {
        let outcome = outcome
            .map(|did| format!("{did} after {:.1}s ({})", began.elapsed().as_secs_f64(), workload.summary()));
        let passed = outcome.is_ok();
        self.pronounce(Verdict::new(&workload.to_string(), began, outcome));
        passed.then_some(()).ok_or(Stop)
    }

    pub(super) fn pronounce(&self, verdict: Verdict) {
        // A verdict follows the lines that led to it.
        self.show_news();
        self.screen.verdict(&verdict);
        self.verdicts.borrow_mut().push(verdict);
    }

    fn show_news(&self) {
        self.screen.updates(self.activity.borrow_mut().next().now_or_never().unwrap_or_default());
    }

    pub(super) fn reach<'o>(&self, objects: impl IntoIterator<Item = &'o Object>) {
        let labels: HashSet<_> = objects.into_iter().map(Object::label).collect();
        self.unreached.borrow_mut().retain(|object| !labels.contains(&object.label()));
    }

    pub(super) fn skip(&self, subject: String, why: &str) {
        self.not_judged.borrow_mut().push(NotJudged::new(subject, why));
    }
}

pub(super) fn success(workload: &Workload) -> &'static str {
    if workload.kind() == "Pod" { "succeeded" } else { "completed" }
}
