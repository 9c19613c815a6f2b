//! Applies the input step by step, and gives each workload its verdict.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{join, join_all};
use kindtest::kube::api::DynamicObject;
use kindtest::{
    Activity, Applied, ErrorKind, Handle, Hook, Manifest, Release, Result, RunsPods, ServiceHandle, Stage,
    TestNamespace,
};

use super::hooks::{self, Object, Steps};
use super::input::Input;
use crate::arguments::Run;
use crate::screen::Screen;
use crate::verdict::{NotJudged, Verdict};

const REFRESH: Duration = Duration::from_millis(40);

type Workload = Handle<DynamicObject>;

pub struct Judge<'a> {
    namespace: &'a TestNamespace,
    options: &'a Run,
    screen: &'a Screen,
    activity: RefCell<Activity>,
    verdicts: RefCell<Vec<Verdict>>,
    not_judged: RefCell<Vec<NotJudged>>,
    /// Those that have become ready, and when the wait for each began. They are judged again at the end.
    ready: RefCell<Vec<(Workload, Instant)>>,
    /// The objects whose turn has not come yet.
    unreached: RefCell<Vec<Object>>,
    has_judged: Cell<bool>,
    /// The hooks that exist, by label.
    hooks: RefCell<BTreeMap<String, Applied>>,
    /// The Services to look at in the end.
    services: RefCell<Vec<ServiceHandle>>,
}

/// A step has failed, and has its verdict. No later step is run.
struct Stop;

