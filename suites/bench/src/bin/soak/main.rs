//! A flood of log lines and many random tests on one warm cluster, then a search for anything left.
//! `scripts/soak N [SEED]` runs it.

mod draw;
mod flood;
mod inventory;
mod neighbours;
mod stalls;
mod test;

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use kindtest::Sweep;
use kindtest::prelude::*;

use support::child::{self, Child, Signal};
use support::node;

use draw::{Draw, Ending};

/// How many tests run at once on the threads of one process, and in processes of their own.
const ON_THREADS: usize = 5;
const IN_PROCESSES: usize = 3;

/// How long each test that got a signal took to exit. Teardown is cut off after 8 s.
static EXITS: Mutex<Vec<(Duration, Draw)>> = Mutex::new(Vec::new());

fn block_on<F: Future>(multi_thread: bool, future: F) -> F::Output {
    use tokio::runtime::Builder;
    let mut builder = if multi_thread { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    builder.enable_all().build().unwrap().block_on(future)
}

/// Returns the test's namespace and what it has printed, which is an error if it went wrong.
async fn in_own_process(seed: u64, draw: Draw) -> (String, Result<String, String>) {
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
        sent = Some((signal.as_raw(), Instant::now()));
    }
    let (status, mut output) = child.finish().await;
    if let Some((_, at)) = sent {
        EXITS.lock().unwrap().push((at.elapsed(), draw));
        output = format!("{output}it exited {:.1?} after the signal", at.elapsed());
    }
    let died_of_it = sent.is_some_and(|(signal, _)| status.signal() == Some(signal));
    let is_right = (status.success() || died_of_it) && !output.contains("\nwrong=");
    (namespace, if is_right { Ok(output) } else { Err(format!("{status}\n{output}")) })
}

/// Runs one test, and returns what is wrong.
fn run(cluster: &Cluster, seed: u64, draw: Draw) -> Option<String> {
    let (mut namespace, outcome);
    let began = Instant::now();
    if draw.in_own_process {
        (namespace, outcome) = thread::scope(|scope| {
            scope.spawn(|| draw.stall.map(|stall| stalls::cause(cluster, stall)));
            block_on(false, in_own_process(seed, draw))
        });
    } else {
        namespace = String::new();
        outcome = test::run(draw, |name| name.clone_into(&mut namespace)).map(|()| String::new());
    }
    // What a killed test leaves is for the next one to sweep. So is what a stall keeps past the 8 s after a signal.
    let is_killed = matches!(draw.ending, Ending::Signalled(signal, _) if signal == Signal::KILL || stalls::any_since(began));
    let pods = if is_killed { Vec::new() } else { block_on(false, support::pod_names(cluster, &namespace)) };
    (outcome.is_err() || !pods.is_empty())
        .then(|| format!("{draw:?}: left pods {pods:?}\n{}", outcome.unwrap_or_else(|wrong| wrong)))
}

fn soak_files_under(folder: &Path) -> usize {
    let count = |entry: std::fs::DirEntry| match entry.file_name().to_string_lossy().starts_with("soak-") {
        false if entry.path().is_dir() => soak_files_under(&entry.path()),
        is_soaks => usize::from(is_soaks),
    };
    folder.read_dir().into_iter().flatten().flatten().map(count).sum()
}

/// Runs those of the tests that are drawn for processes of their own, or the others. Returns how many went wrong.
fn run_all(seed: u64, total: u64, in_own_process: bool) -> u64 {
    let cluster = block_on(false, Cluster::shared().into_future()).unwrap();
    let (next, wrong) = (AtomicU64::new(0), AtomicU64::new(0));
    let work = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|number| *number < total);
        for draw in
            numbers.map(|number| Draw::new(seed, number)).filter(|it| it.in_own_process == in_own_process)
        {
            if let Some(fault) = run(&cluster, seed, draw) {
                wrong.fetch_add(1, Ordering::Relaxed);
                println!("{fault}");
            } else if draw.number % 100 == 99 {
                println!("test {} done", draw.number + 1);
            }
        }
    };
    let at_once = if in_own_process { IN_PROCESSES } else { ON_THREADS };
    thread::scope(|scope| (0..at_once).for_each(|_| drop(scope.spawn(work))));
    wrong.into_inner()
}

