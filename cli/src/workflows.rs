//! The commands that offer a Job workflow.

use kindtest::{Result, patterns};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::arguments::{self, Ensure, Monitor};
use crate::output::say;

/// As a container's first process, a program without handlers would ignore these.
fn exit_on_signals() -> Result {
    if std::process::id() == 1 {
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_shutdown(
                signal,
                128 + signal,
                std::sync::Arc::new(true.into()),
            )?;
        }
    }
    Ok(())
}

pub async fn monitor(options: Monitor) -> Result<u8> {
    exit_on_signals()?;
    let Monitor { namespace, job, statefulset, .. } = &options;
    let monitor = patterns::Monitor::new(patterns::client().await?, namespace, job, statefulset);
    let monitor = options.service.iter().fold(monitor, |monitor, service| monitor.service(service));
    let monitor = if options.remove_on_any_ending { monitor.remove_on_any_ending() } else { monitor };
    options.limits.on(monitor.run()).await?;
    say(format_args!("job {job} completed; statefulset {statefulset} is gone"));
    Ok(0)
}

pub async fn ensure(options: Ensure) -> Result<u8> {
    exit_on_signals()?;
    let manifest = arguments::manifest(&options.file)?;
    manifest.objects()?;
    let ensure = patterns::Ensure::new(patterns::client().await?, manifest);
    let ensure = if options.force { ensure.force() } else { ensure };
    let ensure = options.namespace.iter().fold(ensure, |ensure, namespace| ensure.namespace(namespace));
    say(options.limits.on(ensure.run()).await?);
    Ok(0)
}
