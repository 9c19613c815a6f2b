//! A flood of log lines and many mixed short tests on one warm cluster, then a search for anything left.
//! `scripts/soak N` runs it.

mod flood;

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use k8s_openapi::api::core::v1::Namespace;
use kindtest::prelude::*;
use kube::ResourceExt;
use support::{FOREVER, node};

const AT_ONCE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Passed,
    Failed,
    Panicked,
    Cancelled,
}

/// Each has a log and an exit code of its own, so that it cannot pass on another's evidence.
async fn test(number: usize, ending: Ending, name: &Mutex<String>) -> kindtest::Result {
    let ns = TestNamespace::create().await?;
    ns.name().clone_into(&mut name.lock().unwrap());
    let job = |script: &str| JobBuilder::new("job").shell(&format!("echo test {number}; {script}"));
    match ending {
        Ending::Passed => assert_eq!(
            ns.jobs().create_and_complete(job("true")).await?.logs().await?,
            format!("test {number}\n")
        ),
        Ending::Failed => {
            drop(ns.jobs().create_and_complete(job(&format!("exit {}", exit_code(number)))).await?);
        }
        Ending::Panicked => {
            ns.jobs().create_and_run(job(FOREVER)).await?;
            panic!("on purpose");
        }
        Ending::Cancelled => {
            // Anywhere from before the Job exists to after its pod has started.
            let (context, delay) =
                (ns.context().clone(), fastrand::Rng::with_seed(number as u64).f64().powi(3) * 3.0);
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_secs_f64(delay)).await;
                context.cancel();
            });
            ns.jobs().create_and_complete(job(FOREVER)).await?;
        }
    }
    Ok(())
}

fn exit_code(number: usize) -> usize {
    1 + number % 100
}

fn block_on<F: Future>(multi_thread: bool, future: F) -> F::Output {
    use tokio::runtime::Builder;
    let mut builder = if multi_thread { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    builder.enable_all().build().unwrap().block_on(future)
}

/// Runs one test as libtest would, and returns what is wrong.
fn run(cluster: &Cluster, number: usize) -> Option<String> {
    let ending = [Ending::Passed, Ending::Failed, Ending::Panicked, Ending::Cancelled][number % 4];
    let name = Mutex::default();
    let outcome = thread::scope(|scope| {
        let thread = thread::Builder::new().name(format!("soak_{number}"));
        thread.spawn_scoped(scope, || block_on(number % 8 < 4, test(number, ending, &name))).unwrap().join()
    });
    let evidence = format!("exit code {}\n    | test {number}\n", exit_code(number));
    let seen = match outcome {
        Ok(Ok(())) => Ok(Ending::Passed),
        Ok(Err(error)) if error.kind() == ErrorKind::Failed && error.to_string().contains(&evidence) => {
            Ok(Ending::Failed)
        }
        Ok(Err(error)) if error.kind() == ErrorKind::Cancelled => Ok(Ending::Cancelled),
        Ok(Err(error)) => Err(error.to_string()),
        Err(panic) if panic.downcast_ref() == Some(&"on purpose") => Ok(Ending::Panicked),
        Err(panic) => Err(panic.downcast_ref::<String>().cloned().unwrap_or_default()),
    };
    let pods = block_on(false, support::pod_names(cluster, &name.lock().unwrap()));
    (seen != Ok(ending) || !pods.is_empty())
        .then(|| format!("test {number}: expected {ending:?}, saw {seen:?}, left pods {pods:?}"))
}

fn files_under(folder: &Path) -> usize {
    let count = |path: std::path::PathBuf| if path.is_dir() { files_under(&path) } else { 1 };
    folder.read_dir().unwrap().map(|entry| count(entry.unwrap().path())).sum()
}

async fn namespaces_left(cluster: &Cluster) -> usize {
    let namespaces = kube::Api::<Namespace>::all(cluster.client().unwrap());
    let count = async || {
        let all = namespaces.list_metadata(&kube::api::ListParams::default()).await.unwrap();
        all.iter().filter(|namespace| namespace.name_any().starts_with("soak-")).count()
    };
    let none = async || Ok((count().await == 0).then_some(()));
    // Kubernetes removes the objects of emptied namespaces at its own pace.
    drop(
        Context::new()
            .with_timeout(Duration::from_mins(5))
            .poll_until("them", Duration::from_secs(1), none)
            .await,
    );
    count().await
}

fn main() -> std::process::ExitCode {
    let total: usize =
        std::env::args().nth(1).and_then(|count| count.parse().ok()).expect("usage: scripts/soak N");
    let cluster = block_on(false, Cluster::shared().into_future()).unwrap();
    // First, since it looks at the most memory that this process has ever held.
    println!("{}", block_on(false, flood::run()).unwrap());
    let (next, wrong, began) = (AtomicUsize::new(0), AtomicUsize::new(0), Instant::now());
    let work = || {
        for number in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|number| *number < total)
        {
            if let Some(fault) = run(&cluster, number) {
                wrong.fetch_add(1, Ordering::Relaxed);
                println!("{fault}");
            } else if number % 100 == 99 {
                println!("{} done", number + 1);
            }
        }
    };
    thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(work))));
    let took = began.elapsed();

    let filter = r#"labels."io.kubernetes.pod.namespace"~=^soak-"#;
    let containers = node::nodes(cluster.name()).iter().flat_map(|node| node::running(node, filter)).count();
    let namespaces = block_on(false, namespaces_left(&cluster));
    let locks = files_under(&cluster.kubeconfig().unwrap().ancestors().nth(3).unwrap().join("live"));
    let wrong = wrong.into_inner();
    println!(
        "{total} tests in {took:.0?}: {wrong} wrong or leaving a pod; left: {containers} containers, {namespaces} namespaces, {locks} lock files"
    );
    u8::from(wrong + containers + namespaces + locks > 0).into()
}
