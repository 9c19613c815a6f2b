//! The work that has to start in a new process.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use kindtest::prelude::*;

pub fn dns_job() -> Manifest {
    let resolve = "until timeout 1 nslookup kubernetes.default.svc.cluster.local; do sleep 0.1; done";
    JobBuilder::new("dns").shell(resolve).into()
}

/// Runs a role, and returns the seconds until its first line and that line.
pub fn spawn(role: &str) -> (f64, String) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg(format!("--child={role}")).stdout(Stdio::piped());
    let (began, mut line) = (Instant::now(), String::new());
    let mut child = command.spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let took = began.elapsed().as_secs_f64();
    assert!(child.wait().unwrap().success());
    (took, line)
}

/// Starts a role, and returns its lines as they come.
pub fn lines(role: &str) -> impl Iterator<Item = String> + use<> {
    let command = duct::cmd!(std::env::current_exe().unwrap(), format!("--child={role}"));
    BufReader::new(command.reader().unwrap()).lines().map(Result::unwrap)
}

/// Runs the role `cold`, and returns the seconds of each step that its progress lines name.
pub fn cold_start(home: &Path) -> Vec<(String, f64)> {
    let command = duct::cmd!(std::env::current_exe().unwrap(), "--child=cold").env("KINDTEST_HOME", home);
    let (mut steps, mut current) = (Vec::new(), ("before kind".to_owned(), Instant::now()));
    for line in BufReader::new(command.stderr_to_stdout().reader().unwrap()).lines().map(Result::unwrap) {
        let next = match line.strip_prefix("kindtest:   ") {
            Some(step) => step.split(' ').take(2).collect::<Vec<_>>().join(" "),
            None if line.contains("is ready after") => "namespace and Job".to_owned(),
            None if line.is_empty() => String::new(),
            None => continue,
        };
        let (step, began) = std::mem::replace(&mut current, (next, Instant::now()));
        steps.push((step, began.elapsed().as_secs_f64()));
    }
    steps
}

/// The user and system seconds in a process's `/proc/PID/stat`.
pub fn cpu(stat: &str) -> f64 {
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

/// This process's CPU seconds, and its peak memory in MiB.
pub fn usage() -> String {
    let [stat, status] =
        ["stat", "status"].map(|file| std::fs::read_to_string(format!("/proc/self/{file}")).unwrap());
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    format!("{} {}", cpu(&stat), peak.trim().parse::<f64>().unwrap() / 1024.0)
}

pub async fn run(role: &str) -> kindtest::Result {
    if let Some(pods) = role.strip_prefix("simulated-") {
        return crate::simulated::scale_child(pods.parse().unwrap()).await;
    }
    let ns = TestNamespace::create().await?;
    match role {
        "namespace" => println!(),
        "cold" => {
            ns.jobs().create_and_complete(dns_job()).await?;
            println!();
            ns.close().await?;
            Cluster::list().await?.remove(0).delete().await?;
        }
        pods => {
            let pending = JobBuilder::new("many")
                .parallelism(pods.parse().unwrap())
                .pod_spec(json!({"nodeSelector": {"no": "node"}}));
            let job = ns.jobs().create(pending).await?;
            job.pods().count(pods.parse().unwrap()).patient().await?;
            assert_eq!(job.completed().patience(Duration::ZERO).await.unwrap_err().kind(), ErrorKind::Stuck);
            ns.close().await?;
            println!("{}", usage());
        }
    }
    Ok(())
}
