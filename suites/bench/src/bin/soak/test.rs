//! The body of a test, and whether it went as it must.

use std::thread;

use kindtest::prelude::*;
use support::{fixture_path, server};

use crate::draw::{Draw, Ending, Subject};
use crate::{block_on, neighbours};

/// Runs it as libtest would. `created` gets the namespace's name.
pub fn run(draw: Draw, created: impl FnOnce(&str) + Send) -> Result<(), String> {
    let test = async {
        let ns = TestNamespace::create().await?;
        created(ns.name());
        if let Ending::Cancelled(delay) = draw.ending {
            let context = ns.context().clone();
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_secs_f64(delay)).await;
                context.cancel();
            });
        }
        Box::pin(body(&ns, draw)).await?;
        if draw.subject == Subject::Held {
            return ns.close().await;
        }
        assert!(draw.ending != Ending::Panics, "on purpose");
        Ok::<_, kindtest::Error>(())
    };
    let outcome = thread::scope(|scope| {
        let thread = thread::Builder::new().name(format!("soak_{}", draw.number)).stack_size(8 << 20);
        thread.spawn_scoped(scope, || block_on(draw.is_multi_threaded, test)).unwrap().join()
    });
    let was_disturbed = matches!(draw.ending, Ending::Cancelled(_) | Ending::Signalled(..));
    let is_right = |error: &kindtest::Error| {
        Some(error.kind()) == draw.verdict()
            && draw.evidence().iter().all(|it| error.to_string().contains(it))
    };
    match outcome {
        Ok(Ok(())) if draw.verdict().is_none() => Ok(()),
        Ok(Ok(())) => Err("it passed".to_owned()),
        Ok(Err(error))
            if is_right(&error)
                || (was_disturbed && matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::Closed)) =>
        {
            Ok(())
        }
        // Cancelling also cuts the gathering of evidence short.
        Ok(Err(error)) if was_disturbed && Some(error.kind()) == draw.verdict() => Ok(()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(panic) if panic.downcast_ref() == Some(&"on purpose") && draw.verdict().is_none() => Ok(()),
        // A test that was cancelled has failed, so its finalizer is stripped.
        Err(panic)
            if was_disturbed
                && draw.subject == Subject::Held
                && panic.downcast_ref().is_some_and(|it: &String| it.contains("freed by stripping")) =>
        {
            Ok(())
        }
        Err(panic) => Err(panic
            .downcast_ref::<String>()
            .cloned()
            .unwrap_or_else(|| "it passed, and then panicked".to_owned())),
    }
}

async fn body(ns: &TestNamespace, draw: Draw) -> kindtest::Result {
    let line = draw.line();
    let script = |healthy: &str| {
        format!(
            "echo {line}; {}",
            if draw.is_broken { format!("exit {}", draw.exit_code()) } else { healthy.to_owned() }
        )
    };
    let serving = script(&format!("echo {line} > /tmp/index.html; exec httpd -f -h /tmp"));
    let workload = |kind| {
        server(
            kind,
            "it",
            &serving,
            &json!({"readinessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 1}}),
        )
    };
    let job = JobBuilder::new("it").shell(&script("true"));
    // A broken one is stuck however short the patience; a healthy one must not be under the usual.
    let patience = Duration::from_secs(if draw.is_broken { 3 } else { 15 });
    let manifest: Manifest = match draw.subject {
        Subject::Job => job.into(),
        Subject::Pod => PodBuilder::new("it").shell(&script("true")).into(),
        Subject::CronJob => {
            let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": Manifest::from(job).objects()?[0].data["spec"]}});
            let cronjob = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "it"}, "spec": spec});
            return ns.cronjobs().create(cronjob).await?.trigger().await?.completed().await;
        }
        Subject::Service => {
            let spec = json!({"selector": {"app": "it"}, "ports": [{"port": 80}]});
            let service =
                json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "it"}, "spec": spec});
            let service = ns.services().create(Manifest::from(workload("Deployment")).and(service)).await?;
            assert_eq!(service.get("/").patience(patience).await?.text().trim(), line);
            return Ok(());
        }
        Subject::Helm => {
            return ns
                .helm(fixture_path("charts/ledger"))
                .set("script", &serving)
                .install()
                .patience(patience)
                .await
                .map(drop);
        }
        Subject::Shared => return neighbours::share(ns, draw).await,
        Subject::Rival => return neighbours::rival(ns, draw).await,
        Subject::Webhook => return neighbours::webhook(ns, draw).await,
        Subject::Policy => return neighbours::policy(ns, draw).await,
        Subject::FixedRelease => return neighbours::fixed_release(ns).await,
        Subject::Gatekeeper => return ns.helm(fixture_path("charts/gatekeeper")).install().await.map(drop),
        Subject::Overwriter => return neighbours::overwrite(ns, draw).await,
        Subject::Held => return neighbours::hold(ns).await,
        kind => workload(&format!("{kind:?}")).into(),
    };
    ns.apply(manifest).await?.ready().patience(patience).await?;
    assert_eq!(ns.pods().all().logs().await?.trim(), line);
    Ok(())
}