/// In a process that starts no other, since a child would count as a part of its parent's tests.
fn run_on_threads(seed: u64, total: u64) -> u64 {
    // On another cluster, or no test would ever get this one to itself.
    let quiet = TestNamespace::builder().name("soak-quiet").simulated().create_blocking().unwrap();
    quiet.script([], PodScript::new().exit(0));
    let job =
        block_on(false, quiet.jobs().create_and_complete(JobBuilder::new("quiet")).into_future()).unwrap();
    let wrong = run_all(seed, total, false);
    // Its Events' watch has had nothing to say for all that time, which must not count as a gap.
    block_on(false, job.lifecycle().into_future()).unwrap().expect_no_event("Failed").unwrap();
    wrong
}

/// What has come or gone, once Kubernetes has removed the emptied namespaces at its own pace.
fn changes_since(
    cluster: &Cluster,
    before: &BTreeSet<String>,
    is_expected: impl Fn(&str) -> bool,
) -> Vec<String> {
    let began = Instant::now();
    loop {
        let now = inventory::objects(cluster);
        let changes: Vec<_> =
            now.symmetric_difference(before).filter(|it| !is_expected(it)).cloned().collect();
        if changes.is_empty() || began.elapsed() > Duration::from_mins(3) {
            return changes;
        }
        thread::sleep(Duration::from_secs(2));
    }
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let number = |index: usize| {
        arguments.get(index).map(|text| text.parse::<u64>().expect("usage: scripts/soak N [SEED]"))
    };
    match arguments.first().map(String::as_str) {
        Some("--child") => {
            let draw = Draw::new(number(1).unwrap(), number(2).unwrap());
            let outcome = test::run(draw, |name| child::tell("namespace", name));
            u8::from(outcome.inspect_err(|fault| child::tell("wrong", fault)).is_err()).into()
        }
        Some("--threads") => {
            u8::try_from(run_on_threads(number(1).unwrap(), number(2).unwrap())).unwrap_or(u8::MAX).into()
        }
        _ => soak(
            number(0).expect("usage: scripts/soak N [SEED]"),
            number(1).unwrap_or_else(|| fastrand::u32(..).into()),
        ),
    }
}

fn soak(total: u64, seed: u64) -> ExitCode {
    println!("seed {seed}");
    let cluster = block_on(false, Cluster::shared().into_future()).unwrap();
    let sweep = |sweep| block_on(false, cluster.sweep(sweep).into_future());
    sweep(Sweep::default().force()).unwrap();
    let mut before = inventory::objects(&cluster);
    // A new cluster's proving pod has been deleted, and is about to go.
    before.remove("Pod kube-system/kindtest-probe");
    assert!(before.contains("Namespace /default"), "{before:?}");
    // First, since it looks at the most memory that this process has ever held.
    println!("{}", block_on(false, flood::run()).unwrap());

    block_on(false, cluster.install(neighbours::installed()).into_future()).unwrap();
    let (began, mut threads) = (Instant::now(), child::program(std::env::current_exe().unwrap()));
    let mut threads = threads
        .args(["--threads", &seed.to_string(), &total.to_string()])
        .env("KINDTEST_REPORT", "never")
        .spawn()
        .unwrap();
    let wrong = run_all(seed, total, true)
        + threads.wait().unwrap().code().map_or(1, |code| u64::from(code.unsigned_abs()));
    let took = began.elapsed();
    let exits = EXITS.lock().unwrap();
    if let Some((took, draw)) = exits.iter().max_by_key(|(took, _)| *took) {
        println!("the slowest of {} exits after a signal took {took:.1?}: {draw:?}", exits.len());
    }

    // The last test may have been killed. The last with a finalizer has left its CRD, and has said so.
    drop(sweep(Sweep::default()));
    block_on(false, cluster.uninstall(neighbours::installed()).into_future()).unwrap();
    let mut objects = changes_since(&cluster, &before, |object| object.contains("soak-held"));
    sweep(Sweep::default().force()).unwrap();
    objects.extend(changes_since(&cluster, &before, |_| false));
    let filter = r#"labels."io.kubernetes.pod.namespace"~=^soak-"#;
    let containers = node::nodes(cluster.name()).iter().flat_map(|node| node::running(node, filter)).count();
    let files = soak_files_under(cluster.kubeconfig().unwrap().ancestors().nth(3).unwrap());
    println!(
        "{total} tests in {took:.0?}, with {} stalls: {wrong} wrong or leaving a pod; left: {containers} containers, {files} state files, objects {objects:?}",
        stalls::count()
    );
    u8::from(wrong > 0 || containers + files + objects.len() > 0).into()
}