impl<'a> Judge<'a> {
    pub async fn run(
        namespace: &'a TestNamespace,
        options: &'a Run,
        screen: &'a Screen,
        input: Input,
    ) -> (Vec<Verdict>, Vec<NotJudged>) {
        let (activity, not_judged) = (namespace.activity().into(), input.skipped.into());
        let unreached = RefCell::new(input.steps.objects().cloned().collect());
        let judge = Self {
            namespace,
            options,
            screen,
            activity,
            verdicts: RefCell::default(),
            not_judged,
            ready: RefCell::default(),
            unreached,
            has_judged: Cell::new(input.expected.is_some()),
            hooks: RefCell::default(),
            services: RefCell::default(),
        };
        let work = async {
            let done = Box::pin(judge.steps(&input.charts, &input.steps)).await;
            match input.expected {
                Some(expected) if done.is_ok() => drop(judge.expect(expected).await),
                Some(_) => judge.skip("--expect".to_owned(), "an earlier step has failed"),
                None => {}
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
        (judge.verdicts.into_inner(), judge.not_judged.into_inner())
    }

    async fn steps(&self, charts: &[std::path::PathBuf], steps: &Steps) -> Result<(), Stop> {
        for image in &self.options.load_image {
            self.step("apply", self.namespace.cluster().load_image(image)).await?;
        }
        self.run_hooks(&steps.pre_install).await?;
        let mut applied = Vec::new();
        if let Some(manifest) = steps.main.iter().map(|it| it.manifest.clone()).reduce(Manifest::and) {
            applied.push(self.apply(manifest).await?);
        }
        let mut releases = Vec::new();
        for (index, chart) in charts.iter().enumerate() {
            let release = self.install(chart).await.inspect_err(|Stop| {
                for later in &charts[index + 1..] {
                    self.skip(format!("chart {}", later.display()), "an earlier step has failed");
                }
            })?;
            self.step("helm", self.name_skipped_hooks(&release)).await?;
            applied.push(self.step("helm", release.objects()).await?);
            releases.push(release);
        }
        self.services.replace(applied.iter().flat_map(Applied::of).collect());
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

    async fn name_skipped_hooks(&self, release: &Release) -> Result {
        let printed = self.namespace.run(["helm", "get", "hooks", "--", release.name()]).await?;
        if !printed.stdout().trim().is_empty() {
            let hooks = Manifest::text(printed.stdout()).allow_other_namespaces().split()?;
            let hooks = hooks.into_iter().map(Object::new).collect::<Result<_>>()?;
            hooks::order(hooks, &mut self.not_judged.borrow_mut());
        }
        Ok(())
    }

    /// Something that gets a verdict only if it fails.
    async fn step<T>(&self, subject: &str, work: impl IntoFuture<Output = Result<T>>) -> Result<T, Stop> {
        let began = Instant::now();
        work.await.map_err(|error| {
            self.pronounce(Verdict::new(subject, began, Err(error)));
            Stop
        })
    }

    async fn apply(&self, manifest: Manifest) -> Result<Applied, Stop> {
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

    /// Runs the hooks of one event as Helm does.
    async fn run_hooks(&self, objects: &[Object]) -> Result<(), Stop> {
        for object in objects {
            let is = |property: fn(&Hook) -> bool| object.hook.as_ref().is_some_and(property);
            if is(Hook::replaces_earlier) {
                self.delete_hook(object).await?;
            }
            let applied = self.apply(object.manifest.clone()).await?;
            self.hooks.borrow_mut().insert(object.label(), applied.clone());
            self.reach([object]);
            for hook in applied.workloads().iter().filter(|_| is(Hook::is_awaited)) {
                let began = self.begin(hook);
                let outcome = self.options.limits.on(hook.succeeded_as_hook()).await;
                self.conclude(hook, began, outcome.map(|()| success(hook)))?;
            }
            self.await_goals(self.others(&applied).await?).await?;
        }
        for object in
            objects.iter().rev().filter(|it| it.hook.as_ref().is_some_and(Hook::is_deleted_on_success))
        {
            self.delete_hook(object).await?;
        }
        Ok(())
    }

    async fn delete_hook(&self, object: &Object) -> Result<(), Stop> {
        let applied = self.hooks.borrow_mut().remove(&object.label());
        // Helm never deletes a definition, since all its objects would go with it.
        for hook in applied.iter().flat_map(Applied::all).filter(|it| it.kind() != "CustomResourceDefinition")
        {
            self.ready.borrow_mut().retain(|(workload, _)| workload.to_string() != hook.to_string());
            self.step("apply", self.options.limits.on(hook.delete())).await?;
        }
        Ok(())
    }

    /// Helm does not wait for a hook such as a Deployment, so that is judged once the others have run.
    async fn await_lasting_hooks(&self) -> Result<(), Stop> {
        let mut lasting: Vec<_> = self.hooks.borrow().values().flat_map(Applied::workloads).collect();
        let is_ready =
            |hook: &Workload| self.ready.borrow().iter().any(|(it, _)| it.to_string() == hook.to_string());
        lasting.retain(|hook| !matches!(hook.kind(), "Job" | "Pod") && !is_ready(hook));
        self.await_goals(lasting).await
    }

    async fn warn_of_services(&self) {
        let faults = self.services.take().into_iter().map(async |service| (service.fault().await, service));
        for (fault, service) in join_all(faults).await {
            if let Ok(Some(fault)) = fault {
                self.screen.warning(&service.to_string(), &fault);
            }
        }
    }

    async fn install(&self, folder: &Path) -> Result<Release, Stop> {
        let Run { set, values, no_wait, limits, .. } = self.options;
        let chart = values.iter().fold(self.namespace.helm(folder), kindtest::Chart::values);
        let chart = set.iter().fold(chart, |chart, pairs| chart.arg(format!("--set={pairs}")));
        let chart = if *no_wait { chart.no_wait() } else { chart };
        let (subject, began) = (format!("release {}", chart.release().name()), Instant::now());
        self.screen.track(&subject);
        let release = self.step(&subject, limits.on(chart.install())).await?;
        self.pronounce(Verdict::new(
            &subject,
            began,
            Ok(format!("was installed after {:.1}s", began.elapsed().as_secs_f64())),
        ));
        Ok(release)
    }

    async fn test(&self, release: &Release) -> Result<(), Stop> {
        let subject = format!("the tests of release {}", release.name());
        let tested = async {
            match self.options.limits.on(release.test()).await {
                Err(error) if error.kind() == ErrorKind::NeverSeen => Ok(()),
                outcome => outcome,
            }
        };
        self.step(&subject, tested).await?;
        self.await_goals(self.step("helm", release.hooks()).await?.workloads()).await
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
    async fn others(&self, applied: &Applied) -> Result<Vec<Workload>, Stop> {
        for object in applied.all() {
            match object.runs_pods() {
                RunsPods::OnSchedule if !self.options.trigger_cronjobs => {
                    self.skip(object.to_string(), "--trigger-cronjobs runs it once");
                }
                RunsPods::Perhaps => self.skip(
                    object.to_string(),
                    "its kind has no goal that kindtest knows, and no --expect has matched it",
                ),
                _ => {}
            }
        }
        if !self.options.trigger_cronjobs {
            return Ok(Vec::new());
        }
        Ok(self.step("apply", applied.trigger_cronjobs()).await?.workloads())
    }

    async fn await_goals(&self, workloads: Vec<Workload>) -> Result<(), Stop> {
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
        let again = async |workload: &Workload| {
            limits.on(workload.reached_goal()).await?;
            if workload.object().await?.data["spec"]["replicas"] == 0 {
                return Ok("has no replicas, so no pod ran; it is ready");
            }
            let Some(hold) = *hold else { return Ok("is ready") };
            limits.allowing(hold).on(workload.stays_ready(hold)).await.map(|()| "has stayed ready")
        };
        let judge = async |(workload, began): &(Workload, Instant)| {
            drop(self.conclude(workload, *began, again(workload).await));
        };
        join_all(ready.iter().map(judge)).await;
    }

    fn begin(&self, workload: &Workload) -> Instant {
        self.has_judged.set(true);
        self.screen.track(&workload.to_string());
        Instant::now()
    }

    fn conclude(&self, workload: &Workload, began: Instant, outcome: Result<&str>) -> Result<(), Stop> {
        let outcome = outcome
            .map(|did| format!("{did} after {:.1}s ({})", began.elapsed().as_secs_f64(), workload.summary()));
        let passed = outcome.is_ok();
        self.pronounce(Verdict::new(&workload.to_string(), began, outcome));
        passed.then_some(()).ok_or(Stop)
    }

    fn pronounce(&self, verdict: Verdict) {
        // A verdict follows the lines that led to it.
        self.show_news();
        self.screen.verdict(&verdict);
        self.verdicts.borrow_mut().push(verdict);
    }

    fn show_news(&self) {
        self.screen.updates(self.activity.borrow_mut().next().now_or_never().unwrap_or_default());
    }

    fn reach<'o>(&self, objects: impl IntoIterator<Item = &'o Object>) {
        let labels: HashSet<_> = objects.into_iter().map(Object::label).collect();
        self.unreached.borrow_mut().retain(|object| !labels.contains(&object.label()));
    }

    fn skip(&self, subject: String, why: &str) {
        self.not_judged.borrow_mut().push(NotJudged::new(subject, why));
    }
}

fn success(workload: &Workload) -> &'static str {
    if workload.kind() == "Pod" { "succeeded" } else { "completed" }
}
