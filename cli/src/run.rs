//! `kindtest run`.

use std::path::Path;
use std::time::Instant;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kindtest::{Applied, Handle, Manifest, Result, TestNamespace, When};

use crate::arguments::{self, Limits, Run};
use crate::exit::{BAD_INPUT, exit_code};
use crate::junit;
use crate::output::{say, warn};
use crate::screen::Screen;
use crate::verdict::Verdict;

const WORKLOADS: [(&str, &str); 3] = [("batch/v1", "Job"), ("apps/v1", "StatefulSet"), ("v1", "Pod")];

pub async fn run(options: Run) -> Result<u8> {
    let manifest = read(&options)?;
    let kinds: Vec<_> = manifest.objects()?.into_iter().filter_map(|object| object.types).collect();
    if !kinds.iter().any(|it| WORKLOADS.contains(&(&it.api_version, &it.kind))) {
        let found: std::collections::BTreeSet<_> =
            kinds.iter().map(|it| it.kind.escape_debug().to_string()).collect();
        let found = Vec::from_iter(found).join(", ");
        warn(format_args!("no workload to wait for: expected a Job, StatefulSet or Pod, found only {found}"));
        return Ok(BAD_INPUT);
    }
    let scratch = (options.json && options.report_dir.is_none()).then(tempfile::tempdir).transpose()?;
    let report_dir = options.report_dir.as_deref().or(scratch.as_ref().map(tempfile::TempDir::path));
    if let Some(folder) = report_dir
        && let Err(error) = std::fs::create_dir_all(folder)
    {
        warn(format_args!("cannot use {} for the report: {error}", folder.display()));
        return Ok(BAD_INPUT);
    }

    let title = options.files[0]
        .file_stem()
        .filter(|stem| *stem != "-")
        .map_or("stdin".into(), |it| it.to_string_lossy());
    let builder = TestNamespace::builder().standalone().name(&title).cluster(options.spec.builder());
    let builder = if options.keep { builder.keep(When::Always) } else { builder };
    let builder = match report_dir {
        Some(folder) => builder.report(When::Always).report_dir(folder),
        None => builder.report(When::Never),
    };
    let namespace = builder.create().await?;
    let mut screen = Screen::new(options.json);
    let mut verdicts = judge(&namespace, &options, manifest, &mut screen).await;

    // The verdicts' errors are still alive here, which is what marks the run as failed.
    let began = Instant::now();
    if let Err(error) = namespace.close().await {
        verdicts.push(Verdict { subject: "cleanup".to_owned(), time: began.elapsed(), outcome: Err(error) });
        screen.verdict(&verdicts[verdicts.len() - 1]);
    }
    screen.tally(&verdicts);
    if let Some(folder) = report_dir {
        publish(&options, folder, &title, &verdicts)?;
    }
    Ok(verdicts.iter().filter_map(|verdict| verdict.outcome.as_ref().err()).map(exit_code).max().unwrap_or(0))
}

fn read(options: &Run) -> Result<Manifest> {
    let mut manifest = Manifest::default();
    for file in &options.files {
        manifest = manifest.and(arguments::manifest(file)?);
    }
    manifest = options.var.iter().fold(manifest, |manifest, (name, value)| manifest.var(name, value));
    for (name, value) in &options.var {
        let other = manifest.clone().var(name, format!("{value}x")).objects();
        if other.ok() == Some(manifest.objects()?) {
            warn(format_args!("warning: no manifest uses ${{{}}}", name.escape_debug()));
        }
    }
    Ok(match (options.override_namespace, options.allow_other_namespaces) {
        (true, _) => manifest.override_namespace(),
        (_, true) => manifest.allow_other_namespaces(),
        _ => manifest,
    })
}

async fn judge(
    namespace: &TestNamespace,
    options: &Run,
    manifest: Manifest,
    screen: &mut Screen,
) -> Vec<Verdict> {
    let began = Instant::now();
    let apply = async {
        for image in &options.load_image {
            namespace.cluster().load_image(image).await?;
        }
        options.limits.on(namespace.apply(manifest)).await
    };
    let mut pending = match apply.await {
        Ok(applied) => waits(&applied, &options.limits, screen),
        Err(error) => {
            let verdict = Verdict { subject: "apply".to_owned(), time: began.elapsed(), outcome: Err(error) };
            screen.verdict(&verdict);
            return vec![verdict];
        }
    };
    let (mut activity, mut verdicts) = (namespace.activity(), Vec::new());
    while !pending.is_empty() {
        // Updates first, so that a verdict follows the lines that led to it.
        tokio::select! {
            biased;
            updates = activity.next() => screen.updates(updates),
            Some(verdict) = pending.next() => {
                screen.settle(&verdict.subject);
                verdicts.push(verdict);
                if !pending.is_empty() {
                    screen.verdict(&verdicts[verdicts.len() - 1]);
                }
            }
        }
    }
    screen.updates(activity.finish());
    verdicts.last().into_iter().for_each(|last| screen.verdict(last));
    verdicts
}

fn waits<'a>(
    applied: &Applied,
    limits: &'a Limits,
    screen: &mut Screen,
) -> FuturesUnordered<LocalBoxFuture<'a, Verdict>> {
    let waits = FuturesUnordered::new();
    for job in applied.of::<Job>() {
        waits.push(verdict(job, screen, async |job| limits.on(job.completed()).await.map(|()| "completed")));
    }
    for set in applied.of::<StatefulSet>() {
        waits.push(verdict(set, screen, async |set| limits.on(set.ready()).await.map(|()| "is ready")));
    }
    for pod in applied.of::<Pod>() {
        waits.push(verdict(pod, screen, async |pod| {
            let policy = pod.object().await?.spec.and_then(|spec| spec.restart_policy);
            if policy.as_deref() == Some("Always") {
                limits.on(pod.ready()).await.map(|()| "is ready")
            } else {
                limits.on(pod.succeeded()).await.map(|()| "succeeded")
            }
        }));
    }
    waits
}

fn verdict<'a, K: 'a>(
    workload: Handle<K>,
    screen: &mut Screen,
    wait: impl AsyncFnOnce(&Handle<K>) -> Result<&'static str> + 'a,
) -> LocalBoxFuture<'a, Verdict> {
    let (subject, began) = (workload.to_string(), Instant::now());
    screen.track(&subject);
    async move {
        let outcome = wait(&workload).await;
        let time = began.elapsed();
        let outcome =
            outcome.map(|did| format!("{did} after {:.1}s ({})", time.as_secs_f64(), workload.summary()));
        Verdict { subject, time, outcome }
    }
    .boxed_local()
}

fn publish(options: &Run, folder: &Path, title: &str, verdicts: &[Verdict]) -> Result {
    if options.json {
        say(std::fs::read_to_string(folder.join("report.json"))?.trim_end());
    }
    if options.report_dir.is_some() {
        std::fs::write(folder.join("junit.xml"), junit::render(title, verdicts)?)?;
        warn(format_args!("report: {}", folder.join("index.html").display()));
    }
    Ok(())
}
