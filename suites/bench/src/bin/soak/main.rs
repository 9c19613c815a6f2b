//! A flood of log lines and many random tests on one warm cluster, then a search for anything left.
//! `scripts/soak N [SEED]` runs it.

mod draw;
mod flood;
mod test;

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kindtest::Sweep;
use kindtest::prelude::*;
use kube::ResourceExt;
use support::child::{self, Child, Signal};
use support::node;

use draw::{Draw, Ending};

const AT_ONCE: usize = 8;

fn block_on<F: Future>(multi_thread: bool, future: F) -> F::Output {
    use tokio::runtime::Builder;
    let mut builder = if multi_thread { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    builder.enable_all().build().unwrap().block_on(future)
}

/// Returns the test's namespace, and what went wrong.
async fn in_own_process(seed: u64, draw: Draw) -> (String, Result<(), String>) {
    let mut command = child::program(std::env::current_exe().unwrap());
    let mut child = Child::start(
        command
            .args(["--child", &seed.to_string(), &draw.number.to_string()])
            .env("KINDTEST_REPORT", "never"),
    );
    let (namespace, mut sent) = (child.says("namespace=").await, None);
    if let Ending::Signalled(signal, delay) = draw.ending {
        tokio::time::sleep(Duration::from_secs_f64(delay)).await;
        child.signal(signal);
        sent = Some(signal.as_raw());
    }
    let (status, output) = child.finish().await;
    let is_right =
        (status.success() || (sent.is_some() && status.signal() == sent)) && !output.contains("\nwrong=");
    (namespace, if is_right { Ok(()) } else { Err(format!("{status}\n{output}")) })
}

/// Runs one test, and returns what is wrong.
fn run(cluster: &Cluster, seed: u64, draw: Draw) -> Option<String> {
    let (mut namespace, outcome);
    if draw.in_own_process {
        (namespace, outcome) = block_on(false, in_own_process(seed, draw));
    } else {
        namespace = String::new();
        outcome = test::run(draw, |name| name.clone_into(&mut namespace));
    }
    // What a killed test leaves is for the next one to sweep.
    let is_killed = matches!(draw.ending, Ending::Signalled(Signal::KILL, _));
    let pods = if is_killed { Vec::new() } else { block_on(false, support::pod_names(cluster, &namespace)) };
    (outcome.is_err() || !pods.is_empty())
        .then(|| format!("{draw:?}: left pods {pods:?}\n{}", outcome.err().unwrap_or_default()))
}

fn soak_files_under(folder: &Path) -> usize {
    let count = |entry: std::fs::DirEntry| match entry.file_name().to_string_lossy().starts_with("soak-") {
        false if entry.path().is_dir() => soak_files_under(&entry.path()),
        is_soaks => usize::from(is_soaks),
    };
    folder.read_dir().into_iter().flatten().flatten().map(count).sum()
}

async fn names<K>(cluster: &Cluster) -> Vec<String>
where
    K: kube::Resource<DynamicType = ()> + Clone + std::fmt::Debug + k8s_openapi::serde::de::DeserializeOwned,
{
    let all = kube::Api::<K>::all(cluster.client().unwrap())
        .list_metadata(&kube::api::ListParams::default())
        .await
        .unwrap();
    all.iter().map(ResourceExt::name_any).filter(|name| name.contains("soak-")).collect()
}

async fn objects_left(cluster: &Cluster) -> Vec<String> {
    let left = async || {
        [
            names::<Namespace>(cluster).await,
            names::<ClusterRole>(cluster).await,
            names::<CustomResourceDefinition>(cluster).await,
        ]
        .concat()
    };
    let none = async || Ok(left().await.is_empty().then_some(()));
    // Kubernetes removes the objects of emptied namespaces at its own pace.
    drop(
        Context::new()
            .with_timeout(Duration::from_mins(5))
            .poll_until("them", Duration::from_secs(1), none)
            .await,
    );
    left().await
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let number = |index: usize| {
        arguments.get(index).map(|text| text.parse::<u64>().expect("usage: scripts/soak N [SEED]"))
    };
    if arguments.first().is_some_and(|first| first == "--child") {
        let outcome = test::run(Draw::new(number(1).unwrap(), number(2).unwrap()), |name| {
            child::tell("namespace", name);
        });
        return u8::from(outcome.inspect_err(|fault| child::tell("wrong", fault)).is_err()).into();
    }
    let (total, seed) = (
        number(0).expect("usage: scripts/soak N [SEED]"),
        number(1).unwrap_or_else(|| fastrand::u32(..).into()),
    );
    println!("seed {seed}");
    let cluster = block_on(false, Cluster::shared().into_future()).unwrap();
    // First, since it looks at the most memory that this process has ever held.
    println!("{}", block_on(false, flood::run()).unwrap());
    let quiet = TestNamespace::builder().name("soak-quiet").create_blocking().unwrap();
    let job = block_on(
        false,
        quiet.jobs().create_and_complete(JobBuilder::new("quiet").command(["true"])).into_future(),
    )
    .unwrap();
    let (next, wrong, began) = (AtomicU64::new(0), AtomicU64::new(0), Instant::now());
    let work = || {
        for number in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|number| *number < total)
        {
            if let Some(fault) = run(&cluster, seed, Draw::new(seed, number)) {
                wrong.fetch_add(1, Ordering::Relaxed);
                println!("{fault}");
            } else if number % 100 == 99 {
                println!("{} done", number + 1);
            }
        }
    };
    thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(work))));
    let took = began.elapsed();
    // Its Events' watch has had nothing to say for all that time, which must not count as a gap.
    block_on(false, job.lifecycle().into_future()).unwrap().expect_no_event("Failed").unwrap();
    drop(quiet);

    // The last test may have been killed.
    block_on(false, cluster.sweep(Sweep::default()).into_future()).unwrap();
    let filter = r#"labels."io.kubernetes.pod.namespace"~=^soak-"#;
    let containers = node::nodes(cluster.name()).iter().flat_map(|node| node::running(node, filter)).count();
    let objects = block_on(false, objects_left(&cluster));
    let files = soak_files_under(cluster.kubeconfig().unwrap().ancestors().nth(3).unwrap());
    let wrong = wrong.into_inner();
    println!(
        "{total} tests in {took:.0?}: {wrong} wrong or leaving a pod; left: {containers} containers, {files} state files, objects {objects:?}"
    );
    u8::from(wrong > 0 || containers + files + objects.len() > 0).into()
}
